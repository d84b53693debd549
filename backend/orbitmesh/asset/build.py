"""The asset stage: a dense surface becomes a placed, textured prop and its levels of detail."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions
from orbitmesh_protocol.prop import Prop

from ..events import Notice, Progress, Report, ignore
from ..reconstruct.surface import Material, Surface
from ..render.mesh import gather, is_closed
from .bake import bake
from .clean import count_handles, drop_buried, drop_floaters, face_outward, separate
from .decimate import decimate
from .preview import cluster, paint
from .project import Projector
from .unwrap import unwrap
from .wrap import wrap

Mesh = tuple[Tensor, Tensor]

_STEPS = 20  # of progress for each level of detail
_MIN_LOD_TEXTURE_PX = 256
_TRIANGLES_PER_HANDLE = 24  # with fewer, holes use up the budget and leave nothing for the shape
_WRAP_VOXELS = (128, 80, 48, 28, 16, 8, 4, 2)


@torch.no_grad()
def build_props(surface: Surface, options: MeshOptions, report: Report = ignore) -> list[Prop]:
    """LOD0, then `options.lods` props with half the triangles of the one before, all in the same place."""

    def tick(level: int, step: float) -> None:
        report(Progress("asset", level * _STEPS + int(step), (options.lods + 1) * _STEPS))

    def tick_baking(level: int, share: float) -> None:
        tick(level, 8 + 11 * share)

    tick(0, 0)
    _check(surface)
    vertices, faces = drop_floaters(surface.vertices, surface.faces)
    low, high = vertices.aminmax(dim=0)
    centre, side = (low + high) / 2, (high - low).max()
    dense = (vertices - centre) / side, faces
    dense = _solid(*dense) if is_closed(faces) else _solid(*wrap(*dense, _WRAP_VOXELS[0]))
    tick(0, 1)
    projector = Projector(*dense)

    material = _material_of(surface, dense[0], (surface.vertices - centre) / side)

    props, budget, source = [], options.triangles, dense
    for level in range(options.lods + 1):
        vertices, faces = source = _reduce(source, budget, partial(tick, level, 2), report)
        # Half the triangles get half the texels: the side halves at every second level.
        size = max(options.texture_size >> level // 2, min(options.texture_size, _MIN_LOD_TEXTURE_PX))
        tick(level, 5)
        uvs = unwrap(vertices, faces, size)
        textures = bake(vertices, faces, uvs, size, projector, material, partial(tick_baking, level))
        points = (vertices * side + centre).cpu().numpy()
        if level == 0:
            place = _placement(points, options)
        props.append(Prop(place(points), faces.int().cpu().numpy(), uvs.cpu().numpy(), textures))
        budget = max(len(faces) // 2, 4)
    tick(options.lods, _STEPS)
    return props


@torch.no_grad()
def build_preview(surface: Surface, options: MeshOptions) -> Prop:
    """A rough prop, placed as the final one will be. It need not be closed, and has no normal map."""
    _check(surface)
    vertices, faces = drop_floaters(*cluster(surface.vertices, surface.faces))
    corners = torch.arange(len(vertices), device=faces.device)[:, None].expand(-1, 3)
    made_of = _material_of(surface, vertices, surface.vertices)(corners, torch.full_like(vertices, 1 / 3))
    uvs, texture = paint(faces, made_of.albedo)
    points = vertices.cpu().numpy()
    return Prop(_placement(points, options)(points), faces.int().cpu().numpy(), uvs.cpu().numpy(), {"albedo": texture})


def _material_of(surface: Surface, vertices: Tensor, originals: Tensor) -> Callable[[Tensor, Tensor], Material]:
    """The surface's material for a mesh made from it. `originals` are the surface's vertices in that mesh's frame."""
    nearest = cKDTree(originals.cpu().numpy(), balanced_tree=False).query(vertices.cpu().numpy())[1]
    original = torch.from_numpy(nearest).to(vertices.device)
    return lambda corners, weights: surface.material(gather(original, corners), weights)


def _check(surface: Surface) -> None:
    if not len(surface.faces) or not surface.vertices.isfinite().all():
        raise OrbitmeshError("The views gave no usable surface. Check that they show one solid object.")


def _solid(vertices: Tensor, faces: Tensor) -> Mesh:
    return drop_buried(vertices, face_outward(vertices, faces))


def _reduce(mesh: Mesh, budget: int, tick: Callable[[], object], report: Report) -> Mesh:
    """Decimates to the budget, first closing ever larger holes if the topology stands in the way."""
    for voxels in (None, *_WRAP_VOXELS):
        tick()
        vertices, faces = _solid(*drop_floaters(*wrap(*mesh, voxels))) if voxels else mesh
        if len(faces) > budget and count_handles(vertices, faces) * _TRIANGLES_PER_HANDLE > budget:
            continue
        vertices, faces = decimate(vertices, faces, budget, tick)
        if len(faces) <= budget and is_closed(faces):
            if voxels:
                report(Notice(f"Small holes and gaps were closed to fit the shape into {budget:,} triangles."))
            vertices = separate(vertices, faces)
            return vertices, face_outward(vertices, faces)
    raise OrbitmeshError(f"The shape has too many parts for {budget:,} triangles. Ask for more, or for fewer LODs.")


def _placement(vertices: np.ndarray, options: MeshOptions) -> Callable[[np.ndarray], np.ndarray]:
    """The move and scale that give `vertices` the origin and the height asked for."""
    low, high = vertices.min(0).astype(np.float64), vertices.max(0).astype(np.float64)
    centre = (low + high) / 2
    origin = {"bottom": np.append(centre[:2], low[2]), "center": centre, "orbit": np.zeros(3)}[options.origin]
    scale = 1 if options.height is None else options.height / (high[2] - low[2])
    return lambda points: ((points - origin) * scale).astype(np.float32)
