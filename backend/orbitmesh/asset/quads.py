"""A quad mesh by QuadriFlow, fitted to the dense surface and checked, since QuadriFlow can fail without a word."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from orbitmesh_protocol.prop import OwnMesh

from ..render.mesh import is_closed
from .arrays import area_vectors, dot, length, sample_surface, sum_by
from .collapse import MIN_HEIGHT
from .crossings import crossing_pairs, untangle
from .decimate import decimate
from .dense import Dense
from .distance import TriangleSearch
from .topology import fans, twin_edges

_ATTEMPTS = (False, True, False)  # whether each is told to follow creases; each has its own seed
_AIM = 0.96  # of the budget, as the count that comes back is only near the one asked for
_INPUT_TRIANGLES = (12_000, 60_000)
_EVENNESS = 0.01  # QuadriFlow wants triangles of about one size
_SECONDS, _SECONDS_PER_QUAD = 40, 0.005  # after which an attempt is taken to be stuck
_POLL_SECONDS = 0.2
_FITTING_ROUNDS = 4
_PROBES = 10_000
# Distances are shares of the longest side, for 2,500 quads or more. Fewer, being larger, may stray further.
_MEAN_DISTANCE, _WORST_DISTANCE, _REFERENCE_QUADS = 0.002, 0.025, 2500
_WORST_QUANTILE = 0.999
_CREVICE_WEIGHT = 0.35  # a crevice that the quads bridge matters less than a part that they lose
_MAX_IRREGULAR = 0.06  # the share of vertices that have other than four edges


class NoQuadsError(Exception):
    """Why this shape cannot be made of quads well, as the end of a sentence."""


class _Shape(NamedTuple):
    """What the quads must keep to."""

    search: TriangleSearch
    probes: np.ndarray
    floor: float | None


def quad_mesh(dense: Dense, budget: int, seed: int, tick: Callable[[], object]) -> OwnMesh:
    """A closed mesh of quads that make at most `budget` triangles."""
    count = int(np.clip(2 * budget, *_INPUT_TRIANGLES))
    crosses_itself = crossing_pairs(dense.points, dense.triangles).size
    source = dense.outside() if crosses_itself else (dense.vertices, dense.faces)
    even = decimate(*source, count, tick, pull=_EVENNESS)
    triangles = even[0].cpu().numpy(), even[1].cpu().numpy()
    target = source[0].cpu().numpy(), source[1].cpu().numpy()
    shape = _Shape(TriangleSearch(*target), sample_surface(*target, _PROBES)[0], dense.floor)
    asked = _AIM * budget / 2
    for attempt, sharp in enumerate(_ATTEMPTS):
        try:
            vertices, quads = _plugged(*_remesh(triangles, int(asked), (seed + attempt) % 2**31, sharp, tick))
            if 2 * len(quads) > budget:
                asked *= _AIM * budget / (2 * len(quads))
                raise NoQuadsError("they did not fit the triangle budget")
            return _finished(vertices, quads, shape, budget, tick)
        except NoQuadsError as error:
            reason = error
    raise reason


def _remesh(
    triangles: tuple[np.ndarray, np.ndarray], count: int, seed: int, sharp: bool, tick: Callable[[], object]
) -> tuple[np.ndarray, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "triangles.npz"), vertices=triangles[0], faces=triangles[1])
        # -P keeps this folder's modules from hiding others of the same name.
        command = [sys.executable, "-P", Path(__file__).with_name("quadriflow.py"), folder, count, seed, sharp]
        deadline, quiet = time.monotonic() + _SECONDS + _SECONDS_PER_QUAD * count, subprocess.DEVNULL
        with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=quiet, stderr=quiet) as child:
            try:
                while child.returncode is None and time.monotonic() < deadline:
                    tick()
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(_POLL_SECONDS)
            finally:
                child.kill()
        if child.returncode or not Path(folder, "quads.npz").exists():
            raise NoQuadsError("QuadriFlow found none for this shape, or does not run on this computer")
        with np.load(Path(folder, "quads.npz")) as result:
            if not len(result["faces"]) or not np.isfinite(result["vertices"]).all():
                raise NoQuadsError("QuadriFlow found none for this shape")
            used, quads = np.unique(result["faces"], return_inverse=True)
            return result["vertices"][used], quads.reshape(-1, 4)


def _plugged(vertices: np.ndarray, quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fills the holes that QuadriFlow leaves in thin parts, each with a ring of quads round a new vertex.

    A hole with an odd number of sides needs one triangle, which is a quad whose last two corners are the same.
    """
    edges = set(zip(quads.ravel().tolist(), np.roll(quads, -1, 1).ravel().tolist(), strict=True))
    onward = {end: start for start, end in sorted(edges) if (end, start) not in edges}
    while onward:
        loop = [next(iter(onward))]
        while loop[-1] in onward:
            loop.append(onward.pop(loop[-1]))
        if loop[0] != loop[-1]:  # it touches another hole, and the checks will say so
            break
        ring = [[*loop[corner : corner + 3], len(vertices), len(vertices)][:4] for corner in range(0, len(loop) - 1, 2)]
        vertices, quads = np.vstack([vertices, vertices[loop[1:]].mean(0)]), np.vstack([quads, ring])
    return vertices, quads


