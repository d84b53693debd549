"""Cuts a mesh into charts that lie flat: by the axis that its smoothed normals face, then again where that fails."""

import itertools
from collections.abc import Callable

import cv2
import numpy as np
from scipy.sparse import coo_array, csc_array, diags_array
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import splu

from ..arrays import dot, length, sum_by, unit
from ..topology import components
from .flatten import Layout, Mesh, as_contour, faults, flatten, hull_area

MAX_CHART_SIDE = 1.1  # a mesh of area 1 fills a texture that is about 1.17 wide
_SMOOTHING = (
    0.02,
    0.01,
    0.005,
    0.0025,
    0.001,
    0.0,
)  # how far normals are blurred, in the first round and in those after it
_SPECK_AREA = 0.001  # a smaller patch joins a neighbour
_DETACHED_SHARE = 0.4  # a larger part of a chart is not cut out of it: the chart is halved
_ACROSS_CREASES = 0.05  # how well normals are blurred across a right angle
_TIDYING_ROUNDS = 12
_SEAM_ON_CREASE = 0.3  # what a seam costs along a right angle, where it costs 1 on smooth surface
_MIN_HULL_FILL, _MAX_HULL_WASTE = 0.6, 0.015  # a chart that sprawls beyond both is halved
_AXES = np.vstack([np.eye(3), -np.eye(3)])


def cut_charts(mesh: Mesh, tick: Callable[[], object]) -> Layout:
    first, second = mesh.neighbours
    todo, every_edge = np.ones(len(mesh.areas), bool), np.ones(len(first), bool)
    labels = _absorb_specks(mesh, _patches(mesh, _facing(mesh, todo, _SMOOTHING[0])), ~todo, every_edge)
    labels = _tidy_borders(mesh, labels, every_edge)
    uvs = np.zeros((len(todo), 3), complex)
    for attempt in itertools.count(1):
        tick()
        layout = Layout(mesh, labels[first] == labels[second], uvs)
        uvs[todo] = _projected(layout)[todo]
        flatten(layout, todo)
        faulty = faults(layout, todo)
        divisible = layout.joined & (mesh.polygon[first] != mesh.polygon[second])
        unfit = layout.charts_with(faulty) | _packs_badly(layout)[layout.chart]
        todo &= unfit & np.isin(layout.chart, layout.chart[first[divisible]])
        if not todo.any():
            break
        labels = _split(layout, todo, faulty, _SMOOTHING[min(attempt, len(_SMOOTHING) - 1)])
    return layout


def halve_loosest(layout: Layout, count: int) -> Layout:
    """Cuts in two the charts that leave most of their bounding rectangles empty."""
    boxes = [np.prod(cv2.minAreaRect(as_contour(layout.uvs.ravel()[border]))[1]) for border in layout.borders]
    labels = 2 * layout.chart
    for chart in np.argsort(layout.areas - boxes)[:count]:
        labels[layout.chart == chart] += _far_half(layout, chart)
    mesh, nothing = layout.mesh, np.zeros(len(labels), bool)
    labels = _absorb_specks(mesh, _patches(mesh, _tidy_borders(mesh, labels, layout.joined)), nothing, layout.joined)
    return Layout(mesh, layout.joined & np.equal(*labels[mesh.neighbours]), layout.uvs)


