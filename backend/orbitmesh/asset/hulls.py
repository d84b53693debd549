"""Convex collision hulls, by V-HACD, then trimmed where a plane cuts off much air and little of the prop."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import ConvexHull, QhullError
from scipy.spatial.transform import Rotation
from vhacdx import compute_vhacd

from orbitmesh_protocol.prop import Hull

from .arrays import area_vectors, dot, unit
from .resurface import inside_grid
from .topology import twin_edges

_MAX_VERTICES = 32  # of a hull; physics engines take up to 64 or 255
_VOXELS = 100_000
_SPLITS = 7  # the depth of the tree of pieces, which are then merged
_PROBES = 60_000  # in the prop's bounding box
_ASKEW = Rotation.from_rotvec([0.5, 0.7, 0.3])  # a grid square to the prop would misjudge its flat faces
_GOOD_EXCESS, _MAX_MISSING = 0.04, 0.05  # of the prop's volume: trimming stops at either
_AIR_PER_SOLID = 2  # what a cut must take off, at least
_CUTS = 16
_FACES_TRIED = 12  # besides these directions, a cut may lie parallel to one of a hull's largest faces
_DECIMALS = 4  # nearer vertices become one
_DIRECTIONS = unit(np.delete(np.indices((3, 3, 3)).reshape(3, -1).T - 1.0, 13, 0))  # to a cube's faces, edges, corners


def convex_hulls(vertices: np.ndarray, faces: np.ndarray, count: int, tick: Callable[[], object]) -> tuple[Hull, ...]:
    """At most `count` hulls that together stand for the mesh."""
    counted_faces = np.column_stack([np.full(len(faces), 3), faces]).ravel()
    pieces = compute_vhacd(
        vertices,
        counted_faces,
        maxConvexHulls=count,
        resolution=_VOXELS,
        maxRecursionDepth=_SPLITS,
        maxNumVerticesPerCH=_MAX_VERTICES,
        asyncACD=False,  # its threads finish in any order, and the result would vary
    )
    # It puts each hull's vertices back on the mesh, which can leave a hull dented, or flat.
    shapes = (_convex(points.clip(vertices.min(0), vertices.max(0))) for points, _ in pieces)
    hulls = [hull for hull in shapes if hull is not None]
    if len(hulls) > 1 and twin_edges(faces).size == faces.size:  # an open mesh has no inside
        _trim(hulls, *_probes(vertices, faces), tick)
    return tuple(map(_as_mesh, hulls))


def _convex(points: np.ndarray) -> ConvexHull | None:
    try:
        return ConvexHull(points.astype(np.float32))
    except QhullError:
        return None


def _as_mesh(hull: ConvexHull) -> Hull:
    inward = dot(area_vectors(hull.points[hull.simplices]), hull.equations[:, :3]) < 0
    used, faces = np.unique(np.where(inward[:, None], hull.simplices[:, ::-1], hull.simplices), return_inverse=True)
    return Hull(hull.points[used].astype(np.float32), faces.reshape(-1, 3).astype(np.int32))


def _probes(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points that fill the bounding box, and which of them are in the prop."""
    sides = np.ptp(vertices, axis=0)
    cell = max(np.cbrt(sides.prod() / _PROBES), sides.max() / np.cbrt(_PROBES) / 2)
    origin, solid = inside_grid(_ASKEW.apply(vertices), faces, cell)
    points = _ASKEW.apply(origin + cell * np.indices(solid.shape).reshape(3, -1).T, inverse=True)
    boxed = ((points >= vertices.min(0)) & (points <= vertices.max(0))).all(1)
    return points[boxed].astype(np.float32), solid.ravel()[boxed]


def _heights(hull: ConvexHull, points: np.ndarray) -> np.ndarray:
    """How far outside the hull the points are; negative inside it."""
    planes = hull.equations.astype(np.float32)
    return (planes[:, :3] @ points.T + planes[:, 3:]).max(0)


def _trim(hulls: list[ConvexHull], probes: np.ndarray, solid: np.ndarray, tick: Callable[[], object]) -> None:
    held = np.array([_heights(hull, probes) < 0 for hull in hulls])
    for _ in range(_CUTS):
        tick()
        covered, alone = held.any(0), held & (held.sum(0) == 1)
        spare = _MAX_MISSING * solid.sum() - (solid & ~covered).sum()
        if (covered & ~solid).sum() < _GOOD_EXCESS * solid.sum():
            return
        cuts = [_best_cut(hull, probes[own], solid[own], spare) for hull, own in zip(hulls, alone, strict=True)]
        number = int(np.argmax([gain for gain, _ in cuts]))
        gain, plane = cuts[number]
        if gain <= 0 or (trimmed := _clipped(hulls[number], plane)) is None:
            return
        hulls[number], held[number] = trimmed, _heights(trimmed, probes) < 0


def _best_cut(hull: ConvexHull, probes: np.ndarray, solid: np.ndarray, spare: float) -> tuple[float, np.ndarray]:
    """The plane that cuts off most air, for at most `spare` solid probes, and what that is worth."""
    if len(probes) < 2:
        return 0, np.zeros(4)
    largest = np.argsort(-np.linalg.norm(area_vectors(hull.points[hull.simplices]), axis=1))[:_FACES_TRIED]
    directions = np.vstack([_DIRECTIONS, hull.equations[largest, :3]]).astype(np.float32)
    heights = directions @ probes.T
    order = (-heights).argsort(1)
    lost = solid[order].cumsum(1)[:, :-1]
    gains = np.where(lost < spare, np.arange(1, len(probes)) - (1 + _AIR_PER_SOLID) * lost, 0)
    direction, rank = np.unravel_index(gains.argmax(), gains.shape)
    return gains.max(), np.append(directions[direction], -heights[direction, order[direction, rank + 1]])


def _clipped(hull: ConvexHull, plane: np.ndarray) -> ConvexHull | None:
    """What lies below the plane, with the least needed of its vertices dropped if it has too many."""
    heights = hull.points @ plane[:3] + plane[3]
    start, end = hull.simplices.ravel(), np.roll(hull.simplices, 1, 1).ravel()
    cut = heights[start] * heights[end] < 0
    start, end = start[cut], end[cut]
    along = heights[start] / (heights[start] - heights[end])
    on_plane = hull.points[start] + along[:, None] * (hull.points[end] - hull.points[start])
    points = np.vstack([hull.points[heights <= 0], on_plane]).round(_DECIMALS)
    result = _convex(points) if len(points) else None
    while result is not None and len(corners := result.points[result.vertices]) > _MAX_VERTICES:
        smaller = (_convex(np.delete(corners, corner, 0)) for corner in range(len(corners)))
        result = max(smaller, key=lambda candidate: candidate.volume if candidate else 0)
    return result
