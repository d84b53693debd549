"""Cuts a mesh into charts that lie flat: by the axis that its smoothed normals face, then again where that fails."""

import itertools
from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array, csc_array, diags_array
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import splu

from ..arrays import dot, length, members, sum_by, unit
from ..topology import components
from .flatten import Layout, Mesh, faults, flatten

MAX_CHART_SIDE = 1.1  # a mesh of area 1 fills a texture that is about 1.17 wide
_SMOOTHING = (0.02, 0.005, 0.0)  # how far normals are blurred, in the first round and in those after it
_SPECK_AREA = 0.001  # a smaller patch joins a neighbour
_DETACHED_SHARE = 0.4  # a larger part of a chart is not cut out of it: the chart is halved
_ACROSS_CREASES = 0.05  # how well normals are blurred across a right angle
_AXES = np.vstack([np.eye(3), -np.eye(3)])


def cut_charts(mesh: Mesh, tick: Callable[[], object]) -> Layout:
    first, second = mesh.neighbours
    todo = np.ones(len(mesh.areas), bool)
    labels = _absorb_specks(mesh, _patches(mesh, _facing(mesh, todo, _SMOOTHING[0])), ~todo, np.ones(len(first), bool))
    uvs = np.zeros((len(todo), 3), complex)
    for attempt in itertools.count(1):
        tick()
        layout = Layout(mesh, labels[first] == labels[second], uvs)
        uvs[todo] = _projected(layout)[todo]
        flatten(layout, todo)
        faulty = faults(layout, todo)
        divisible = layout.joined & (mesh.polygon[first] != mesh.polygon[second])
        unfit = layout.charts_with(faulty) | (_sides(layout) > MAX_CHART_SIDE)[layout.chart]
        todo &= unfit & np.isin(layout.chart, layout.chart[first[divisible]])
        if not todo.any():
            break
        labels = _split(layout, todo, faulty, _SMOOTHING[min(attempt, len(_SMOOTHING) - 1)])
    return layout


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


def _sides(layout: Layout) -> np.ndarray:
    """About how long each chart is."""
    directions = np.exp(1j * np.linspace(0, np.pi, 8, endpoint=False))
    rims = layout.uvs.ravel()[layout.border]
    sides = np.zeros(len(layout.areas))
    for chart, rim in enumerate(members(layout.chart[layout.border // 3]) if len(rims) else []):
        if len(rim):
            widths = np.ptp((rims[rim, None] * directions).real, axis=0)
            sides[chart] = np.maximum(widths, np.roll(widths, 4)).min()
    return sides


def _split(layout: Layout, unfit: np.ndarray, faulty: np.ndarray, reach: float) -> np.ndarray:
    """New labels, in which every unfit chart has lost the patches where its faults lie, or else is halved."""
    mesh, chart = layout.mesh, layout.chart
    patch = _patches(mesh, chart * len(_AXES) + _facing(mesh, unfit, reach))
    patch = _absorb_specks(mesh, patch, faulty, layout.joined)
    is_small = np.bincount(patch, mesh.areas)[patch] < _DETACHED_SHARE * layout.areas[chart]
    detached = unfit & is_small & (np.bincount(patch, faulty) > 0)[patch]
    piece = np.where(detached, 2 + patch, 0)
    for number in np.unique(chart[unfit & ~layout.charts_with(detached)]):
        faces = np.flatnonzero(chart == number)
        polygon = np.unique(mesh.polygon[faces], return_inverse=True)[1]
        centres = sum_by(polygon, mesh.centres[faces]) / np.bincount(polygon)[:, None]
        along = centres[:, np.ptp(centres, axis=0).argmax()]
        beyond = along > (along.min() + along.max()) / 2
        beyond[along.argmax()] = True
        piece[faces] = beyond[polygon]
    return piece * len(layout.areas) + chart
