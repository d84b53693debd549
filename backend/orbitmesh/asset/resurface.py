"""The outside of a closed mesh that passes through itself: overlaps merge, and parts turned inside out go.

A grid point is inside if the mesh winds round it. Marching cubes joins those points up, and each new vertex then slides
along its grid line to where the mesh crosses that line, so that flat faces stay exactly flat.
"""

import numpy as np
from skimage.measure import marching_cubes

from .arrays import area_vectors, length

_CELL_FACES = 50_000  # the surface's area, in faces of a cell; there come about three triangles for each
_MAX_CELLS = 256  # along the longest side
_MARGIN = np.array([1.4142, 1.4422, 1.4953])  # in cells; uneven, so that no grid line meets an edge exactly
_CLEARANCE = 0.03  # of a cell, between a vertex and a grid point


def resurface(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    area = length(area_vectors(vertices[faces])).sum()
    cell = max(np.sqrt(area / _CELL_FACES), np.ptp(vertices, axis=0).max() / _MAX_CELLS)
    origin, corners = _on_grid(vertices, faces, cell)
    inside = _inside(corners)
    # At a level of exactly one half, the saddle between diagonal points is a tie, and the mesh would not be manifold.
    skin, triangles, _, _ = marching_cubes(inside.astype(np.float32), 0.49, gradient_direction="ascent")

    between = skin != skin.round()
    for axis in range(3):
        points, along = _line_crossings(corners, axis)[0], np.full(inside.shape, 0.5, np.float16)
        along[tuple(points.astype(int).T)] = (points[:, axis] % 1).clip(_CLEARANCE, 1 - _CLEARANCE)
        on_line = between[:, axis] & (between.sum(1) == 1)
        start = skin[on_line].astype(int)
        skin[on_line, axis] = start[:, axis] + along[tuple(start.T)]
    return origin + cell * skin, triangles.astype(np.int64)


def inside_grid(vertices: np.ndarray, faces: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """The first point of a grid round a closed mesh, and which of its points [x, y, z] are inside."""
    origin, corners = _on_grid(vertices, faces, cell)
    return origin, _inside(corners)


def _on_grid(vertices: np.ndarray, faces: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    origin = vertices.min(0) - _MARGIN * cell
    return origin, ((vertices - origin) / cell)[faces]


def _inside(corners: np.ndarray) -> np.ndarray:
    points, entering = _line_crossings(corners, 2)
    winding = np.zeros(corners.max((0, 1)).astype(int) + 3, np.int8)
    np.add.at(winding, tuple(np.ceil(points).astype(int).T), entering)
    return winding.cumsum(2, dtype=np.int8) > 0


def _line_crossings(corners: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the grid lines along `axis` meet the triangles [n, 3], and 1 where they enter or -1 where they leave."""
    across = [(axis + 1) % 3, (axis + 2) % 3]
    flat = corners[..., across]
    low = np.ceil(flat.min(1)).astype(int)
    spans = flat.max(1).astype(int) - low + 1
    counts = spans.prod(1)
    face = np.repeat(np.arange(len(counts)), counts)
    lines = low[face] + np.stack(np.divmod(np.arange(len(face)) - (counts.cumsum() - counts)[face], spans[face, 1]), 1)
    x, y = (flat[face] - lines[:, None]).T
    areas = np.roll(x, -1, 0) * np.roll(y, 1, 0) - np.roll(y, -1, 0) * np.roll(x, 1, 0)
    hit = (areas > 0).all(0) | (areas < 0).all(0)
    areas, points = areas[:, hit], np.empty((hit.sum(), 3))
    points[:, across] = lines[hit]
    points[:, axis] = (areas * corners[face[hit], :, axis].T).sum(0) / areas.sum(0)
    return points, np.where(areas[0] < 0, 1, -1)
