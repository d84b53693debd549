"""Levels of detail that keep LOD0's UVs, so that all share its textures.

Each collapse moves a vertex onto a neighbour, whose UVs it takes. A vertex on a seam may only move along that seam.
Only when nothing else is left to collapse do seams give way, and the texture slides a little there.
"""

import math
from collections.abc import Callable

import numpy as np
import torch

from .arrays import area_vectors, distinct_rows, dot, length, sum_by, unit
from .collapse import independent_collapses
from .topology import following, twin_edges

_CHEAP_SHARE = 0.3  # of the possible collapses are tried in a pass
_SEAM_WEIGHT = 0.5  # of straying sideways from a seam, against straying from the surface
_PULL = 1e-4  # towards each vertex's own place, which keeps flat triangles even


class Simplifier:
    """Hands out ever smaller versions of a mesh. The open edges of an artist's mesh stay as they are."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray, uvs: np.ndarray) -> None:
        self._vertices, self._faces = vertices.astype(np.float64), faces.astype(np.int64)
        first, wedge = distinct_rows(np.column_stack([faces.ravel(), uvs.reshape(-1, 2)]))
        self._uvs, self._wedge = uvs.reshape(-1, 2)[first], wedge  # of each corner
        self._quadrics = self._first_quadrics()

    def reduce(self, budget: int, tick: Callable[[], object]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Vertices, faces and UVs, with at most `budget` triangles unless the topology needs more."""
        for keep_seams, strict in (True, True), (False, True), (False, False):
            share = _CHEAP_SHARE
            while (wanted := (len(self._faces) - budget + 1) // 2) > 0:
                tick()
                if not self._collapse(wanted, share, keep_seams, strict):
                    if share >= 1:
                        break
                    share *= 2
        used, faces = np.unique(self._faces, return_inverse=True)
        uvs = self._uvs[self._wedge].reshape(-1, 3, 2)
        return self._vertices[used].astype(np.float32), faces.reshape(-1, 3), uvs

    def _first_quadrics(self) -> np.ndarray:
        """For each vertex, the matrix [4, 4] that gives a point's squared distances from the planes round it."""
        corners, count = self._vertices[self._faces], len(self._vertices)
        areas = area_vectors(corners)
        quadrics = _plane_quadrics(unit(areas), corners[:, 0], length(areas))
        for axis in np.eye(3):
            quadrics += _plane_quadrics(np.tile(axis, (len(areas), 1)), corners.mean(1), _PULL * length(areas))
        total = sum_by(self._faces, quadrics[:, None].repeat(3, 1), count)

        twins = twin_edges(self._faces)
        seams = twins[:, (self._wedge[twins] != self._wedge[following(twins[::-1])]).any(0)].ravel()
        if len(seams):
            ends = self._faces.ravel()[np.stack([seams, following(seams)], 1)]
            along = np.diff(self._vertices[ends], axis=1)[:, 0]
            sideways, weights = unit(np.cross(along, areas[seams // 3])), _SEAM_WEIGHT * dot(along, along)
            fences = _plane_quadrics(sideways, self._vertices[ends[:, 0]], weights)
            total += sum_by(ends, fences[:, None].repeat(2, 1), count)
        return total.reshape(-1, 4, 4)

    def _collapse(self, limit: int, share: float, keep_seams: bool, strict: bool) -> int:
        vertex, twins = self._faces.ravel(), twin_edges(self._faces)
        is_open = np.bincount(vertex[twins].ravel(), minlength=len(self._vertices)) < np.bincount(
            vertex, minlength=len(self._vertices)
        )
        twins = twins[:, ~is_open[vertex[twins]].any(0)]
        moves = np.hstack([twins, twins[::-1]])  # the half-edge along which a vertex goes, and its twin
        leaving, staying = vertex[moves]
        target = np.column_stack([self._vertices[staying], np.ones(len(staying))])
        cost = dot(target, np.einsum("eij,ej->ei", self._quadrics[leaving] + self._quadrics[staying], target))
        cheap = cost.argsort(kind="stable")
        if keep_seams:
            cheap = cheap[self._keeps_seams(moves[:, cheap])]
        cheap = cheap[: math.ceil(share * len(cheap))]
        cheap = np.sort(cheap[np.unique(moves[:, cheap].min(0), return_index=True)[1]])  # one direction of each edge
        if not len(cheap):
            return 0
        positions, triangles = torch.from_numpy(self._vertices), torch.from_numpy(self._faces)
        edges = torch.from_numpy(vertex[moves[:, cheap]])
        chosen = cheap[independent_collapses(positions, triangles, edges, positions[edges[1]], strict).numpy()]
        chosen = chosen[cost[chosen].argsort(kind="stable")[:limit]]

        _, corners, wedges = self._outcome(moves[:, chosen])
        self._wedge[corners] = wedges
        self._quadrics[staying[chosen]] += self._quadrics[leaving[chosen]]
        renamed = np.arange(len(self._vertices))
        renamed[leaving[chosen]] = staying[chosen]
        faces = renamed[self._faces]
        whole = (faces != np.roll(faces, 1, 1)).all(1)
        self._faces, self._wedge = faces[whole], self._wedge[whole.repeat(3)]
        return len(chosen)

    def _outcome(self, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For all the corners at each move's leaving vertex: the move's number, the corner, and its new wedge."""
        vertex, wedge = self._faces.ravel(), self._wedge
        valence = np.bincount(vertex)
        counts = valence[vertex[moves[0]]]
        move = np.repeat(np.arange(len(counts)), counts)
        offsets = valence.cumsum()[vertex[moves[0]]] - counts.cumsum()
        corners = vertex.argsort(kind="stable")[np.arange(len(move)) + offsets[move]]
        (edge, twin), old = moves, wedge[corners]
        new = np.where(old == wedge[following(twin)][move], wedge[twin][move], old)
        return move, corners, np.where(old == wedge[edge][move], wedge[following(edge)][move], new)

    def _keeps_seams(self, moves: np.ndarray) -> np.ndarray:
        """Whether every corner finds a UV at the vertex that it moves to, and no triangle turns over in the texture."""
        (edge, twin), wedge = moves, self._wedge
        move, corners, new = self._outcome(moves)
        uvs = self._uvs[:, 0] + 1j * self._uvs[:, 1]
        second, third = wedge[following(corners)], wedge[following(following(corners))]
        before, after = (((uvs[second] - at).conj() * (uvs[third] - at)).imag for at in (uvs[wedge[corners]], uvs[new]))
        vanishes = (new == second) | (new == third)
        wrong = (new == wedge[corners]) | (~vanishes & (before * after <= 0))
        ends_a_seam = (wedge[edge] == wedge[following(twin)]) & (wedge[following(edge)] != wedge[twin])
        return ~ends_a_seam & (np.bincount(move, wrong, len(edge)) == 0)


def _plane_quadrics(normals: np.ndarray, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    planes = np.column_stack([normals, -dot(normals, points)])
    return np.einsum("p,pi,pj->pij", weights, planes, planes)
