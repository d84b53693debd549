"""From the dense surface to a closed mesh within the triangle budget, which does not cross itself."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.prop import OwnMesh

from ..events import Notice, Report
from ..render.mesh import is_closed
from .clean import count_handles, drop_floaters, face_outward, separate, solid
from .crossings import untangle
from .decimate import decimate
from .dense import Dense
from .wrap import FINEST_VOXELS, wrap

_TRIANGLES_PER_HANDLE = 24  # with fewer, holes use up the budget and leave nothing for the shape
_BUDGET_MET = 0.98
_WRAP_VOXELS = (FINEST_VOXELS, 80, 48, 28, 16, 8, 4, 2)


class _Result(NamedTuple):
    vertices: np.ndarray
    faces: np.ndarray
    crossings: int
    wrapped: bool


def triangle_mesh(dense: Dense, budget: int, tick: Callable[[], object], report: Report) -> OwnMesh:
    result = _reduce((dense.vertices, dense.faces), budget, dense.floor, tick)
    if result.crossings and not result.wrapped:  # most likely the dense surface crosses itself too
        second = _reduce(dense.outside(), min(budget, len(dense.faces)), dense.floor, tick)
        if second.crossings < result.crossings and not second.wrapped:
            result = second
    if len(dense.faces) < budget or len(result.faces) < _BUDGET_MET * budget:
        report(Notice(f"The surface has only {len(result.faces):,} triangles, so the prop cannot have {budget:,}."))
    if result.wrapped:
        report(Notice(f"Small holes and gaps were closed to fit the shape into {budget:,} triangles."))
    if result.crossings:
        report(Notice(f"{result.crossings:,} pairs of triangles cross where the shape is very thin."))
    return OwnMesh(result.vertices, result.faces)


def _reduce(mesh: tuple[Tensor, Tensor], budget: int, floor: float | None, tick: Callable[[], object]) -> _Result:
    """Decimates to the budget, first closing ever larger holes if the topology stands in the way."""
    for voxels in (None, *_WRAP_VOXELS):
        tick()
        vertices, faces = solid(*drop_floaters(*wrap(*mesh, voxels))) if voxels else mesh
        if len(faces) > budget and count_handles(vertices, faces) * _TRIANGLES_PER_HANDLE > budget:
            continue
        vertices, faces = decimate(vertices, faces, budget, tick, floor=None if voxels else floor)
        if len(faces) <= budget and is_closed(faces):
            points, crossings = untangle(separate(vertices, faces).cpu().numpy(), faces.cpu().numpy(), tick)
            outward = face_outward(torch.from_numpy(points), faces.cpu())
            return _Result(points, outward.numpy(), crossings, wrapped=bool(voxels))
    raise OrbitmeshError(f"The shape has too many parts for {budget:,} triangles. Ask for more.")
