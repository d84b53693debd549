"""The asset stage: a dense surface becomes a placed, textured prop and its levels of detail."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from orbitmesh_protocol.options import TRIANGLES, MeshOptions
from orbitmesh_protocol.placement import placement, transformed
from orbitmesh_protocol.prop import Hull, OwnMesh, Prop

from ..events import Notice, Progress, Report, ignore
from ..reconstruct.surface import Surface
from .arrays import sample_surface, unit
from .bake import bake
from .clean import drop_floaters
from .crossings import untangle
from .decimate import decimate
from .dense import Dense, check_surface, nearest_vertices
from .hulls import convex_hulls
from .lods import Simplifier
from .onto import locate
from .preview import cluster, paint
from .quads import NoQuadsError, quad_mesh
from .reduce import triangle_mesh
from .shading import corner_normals
from .straighten import squaring_turn
from .tangents import tangent_space
from .uv.unwrap import unwrap

# The step of progress at which each part of the work starts. Each level of detail then takes one more.
_MESH, _UNWRAP, _BAKE, _HULLS, _LEVELS = 1, 7, 11, 19, 20
_FEWEST_TRIANGLES = 4


@torch.no_grad()
def build_props(
    surface: Surface, options: MeshOptions, report: Report = ignore, onto: OwnMesh | None = None
) -> list[Prop]:
    """LOD0, then `options.lods` props with half the triangles of the one before, the same place and the same textures.

    With `onto`, that mesh is LOD0, as it is and where it is.
    """

    def tick(step: float) -> None:
        report(Progress("asset", int(step), _LEVELS + options.lods))

    tick(0)
    dense = Dense(surface)
    to_cameras = np.linalg.inv(dense.from_cameras)
    if onto is None:
        mesh = _new_mesh(dense, options, partial(tick, _MESH), report)
        placed = _placement(transformed(mesh.vertices.astype(np.float64), to_cameras), dense.turn, options)
    else:
        placed = locate(onto, dense, options)
        mesh = _moved_mesh(onto, np.linalg.inv(placed @ to_cameras))

    prop = _textured(mesh, dense, options.texture_size, tick)
    if options.collision:
        tick(_HULLS)
        prop = replace(prop, hulls=convex_hulls(prop.vertices, prop.faces, options.collision, partial(tick, _HULLS)))
    levels = [prop, *_levels(prop, dense, options.lods, tick, report)]
    props = [_moved_prop(level, placed @ to_cameras, placed) for level in levels]
    if onto is not None:
        props[0] = replace(props[0], vertices=onto.vertices)  # not even rounded differently
    tick(_LEVELS + options.lods)
    return props


@torch.no_grad()
def build_preview(surface: Surface, options: MeshOptions) -> Prop:
    """A rough prop, placed as the final one will be. It need not be closed, and has no texture but its colour."""
    check_surface(surface)
    vertices, faces = drop_floaters(*cluster(surface.vertices, surface.faces))
    originals = surface.vertices.cpu().numpy()
    corners = nearest_vertices(originals, vertices)[:, None].expand(-1, 3)
    albedo = surface.material(corners, torch.full_like(vertices, 1 / 3)).albedo
    turn = np.eye(4)
    if options.straightens:
        turn = squaring_turn(*sample_surface(originals.astype(np.float64), surface.faces.cpu().numpy()))
    points = vertices.cpu().numpy()
    return _vertex_coloured(points, faces, albedo, _placement(points, turn, options))


@torch.no_grad()
def build_dense(surface: Surface, options: MeshOptions, report: Report = ignore) -> Prop:
    """The surface itself with a colour at each vertex, placed as a prop is. It is reduced only past a prop's limit."""
    tick = partial(report, Progress("asset", 0, 1))
    tick()
    dense = Dense(surface)
    vertices, faces = dense.vertices, dense.faces
    if len(faces) > TRIANGLES[1]:
        vertices, faces = decimate(vertices, faces, TRIANGLES[1], tick, floor=dense.floor)
    corners = nearest_vertices(dense.points, vertices)[:, None].expand(-1, 3)
    albedo = dense.material(corners, torch.full_like(vertices, 1 / 3)).albedo
    points = transformed(vertices.cpu().numpy(), np.linalg.inv(dense.from_cameras))
    report(Progress("asset", 1, 1))
    return _vertex_coloured(points, faces, albedo, _placement(points, dense.turn, options))


