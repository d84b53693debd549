"""Lays charts flat, and finds where that went wrong. A point of the plane is a complex number.

On each triangle the map is z -> a z + b conj(z) + c: `a` turns and scales, and `b` shears. One sparse system holds all
charts. It minimises the shear, as least-squares conformal maps do, plus a share of each triangle's departure from a
pure rotation, as as-rigid-as-possible maps do. The first keeps triangles from folding, the second keeps texels even.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.sparse import coo_array, csc_array, eye_array
from scipy.sparse.linalg import splu

from ..arrays import area_vectors, dot, length, members, overlapping_boxes, unit
from ..topology import components, fans, following, twin_edges

_RIGIDITY = 0.25  # the weight of even texels, against 1 for true angles
_ITERATIONS = 5
_UNFOLDING_ROUNDS = 2
_STIFFENING = 10  # of the triangles round a fold, each round
_MIN_SHAPE = 1e-4  # height over base; a flatter triangle is treated as this tall
_MAX_STRETCH = 1.45  # the longer axis of a texel over its shorter one
_SCALES = (0.6, 1.5)  # of a texel's side
_DISTORTED_OF_CHART, _DISTORTED_OF_MESH = 0.04, 0.001  # a chart may have this much area beyond those limits


class Mesh:
    """What unwrapping needs to know of a mesh. It is scaled to an area of 1, and need not be closed."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray, polygon: np.ndarray) -> None:
        corners = vertices[faces].astype(np.float64)
        self.corners = corners / np.sqrt(length(area_vectors(corners)).sum())
        self.centres, self.normals = self.corners.mean(1), unit(area_vectors(self.corners))
        self.polygon = polygon  # of each triangle; no seam runs through one
        self.twins = twin_edges(faces)
        self.neighbours = self.twins // 3
        self.edge_lengths = length(np.roll(self.corners, -1, 1) - self.corners).ravel()[self.twins[0]]

        side, other = self.corners[:, 1] - self.corners[:, 0], self.corners[:, 2] - self.corners[:, 0]
        base = length(side).clip(1e-8)
        height = np.maximum(length(np.cross(side, other)) / base, _MIN_SHAPE * base)
        self.shapes = np.stack([0 * base, base, dot(side, other) / base + 1j * height], 1)
        self.areas = base * height / 2
        # The shear `b` is the sum of the corners' UVs times these, and `a` the same with their conjugates.
        self.shears = 1j * (np.roll(self.shapes, 1, 1) - np.roll(self.shapes, -1, 1)) / (4 * self.areas[:, None])


