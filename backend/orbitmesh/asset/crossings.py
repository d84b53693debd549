"""Finds triangles that pass through each other, and moves their vertices until they no longer do."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array

from .arrays import area_vectors, dot, length, overlapping_boxes, sum_by, unit
from .collapse import MIN_HEIGHT

_REACH = 0.4  # how far a vertex may go, in sides of a square with a mean triangle's area
_IRONING_ROUNDS, _ROUNDS_PER_RING = 12, 4
_IRONING_STEP, _IRONING_REACH = 0.002, 0.02  # the mesh is about one unit across
_GRID = 40
_ATTEMPTS = 90
_PAIR_TESTS = 40  # for each triangle of the mesh, which bounds the time spent on a hopeless tangle
_MIN_PAIR_TESTS = 400_000


def crossing_pairs(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """The pairs of triangles [2, n] that pass through each other."""
    pairs = _near_pairs(vertices, faces, np.zeros(len(faces)))
    return pairs[:, _cross(vertices.astype(np.float64), faces, pairs)]


def untangle(vertices: np.ndarray, faces: np.ndarray, tick: Callable[[], object]) -> tuple[np.ndarray, int]:
    """The vertices moved as little as will do, and the number of pairs of triangles that still cross."""
    crossed = crossing_pairs(vertices, faces)
    for remedy in _iron, _nudge:
        if crossed.size:
            vertices, crossed = remedy(vertices, faces, crossed, tick)
    return vertices, crossed.shape[1]


def _iron(
    vertices: np.ndarray, faces: np.ndarray, crossed: np.ndarray, tick: Callable[[], object]
) -> tuple[np.ndarray, np.ndarray]:
    """For deep folds: smooths an ever wider patch round each crossing until it opens."""
    links = coo_array(
        (np.ones(faces.size), (faces.ravel(), np.roll(faces, 1, 1).ravel())), (len(vertices),) * 2
    ).tocsr()
    valence, best, start = links.sum(1).clip(1)[:, None], (vertices, crossed), vertices
    enough = crossed.size / 2  # or else these are no folds, and smoothing only harms the shape
    for attempt in range(_IRONING_ROUNDS):
        tick()
        patch = np.bincount(faces[crossed].ravel(), minlength=len(vertices)) > 0
        for _ in range(attempt // _ROUNDS_PER_RING):
            patch |= links @ patch > 0
        moved, rows = vertices.copy(), links[np.flatnonzero(patch)]
        for _ in range(2 + attempt // 2):
            moved[patch] += _shortened(rows @ moved / valence[patch] - moved[patch], _IRONING_STEP) * 0.7
        moved[patch] = start[patch] + _shortened(moved[patch] - start[patch], _IRONING_REACH)
        around = faces[patch[faces].any(1)]
        least = np.minimum(_heights(vertices[around]), 2 * MIN_HEIGHT)
        while (squashed := around[_heights(moved[around]) < least]).size:
            moved[squashed] = vertices[squashed]
        vertices = moved
        near = _near(vertices, faces, around)
        crossed = near[crossing_pairs(vertices, faces[near])]
        if crossed.size < min(best[1].size, enough):
            best = vertices, crossed
        if not crossed.size:
            break
    return best


def _near(vertices: np.ndarray, faces: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The numbers of the `faces` whose boxes share a cell of a coarse grid with the box of one of the `others`."""
    cells = ((vertices - vertices.min(0)) / np.ptp(vertices) * (_GRID - 1)).astype(np.int32)
    signs = 1 - 2 * (np.indices((2, 2, 2)).sum(0).ravel() % 2)

    def box_corners(triangles: np.ndarray) -> np.ndarray:
        corners = cells[triangles.T]
        x, y, z = np.stack([corners.min(0).T, corners.max(0).T + 1], 1)
        return ((x[:, None, None] * (_GRID + 1) + y[:, None]) * (_GRID + 1) + z).reshape(8, -1)

    def summed(grid: np.ndarray) -> np.ndarray:
        return grid.cumsum(0).cumsum(1).cumsum(2)

    marks = np.bincount(box_corners(others).ravel(), signs.repeat(len(others)), (_GRID + 1) ** 3)
    totals = np.pad(summed(summed(marks.reshape((_GRID + 1,) * 3)))[:-1, :-1, :-1], (1, 0))
    return np.flatnonzero(signs @ totals.take(box_corners(faces)))


def _shortened(steps: np.ndarray, limit: float) -> np.ndarray:
    return steps * np.minimum(1, limit / length(steps).clip(1e-30))[:, None]


def _nudge(
    vertices: np.ndarray, faces: np.ndarray, crossed: np.ndarray, tick: Callable[[], object]
) -> tuple[np.ndarray, np.ndarray]:
    """For shallow crossings: a random search that keeps each small move which lessens them."""
    reach = _REACH * np.sqrt(length(area_vectors(vertices[faces])).mean())
    free = np.isin(np.arange(len(vertices)), faces[crossed])
    loose = free[faces].any(1)
    pairs = _near_pairs(vertices, faces, reach * loose)
    pairs, around = pairs[:, loose[pairs].any(0)], faces[loose]
    rng, now = np.random.default_rng(0), vertices.astype(np.float64)
    crossing, work = _cross(now, faces, pairs), max(_PAIR_TESTS * len(faces), _MIN_PAIR_TESTS)

    headroom = vertices[:, 2].min() - vertices[:, 2]  # nothing may sink below the base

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
        steps = _shortened(now + _steps(now, around, reach, attempt, rng) - vertices, reach)
        steps[:, 2] = steps[:, 2].clip(headroom)
        trial = np.where(moving[:, None], (vertices + steps).astype(vertices.dtype), now)
        touched = np.flatnonzero(moving[faces].any(1)[pairs].any(0))
        after = at_vertices(pairs[:, touched[_cross(trial, faces, pairs[:, touched])]])
        kept = moving & (after <= before - (attempt < _ATTEMPTS // 3))  # later, a move that is no worse may open a way
        kept[around[_heights(trial[around]) < np.minimum(_heights(now[around]), 2 * MIN_HEIGHT)]] = False
        now[kept] = trial[kept]
        changed = np.flatnonzero(kept[faces].any(1)[pairs].any(0))
        crossing[changed] = _cross(now, faces, pairs[:, changed])
        work -= len(touched) + len(changed) + len(crossing) // 20
    return now.astype(vertices.dtype), pairs[:, crossing]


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
