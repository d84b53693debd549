"""Finds triangles that pass through each other, and nudges their vertices until they no longer do."""

from collections.abc import Callable

import numpy as np

from .arrays import area_vectors, dot, length, overlapping_boxes, sum_by, unit
from .collapse import MIN_HEIGHT

_REACH = 0.4  # how far a vertex may go, in sides of a square with a mean triangle's area
_ATTEMPTS = 90
_PAIR_TESTS = 40  # for each triangle of the mesh, which bounds the time spent on a hopeless tangle
_MIN_PAIR_TESTS = 400_000


def crossing_pairs(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """The pairs of triangles [2, n] that pass through each other."""
    pairs = _near_pairs(vertices, faces, np.zeros(len(faces)))
    return pairs[:, _cross(vertices.astype(np.float64), faces, pairs)]


def untangle(vertices: np.ndarray, faces: np.ndarray, tick: Callable[[], object]) -> tuple[np.ndarray, int]:
    """The vertices after a random search that keeps each move which lessens the crossings, and how many are left."""
    if not (crossed := crossing_pairs(vertices, faces)).size:
        return vertices, 0
    reach = _REACH * np.sqrt(length(area_vectors(vertices[faces])).mean())
    free = np.isin(np.arange(len(vertices)), faces[crossed])
    loose = free[faces].any(1)
    pairs = _near_pairs(vertices, faces, reach * loose)
    pairs, around = pairs[:, loose[pairs].any(0)], faces[loose]
    rng, now = np.random.default_rng(0), vertices.astype(np.float64)
    crossing, work = _cross(now, faces, pairs), max(_PAIR_TESTS * len(faces), _MIN_PAIR_TESTS)

    def at_vertices(tested: np.ndarray) -> np.ndarray:
        return np.bincount(faces[tested].ravel(), minlength=len(vertices))

    for attempt in range(_ATTEMPTS):
        tick()
        if not crossing.any() or work < 0:
            break
        # One vertex of each knot moves at a time, so that it alone answers for the outcome.
        before = at_vertices(pairs[:, crossing])
        lot = rng.random(len(vertices)) * free * (before > 0)
        best_nearby = lot.copy()
        for group in around, np.hstack(faces[pairs[:, crossing]]):
            np.maximum.at(best_nearby, group, lot[group].max(1, keepdims=True))
        moving = (lot > 0) & (lot == best_nearby)
        steps = now + _steps(now, around, reach, attempt, rng) - vertices
        steps *= np.minimum(1, reach / length(steps).clip(1e-30))[:, None]
        trial = np.where(moving[:, None], (vertices + steps).astype(vertices.dtype), now)
        touched = np.flatnonzero(moving[faces].any(1)[pairs].any(0))
        after = at_vertices(pairs[:, touched[_cross(trial, faces, pairs[:, touched])]])
        kept = moving & (after <= before - (attempt < _ATTEMPTS // 3))  # later, a move that is no worse may open a way
        kept[around[_heights(trial[around]) < np.minimum(_heights(now[around]), 2 * MIN_HEIGHT)]] = False
        now[kept] = trial[kept]
        changed = np.flatnonzero(kept[faces].any(1)[pairs].any(0))
        crossing[changed] = _cross(now, faces, pairs[:, changed])
        work -= len(touched) + len(changed) + len(crossing) // 20
    return now.astype(vertices.dtype), int(crossing.sum())


def _steps(vertices: np.ndarray, faces: np.ndarray, reach: float, attempt: int, rng: np.random.Generator) -> np.ndarray:
    """In turn: towards some point among the neighbours, which undoes a fold; in or out, which parts two sheets; any."""
    corners, count = vertices[faces], len(vertices)
    sizes = rng.random((count, 1))
    if attempt % 3 == 0:
        onward = np.roll(corners, 1, 1) - corners
        weights = rng.random((*faces.shape, 1)) ** 2 / length(onward)[..., None]
        return sizes * sum_by(faces, weights * onward, count) / sum_by(faces, weights, count).clip(1e-30)
    if attempt % 3 == 1:
        normals = unit(sum_by(faces, area_vectors(corners)[:, None].repeat(3, 1), count))
        return normals * reach * sizes**2 * rng.choice([-1, 1], (count, 1))
    return unit(rng.normal(size=(count, 3))) * reach * sizes**2


def _heights(corners: np.ndarray) -> np.ndarray:
    return 2 * length(area_vectors(corners)) / length(corners - np.roll(corners, 1, 1)).max(1).clip(1e-30)


def _near_pairs(vertices: np.ndarray, faces: np.ndarray, margins: np.ndarray) -> np.ndarray:
    corners, margins = vertices[faces.T], margins.astype(vertices.dtype)[:, None]
    return overlapping_boxes(corners.min(0) - margins, corners.max(0) + margins)


def _cross(vertices: np.ndarray, faces: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Whether an edge of either triangle of each pair passes through the other. Touching at a shared vertex is not."""
    coordinates, corners = np.ascontiguousarray(vertices.T), np.ascontiguousarray(faces.T)

    def heights(piercing: np.ndarray, pierced: np.ndarray) -> np.ndarray:
        ends, base = corners.take(piercing, 1), corners.take(pierced, 1)
        a, b, c = coordinates.take(base, 1).swapaxes(0, 1)
        above = np.einsum("ckp,cp->kp", coordinates.take(ends, 1) - a[:, None], np.cross(b - a, c - a, axis=0))
        return above * ((ends != base[0]) & (ends != base[1]) & (ends != base[2]))

    crossing, suspects = np.zeros(pairs.shape[1], bool), np.arange(pairs.shape[1])
    for order in pairs, pairs[::-1]:
        above = heights(*order[:, suspects])
        suspects = suspects[above.min(0) * above.max(0) < 0]
    for piercing, pierced in pairs[:, suspects], pairs[::-1, suspects]:
        above = heights(piercing, pierced)
        corner, pair = np.nonzero(above * np.roll(above, -1, 0) < 0)
        start, end = (vertices[faces[piercing[pair], (corner + step) % 3], None] for step in (0, 1))
        rays = vertices[faces[pierced[pair]]] - start
        sides = dot(np.cross(rays, np.roll(rays, -1, 1)), end - start)
        crossing[suspects[pair[(sides > 0).all(1) | (sides < 0).all(1)]]] = True
    return crossing