@dataclass(frozen=True, eq=False)
class Layout:
    """A mesh cut along seams, with each chart somewhere in the plane."""

    mesh: Mesh
    joined: np.ndarray  # bool [e]: the edges that are no seam
    uvs: np.ndarray  # complex [f, 3]

    @cached_property
    def chart(self) -> np.ndarray:
        return components(self.mesh.neighbours[:, self.joined], len(self.uvs))

    @cached_property
    def areas(self) -> np.ndarray:
        return np.bincount(self.chart, self.mesh.areas)

    @cached_property
    def points(self) -> np.ndarray:
        """Numbers the corners [f, 3] alike where they are one point of a chart."""
        return fans(self.mesh.twins[:, self.joined], len(self.uvs))

    @cached_property
    def border(self) -> np.ndarray:
        """The half-edges that bound the charts."""
        inner = np.zeros(self.uvs.size, bool)
        inner[self.mesh.twins[:, self.joined]] = True
        return np.flatnonzero(~inner)

    @cached_property
    def borders(self) -> list[np.ndarray]:
        """The same, for each chart."""
        return [self.border[own] for own in members(self.chart[self.border // 3], len(self.areas))]

    def charts_with(self, faces: np.ndarray) -> np.ndarray:
        """All triangles of the charts that hold one of these, as masks."""
        return (np.bincount(self.chart, faces) > 0)[self.chart]


def flatten(layout: Layout, faces: np.ndarray) -> None:
    """Relaxes, in place, the charts that the mask `faces` covers. Only the triangles' rotations are taken from them."""
    mesh, stiffness = layout.mesh, np.ones(len(faces))
    for _ in range(1 + _UNFOLDING_ROUNDS):
        if not faces.any():
            break
        layout.uvs[faces] = _solve(layout, np.flatnonzero(faces), stiffness[faces])
        turn, shear = _derivatives(mesh.shears, layout.uvs)
        folded = faces & (abs(shear) >= abs(turn))
        stiffness[np.isin(layout.points, layout.points[folded]).any(1)] *= _STIFFENING
        faces = layout.charts_with(folded)


def faults(layout: Layout, faces: np.ndarray) -> np.ndarray:
    """The triangles among `faces` that make their chart unfit: folded, overlapping, or too many distorted ones."""
    turn, shear = map(abs, _derivatives(layout.mesh.shears, layout.uvs))
    scale = np.sqrt(abs(turn**2 - shear**2))
    distorted = (turn + shear > _MAX_STRETCH * (turn - shear)) | (scale < _SCALES[0]) | (scale > _SCALES[1])
    allowed = np.maximum(_DISTORTED_OF_CHART * layout.areas, _DISTORTED_OF_MESH)
    too_many = np.bincount(layout.chart, distorted * layout.mesh.areas) > allowed
    faulty = (shear >= turn) | (distorted & too_many[layout.chart])

    # A chart without folds overlaps itself only if its border crosses itself.
    border = layout.border[faces[layout.border // 3]]
    start, end, chart = layout.uvs.ravel()[border], layout.uvs.ravel()[following(border)], layout.chart[border // 3]
    ends = np.array([[start.real, start.imag, chart], [end.real, end.imag, chart]])
    a, b = overlapping_boxes(ends.min(0).T, ends.max(0).T)
    crossing = segments_cross(start[a], end[a], start[b], end[b])
    faulty[border[a[crossing]] // 3] = faulty[border[b[crossing]] // 3] = True
    return faulty & faces


def segments_cross(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    """Whether ab crosses cd. Sharing an end is not crossing."""

    def straddles(p: np.ndarray, q: np.ndarray, r: np.ndarray, s: np.ndarray) -> np.ndarray:
        return ((q - p).conj() * (r - p)).imag * ((q - p).conj() * (s - p)).imag < 0

    return straddles(a, b, c, d) & straddles(c, d, a, b) & (a != c) & (a != d) & (b != c) & (b != d)


def as_contour(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points.real, points.imag]).astype(np.float32)


def hull_area(contour: np.ndarray) -> float:
    return cv2.contourArea(cv2.convexHull(contour))


def _derivatives(shears: np.ndarray, uvs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return dot(shears.conj(), uvs), dot(shears, uvs)


def _solve(layout: Layout, faces: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
    shears, areas, chart = layout.mesh.shears[faces], layout.mesh.areas[faces], layout.chart[faces]
    used, points = np.unique(layout.points[faces], return_inverse=True)
    where = np.repeat(np.arange(len(faces)), 3), points.ravel()
    shear_of = coo_array((shears.ravel(), where), shape=(len(faces), len(used))).tocsr()
    turn_of = shear_of.conj()
    pull = (shear_of.T * (_RIGIDITY * areas)).tocsr()
    anchor = 1e-9 * eye_array(len(used))  # nothing else says where a chart lies
    system = csc_array(pull @ turn_of + (turn_of.T * (stiffness * areas)) @ shear_of + anchor)
    factors = splu(system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    turn = _derivatives(shears, layout.uvs[faces])[0]
    for _ in range(_ITERATIONS):
        solution = factors.solve(pull @ (turn / abs(turn).clip(1e-12)))
        turn = turn_of @ solution
    flat_areas = np.bincount(chart, areas * abs(abs(turn) ** 2 - abs(shear_of @ solution) ** 2))
    return solution[points.reshape(-1, 3)] * np.sqrt(layout.areas[chart] / flat_areas[chart].clip(1e-30))[:, None]
