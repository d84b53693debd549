"""Joins neighbouring charts along seams whose two sides have nearly the same shape, as a box unfolds."""

from collections.abc import Callable

import cv2
import numpy as np

from ..arrays import dot, members
from ..topology import components, following
from .charts import MAX_CHART_SIDE
from .flatten import Layout, as_contour, faults, flatten, hull_area, segments_cross

_ROUNDS = 6  # in each, a chart joins at most one other
_MAX_MISFIT = 0.04  # the gap left between a seam's two sides, over its length
_MAX_AREA = 0.16  # larger charts pack badly, so they take in only small ones
_SMALL_AREA = 0.01
_WASTE_OF_CHART, _WASTE_OF_MESH = 0.2, 0.002  # the empty room in its convex hull that a chart may gain by a join


def stitch(layout: Layout, apart: np.ndarray, tick: Callable[[], object]) -> Layout:
    """Charts of the triangles in the mask `apart` are joined only to each other."""
    mesh = layout.mesh
    first, second = mesh.neighbours
    refused = apart[first] != apart[second]
    for _ in range(_ROUNDS):
        tick()
        joined, uvs = _join_pairs(layout, refused)
        added = joined & ~layout.joined
        if not added.any():
            break
        trial = Layout(mesh, joined, uvs)
        changed = np.isin(trial.chart, trial.chart[first[added]])
        flatten(trial, changed)
        failed = trial.charts_with(faults(trial, changed))
        refused |= added & failed[first]
        layout = Layout(mesh, joined & ~refused | layout.joined, np.where(failed[:, None], layout.uvs, trial.uvs))
    return layout


def _join_pairs(layout: Layout, refused: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges that are joined, and the UVs with one chart of each pair moved up to the other."""
    areas = layout.areas
    seams = _Seams(layout, ~refused)
    joined, uvs, taken = layout.joined.copy(), layout.uvs.copy(), np.zeros(len(areas), bool)
    faces = members(layout.chart)
    for seam in seams.best_first():
        small, large = seams.charts[:, seam]
        too_large = areas[small] > _SMALL_AREA and areas[small] + areas[large] > _MAX_AREA
        if taken[small] or taken[large] or too_large:
            continue
        edges = seams.closing_with(seam)
        if seams.can_join(seam, edges):
            taken[[small, large]] = joined[seams.edges[edges]] = True
            uvs[faces[small]] = seams.moved(seam, uvs[faces[small]])
    return joined, uvs


class _Seams:
    """The unbroken runs of edges between two charts, and the rigid move that best lays the smaller along each."""

    def __init__(self, layout: Layout, allowed: np.ndarray) -> None:
        mesh, self._layout = layout.mesh, layout
        charts = layout.chart[mesh.neighbours]
        self.edges = np.flatnonzero(allowed & (charts[0] != charts[1]))
        twins, sizes = mesh.twins[:, self.edges], layout.areas.argsort().argsort()[charts[:, self.edges]]
        self._twins = np.where(sizes[0] < sizes[1], twins, twins[::-1])
        small, large = self._twins
        # For the smaller chart and then the larger, the corners at each edge's two ends: [2, 2, e].
        self._ends = np.array([[small, following(small)], [following(large), large]])
        points = layout.points.ravel()[self._ends]
        keys, joints = np.unique(points[0] * layout.uvs.size + points[1], return_inverse=True)
        joints = joints.reshape(2, -1)
        self.seam = components(joints, len(keys))[joints[0]]
        self.charts = layout.chart[self._twins[:, np.unique(self.seam, return_index=True)[1]] // 3]

        self._weights = mesh.edge_lengths[self.edges] + 1e-12
        self._lengths = np.bincount(self.seam, self._weights)
        self._source, self._target = layout.uvs.ravel()[self._ends]
        self._from, self._to = self._mean(self._source), self._mean(self._target)
        source, target = self._source - self._from[self.seam], self._target - self._to[self.seam]
        self._turn = np.exp(1j * np.angle(self._mean(source.conj() * target)))
        self._misfit = np.sqrt(self._mean(abs(source * self._turn[self.seam] - target) ** 2).real) / self._lengths

    def best_first(self) -> np.ndarray:
        """Seams that are long for their chart come first, and those on smooth surface, where a seam shows most."""
        first, second = self._layout.mesh.normals[self._twins // 3]
        smoothness = self._mean(np.stack([dot(first, second).clip(0)] * 2)).real
        worth = self._lengths / np.sqrt(self._layout.areas[self.charts[0]]) * (1 + smoothness)
        order = (-worth).argsort(kind="stable")
        return order[self._misfit[order] < _MAX_MISFIT]

    def moved(self, seam: int, points: np.ndarray) -> np.ndarray:
        return (points - self._from[seam]) * self._turn[seam] + self._to[seam]

    def closing_with(self, seam: int) -> np.ndarray:
        """The edges of this seam, and of any other between the same charts that the same move closes."""
        gaps = np.sqrt(self._mean(abs(self.moved(seam, self._source) - self._target) ** 2).real)
        closes = (self.charts == self.charts[:, [seam]]).all(0) & (gaps < _MAX_MISFIT * self._lengths[seam])
        closes[seam] = True
        return np.flatnonzero(closes[self.seam])

    def can_join(self, seam: int, edges: np.ndarray) -> bool:
        """Whether the two charts would be compact together, and clear of each other."""
        uvs, points = self._layout.uvs.ravel(), self._layout.points.ravel()
        small, large = (self._layout.borders[chart] for chart in self.charts[:, seam])
        rims = self.moved(seam, uvs[small]), uvs[large]
        both = as_contour(np.concatenate(rims))
        gained = hull_area(both) - sum(hull_area(as_contour(rim)) for rim in rims)
        if gained > _WASTE_OF_CHART * self._layout.areas[self.charts[0, seam]] + _WASTE_OF_MESH:
            return False
        if max(cv2.minAreaRect(both)[1]) > MAX_CHART_SIDE:
            return False
        small, large = (
            np.setdiff1d(rim, closed) for rim, closed in zip((small, large), self._twins[:, edges], strict=True)
        )
        placed = np.empty(len(points), complex)
        corners = np.stack([small, following(small)])
        placed[points[corners]] = self.moved(seam, uvs[corners])
        placed[points[self._ends[0][:, edges]]] = self._target[:, edges]
        start, end = placed[points[corners]][..., None]
        return len(small) + len(large) > 0 and not segments_cross(start, end, uvs[large], uvs[following(large)]).any()

    def _mean(self, values: np.ndarray) -> np.ndarray:
        """Along each seam, of values at the ends of the edges [2, e]."""
        weighted = values.mean(0) * self._weights
        return (np.bincount(self.seam, weighted.real) + 1j * np.bincount(self.seam, weighted.imag)) / self._lengths