def _facing(mesh: Mesh, faces: np.ndarray, reach: float) -> np.ndarray:
    """The axis that each triangle of the mask `faces` is turned to, after diffusing their normals over `reach`."""
    weighted = mesh.normals * mesh.areas[:, None]
    if reach:
        inside = faces[mesh.neighbours].all(0)
        first, second = mesh.neighbours[:, inside]
        conductance = mesh.edge_lengths[inside] / length(mesh.centres[first] - mesh.centres[second]).clip(1e-6)
        conductance *= _ACROSS_CREASES + dot(mesh.normals[first], mesh.normals[second]).clip(0) ** 4
        links = coo_array((conductance, (first, second)), shape=(len(faces),) * 2)
        system = csc_array(diags_array(mesh.areas) + reach**2 * laplacian(links + links.T))
        factors = splu(system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        weighted = factors.solve(weighted) * mesh.areas[:, None]
    return (sum_by(mesh.polygon, weighted) @ _AXES.T).argmax(1)[mesh.polygon] * faces


def _patches(mesh: Mesh, labels: np.ndarray) -> np.ndarray:
    """Numbers the connected sets of triangles with one label."""
    first, second = mesh.neighbours
    return components(mesh.neighbours[:, labels[first] == labels[second]], len(labels))


def _absorb_specks(mesh: Mesh, patch: np.ndarray, kept: np.ndarray, crossable: np.ndarray) -> np.ndarray:
    """Joins each small patch, unless it has a `kept` triangle, to the larger one that it borders most."""
    sides, lengths = np.hstack([mesh.neighbours, mesh.neighbours[::-1]]), np.tile(mesh.edge_lengths, 2)
    while True:
        areas, count = np.bincount(patch, mesh.areas), patch.max() + 1
        is_speck = (areas < _SPECK_AREA) & (np.bincount(patch, kept) == 0)
        own, other = patch[sides]
        offers = np.tile(crossable, 2) & is_speck[own] & (areas[other] > areas[own])
        if not offers.any():
            return patch
        borders = coo_array((lengths[offers], (own[offers], other[offers])), shape=(count, count))
        borders.sum_duplicates()
        order = np.lexsort((-borders.data, borders.row))
        longest = order[np.unique(borders.row[order], return_index=True)[1]]
        patch = components(np.stack([borders.row[longest], borders.col[longest]]), count)[patch]


def _projected(layout: Layout) -> np.ndarray:
    """Each chart as seen along its mean normal."""
    mesh = layout.mesh
    towards = unit(sum_by(layout.chart, mesh.normals * mesh.areas[:, None]) + 1e-15)
    right = unit(np.cross(np.eye(3)[abs(towards).argmin(1)], towards))
    return dot(mesh.corners, (right + 1j * np.cross(towards, right))[layout.chart, None])


def _packs_badly(layout: Layout) -> np.ndarray:
    """Which charts are too long for the texture, or enclose much empty room."""
    verdicts = np.zeros(len(layout.areas), bool)
    for chart, border in enumerate(layout.borders):
        if len(border):
            contour, area = as_contour(layout.uvs.ravel()[border]), layout.areas[chart]
            sprawls = hull_area(contour) > max(area / _MIN_HULL_FILL, area + _MAX_HULL_WASTE)
            verdicts[chart] = sprawls or max(cv2.minAreaRect(contour)[1]) > MAX_CHART_SIDE
    return verdicts


def _tidy_borders(mesh: Mesh, labels: np.ndarray, crossable: np.ndarray) -> np.ndarray:
    """Hands triangles to a neighbouring chart where that shortens the seams, which takes the teeth off them."""
    across, cost = np.arange(len(labels))[:, None].repeat(3, 1), np.zeros((len(labels), 3))
    smoothness = dot(*mesh.normals[mesh.neighbours]).clip(0) ** 4
    sides, labels = np.divmod(mesh.twins, 3), labels.copy()
    across[sides] = mesh.neighbours[::-1]
    cost[sides] = crossable * mesh.edge_lengths * (_SEAM_ON_CREASE + (1 - _SEAM_ON_CREASE) * smoothness)
    stands_alone = np.bincount(mesh.polygon)[mesh.polygon] == 1
    for _ in range(_TIDYING_ROUNDS):
        faces = np.flatnonzero(stands_alone & (labels[across] != labels[:, None]).any(1))
        beside = labels[across[faces]]
        saved = ((beside[:, :, None] == beside[:, None]) * cost[faces, None]).sum(2)
        gain = np.zeros(len(labels))
        gain[faces] = saved.max(1) - dot(beside == labels[faces, None], cost[faces])
        moves = gain[faces] > gain[across[faces]].max(1).clip(0)  # never two neighbours at once
        labels[faces[moves]] = beside[moves, saved[moves].argmax(1)]
    return labels


def _split(layout: Layout, unfit: np.ndarray, faulty: np.ndarray, reach: float) -> np.ndarray:
    """New labels, in which every unfit chart has lost the patches where its faults lie, or else is halved."""
    mesh, chart = layout.mesh, layout.chart
    patch = _patches(mesh, chart * len(_AXES) + _facing(mesh, unfit, reach))
    patch = _absorb_specks(mesh, patch, faulty, layout.joined)
    is_small = np.bincount(patch, mesh.areas)[patch] < _DETACHED_SHARE * layout.areas[chart]
    detached = unfit & is_small & (np.bincount(patch, faulty) > 0)[patch]
    piece = np.where(detached, 2 + patch, 0)
    for number in np.unique(chart[unfit & ~layout.charts_with(detached)]):
        piece[chart == number] = _far_half(layout, number)
    labels = piece * len(layout.areas) + chart
    if not reach:  # by now, every round must make progress
        return labels
    labels = _tidy_borders(mesh, labels, layout.joined)
    return _absorb_specks(mesh, _patches(mesh, labels), faulty, layout.joined)


def _far_half(layout: Layout, chart: int) -> np.ndarray:
    """Which of a chart's triangles lie beyond the middle of its longest extent."""
    mesh, faces = layout.mesh, layout.chart == chart
    polygon = np.unique(mesh.polygon[faces], return_inverse=True)[1]
    centres = sum_by(polygon, mesh.centres[faces]) / np.bincount(polygon)[:, None]
    along = centres[:, np.ptp(centres, axis=0).argmax()]
    beyond = along > (along.min() + along.max()) / 2
    beyond[along.argmax()] = True
    return beyond[polygon]
