"""From the dense surface to a closed mesh within the triangle budget."""

from collections.abc import Callable

import numpy as np

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Notice, Report
from ..render.mesh import is_closed
from .clean import count_handles, drop_floaters, face_outward, separate, solid
from .decimate import decimate
from .dense import Dense
from .wrap import FINEST_VOXELS, wrap

_TRIANGLES_PER_HANDLE = 24  # with fewer, holes use up the budget and leave nothing for the shape
_WRAP_VOXELS = (FINEST_VOXELS, 80, 48, 28, 16, 8, 4, 2)


def triangle_mesh(
    dense: Dense, budget: int, tick: Callable[[], object], report: Report
) -> tuple[np.ndarray, np.ndarray]:
    """Decimates to the budget, first closing ever larger holes if the topology stands in the way."""
    if len(dense.faces) < budget:
        report(Notice(f"The surface has only {len(dense.faces):,} triangles, so the prop cannot have {budget:,}."))
    for voxels in (None, *_WRAP_VOXELS):
        tick()
        vertices, faces = dense.vertices, dense.faces
        if voxels:
            vertices, faces = solid(*drop_floaters(*wrap(vertices, faces, voxels)))
        if len(faces) > budget and count_handles(vertices, faces) * _TRIANGLES_PER_HANDLE > budget:
            continue
        vertices, faces = decimate(vertices, faces, budget, tick, floor=None if voxels else dense.floor)
        if len(faces) <= budget and is_closed(faces):
            if voxels:
                report(Notice(f"Small holes and gaps were closed to fit the shape into {budget:,} triangles."))
            vertices = separate(vertices, faces)
            return vertices.cpu().numpy(), face_outward(vertices, faces).cpu().numpy()
    raise OrbitmeshError(f"The shape has too many parts for {budget:,} triangles. Ask for more.")