def _vertex_coloured(points: np.ndarray, faces: torch.Tensor, albedo: torch.Tensor, placed: np.ndarray) -> Prop:
    uvs, texture = paint(faces, albedo)
    textures = {"albedo": texture}
    return Prop(transformed(points, placed), faces.int().cpu().numpy(), uvs.cpu().numpy(), textures, placement=placed)


def _new_mesh(dense: Dense, options: MeshOptions, tick: Callable[[], object], report: Report) -> OwnMesh:
    tick()
    if options.topology == "quads":
        try:
            return quad_mesh(dense, options.triangles, options.seed, tick)
        except NoQuadsError as reason:
            report(Notice(f"The prop is made of triangles, not quads: {reason}."))
    return triangle_mesh(dense, options.triangles, tick, report)


def _textured(mesh: OwnMesh, dense: Dense, size: int, tick: Callable[[float], object]) -> Prop:
    """Gives a mesh in the dense surface's frame its textures, and the UVs and normals that it lacks."""
    vertices, faces, sizes = mesh.vertices, mesh.faces, mesh.polygon_sizes
    polygon = np.arange(len(faces)) if sizes is None else np.repeat(np.arange(len(sizes)), sizes - 2)
    uvs = unwrap(vertices, faces, polygon, size, partial(tick, _UNWRAP)) if mesh.uvs is None else mesh.uvs
    normals = corner_normals(vertices, faces, polygon, dense) if mesh.normals is None else mesh.normals
    wedges = tangent_space(vertices, faces, uvs, normals)
    textures = bake(wedges, size, dense, lambda share: tick(_BAKE + share * (_HULLS - _BAKE)))
    return Prop(vertices, faces.astype(np.int32), uvs, textures, normals, sizes)


def _levels(prop: Prop, dense: Dense, count: int, tick: Callable[[float], object], report: Report) -> Iterator[Prop]:
    if not count:
        return
    simplifier, faces = Simplifier(prop.vertices, prop.faces, prop.uvs), prop.faces
    for level in range(count):
        budget, tick_level = max(len(faces) // 2, _FEWEST_TRIANGLES), partial(tick, _LEVELS + level)
        vertices, faces, uvs = simplifier.reduce(budget, tick_level)
        if len(faces) > budget:
            report(
                Notice(f"LOD{level + 1} has {len(faces):,} triangles, not {budget:,}: its holes and parts need them.")
            )
        vertices, _ = untangle(vertices, faces, tick_level)
        normals = corner_normals(vertices, faces, np.arange(len(faces)), dense)
        yield Prop(vertices, faces.astype(np.int32), uvs, prop.textures, normals)


def _placement(points: np.ndarray, turn: np.ndarray, options: MeshOptions) -> np.ndarray:
    """The matrix that takes `points` from the cameras' frame to where the options want them."""
    turn = turn if options.straightens else np.eye(4)
    return placement(transformed(points, turn), options.origin, options.height) @ turn


def _turned(normals: np.ndarray | None, matrix: np.ndarray) -> np.ndarray | None:
    return None if normals is None else unit(normals @ matrix[:3, :3].T).astype(np.float32)


def _moved_mesh(mesh: OwnMesh, matrix: np.ndarray) -> OwnMesh:
    return replace(mesh, vertices=transformed(mesh.vertices, matrix), normals=_turned(mesh.normals, matrix))


def _moved_prop(prop: Prop, matrix: np.ndarray, placed: np.ndarray) -> Prop:
    hulls = tuple(Hull(transformed(hull.vertices, matrix), hull.faces) for hull in prop.hulls)
    vertices, normals = transformed(prop.vertices, matrix), _turned(prop.normals, matrix)
    return replace(prop, vertices=vertices, normals=normals, hulls=hulls, placement=placed)