def _finished(
    vertices: np.ndarray, quads: np.ndarray, shape: _Shape, budget: int, tick: Callable[[], object]
) -> OwnMesh:
    faces = _triangles(vertices, quads)
    if not is_closed(torch.from_numpy(faces)) or fans(twin_edges(faces), len(faces)).max() + 1 != len(vertices):
        raise NoQuadsError("they did not close into a solid")
    coarseness = max(1, _REFERENCE_QUADS / (budget / 2))
    if (np.bincount(quads[quads != np.roll(quads, 1, 1)]) != 4).mean() > _MAX_IRREGULAR * coarseness:
        raise NoQuadsError("too many of their vertices were irregular")

    worst = _WORST_DISTANCE * np.sqrt(coarseness)
    vertices = _fitted(vertices, quads, shape.search, worst, shape.floor, tick).astype(np.float32)
    faces = _triangles(vertices, quads)
    if not is_closed(torch.from_numpy(faces)):
        raise NoQuadsError("they did not close into a solid")
    vertices, crossings = untangle(vertices, faces, tick)
    if crossings or length(area_vectors(vertices[faces])).min() < MIN_HEIGHT**2:
        raise NoQuadsError("they crossed each other where the shape is thin")
    astray = shape.search.nearest(sample_surface(vertices, faces, _PROBES)[0], 2 * worst)[0]
    ways, nearest = TriangleSearch(vertices, faces).offsets(shape.probes, np.inf)
    missed, in_crevice = length(ways), dot(ways, area_vectors(vertices[faces[nearest]])) > 0
    mean = (astray.mean() + missed.mean()) / 2
    most = np.quantile([astray, np.where(in_crevice, _CREVICE_WEIGHT, 1) * missed], _WORST_QUANTILE, axis=1).max()
    if mean > _MEAN_DISTANCE * coarseness or most > worst:
        raise NoQuadsError(
            f"they strayed from the shape by {mean:.2%} of its size on average, and {most:.1%} in places. "
            "A larger triangle budget may help"
        )
    return OwnMesh(vertices, faces, polygon_sizes=np.where(quads[:, 2] == quads[:, 3], 3, 4).astype(np.int32))


def _triangles(vertices: np.ndarray, quads: np.ndarray) -> np.ndarray:
    """Two for each quad, from its first corner, unless that diagonal would fold the quad or double an edge."""
    split = np.array([[0, 1, 2], [0, 2, 3]])
    choices = np.stack([quads[:, split], np.roll(quads, 1, 1)[:, split]])
    halves = area_vectors(vertices[choices.reshape(-1, 3)]).reshape(2, -1, 2, 3)
    evenness = dot(halves[:, :, 0], halves[:, :, 1])
    passes_by = np.bincount(quads.ravel())[choices[:, :, [0, 1], [1, 2]]]
    evenness[(passes_by == 2).any(-1)] = -np.inf
    faces = choices[(evenness[1] > 2 * evenness[0]).astype(int), np.arange(len(quads))].reshape(-1, 3)
    return faces[(faces != np.roll(faces, 1, 1)).all(1)]


def _fitted(
    vertices: np.ndarray,
    quads: np.ndarray,
    search: TriangleSearch,
    reach: float,
    floor: float | None,
    tick: Callable[[], object],
) -> np.ndarray:
    """Moves the vertices until the quads straddle the surface, where before they cut every curve and corner."""
    near, far = 0.8, 0.2
    weights = np.stack([np.roll([near * near, near * far, far * far, near * far], corner) for corner in range(4)])
    valence = np.bincount(quads.ravel())[:, None]
    for _ in range(_FITTING_ROUNDS):
        tick()
        offsets = search.offsets((weights @ vertices[quads]).reshape(-1, 3), reach)[0]
        vertices = vertices + sum_by(quads, offsets * (length(offsets) < reach)[:, None]) / valence
    return vertices if floor is None else np.maximum(vertices, [-np.inf, -np.inf, floor])
