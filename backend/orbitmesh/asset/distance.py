"""How far points lie from a mesh."""

import numpy as np
from scipy.spatial import cKDTree

from .arrays import dot, length, unit

_CANDIDATES = 8


class TriangleSearch:
    """Looks among the triangles whose centres are nearest, which is exact enough if they are of about one size."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self._corners = vertices[faces]
        self._tree = cKDTree(self._corners.mean(1), balanced_tree=False, compact_nodes=False)
        self._radius = float(length(self._corners[:, 0] - self._corners[:, 1]).max())

    def nearest(self, points: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """Each point's distance, or `reach` if that is less, and the triangle that it was measured to."""
        offsets, faces = self.offsets(points, reach)
        return length(offsets).clip(max=reach), faces

    def offsets(self, points: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """The way from each point to the mesh, and the triangle there. Beyond `reach` it need not be the shortest."""
        faces = self._tree.query(points, _CANDIDATES, distance_upper_bound=reach + self._radius)[1] % len(self._corners)
        starts = self._corners[faces] - points[:, None, None]
        sides = np.roll(starts, -1, 2) - starts
        normals = unit(np.cross(sides[:, :, :1], sides[:, :, 1:2]))
        over = dot(np.cross(starts, sides), normals).min(2) > 0
        to_sides = starts - sides * (dot(starts, sides) / dot(sides, sides).clip(1e-30)).clip(-1, 0)[..., None]
        ways = np.where(over[..., None, None], normals * dot(starts, normals)[..., None], to_sides)
        ways = ways.reshape(len(points), -1, 3)
        point, best = np.arange(len(points)), dot(ways, ways).argmin(1)
        return ways[point, best], faces[point, best // 3]
