"""Finds where an artist's mesh lies on the dense surface, or says why it does not."""

import numpy as np

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import ORIGINS, MeshOptions
from orbitmesh_protocol.placement import placement, transformed
from orbitmesh_protocol.prop import OwnMesh

from .arrays import area_vectors, dot, length, sample_surface
from .dense import Dense
from .distance import TriangleSearch
from .topology import components, twin_edges

_PROBES = 500
_REACH = 0.03  # of the surface's longest side
_ON_SURFACE = 0.8  # this share of the mesh must be within reach; the rest may be something that the artist added
_PREFERENCE = 0.002  # another placement must fit better than the options' own by this mean distance
_MIN_UV_AREA, _MAX_UV_AREA = 1e-4, 8  # in textures
_MAX_PARTS = 2000
_MAX_UV_SPAN = 2  # of one triangle, in textures


def locate(mesh: OwnMesh, dense: Dense, options: MeshOptions) -> np.ndarray:
    """The placement [4, 4] of the prop that the mesh was modelled over. Any origin and height are recognised."""
    _check(mesh)
    surface = transformed(dense.points.astype(np.float64), np.linalg.inv(dense.from_cameras))
    asked = dense.turn if options.straightens else np.eye(4), options.origin, options.height
    own_height = float(np.ptp(mesh.vertices[:, 2]))
    heights = dict.fromkeys([options.height, None, own_height or None])
    others = [(turn, origin, height) for turn in (dense.turn, np.eye(4)) for origin in ORIGINS for height in heights]
    candidates = [
        placement(transformed(surface, turn), origin, height) @ turn for turn, origin, height in (asked, *others)
    ]

    probes, normals = sample_surface(mesh.vertices.astype(np.float64), mesh.faces, _PROBES)
    search = TriangleSearch(dense.points, dense.triangles)
    into_dense = [dense.from_cameras @ np.linalg.inv(candidate) for candidate in candidates]
    fits = [search.nearest(transformed(probes, matrix), 2 * _REACH) for matrix in into_dense]
    errors = np.array([distances.mean() for distances, _ in fits])
    errors[0] -= _PREFERENCE
    best = errors.argmin()
    distances, nearest = fits[best]
    near = distances < _REACH
    if near.mean() < _ON_SURFACE:
        wanted = _size(transformed(surface, candidates[0]))
        raise OrbitmeshError(
            f"The mesh does not lie on the master's surface: only {near.mean():.0%} of it is near. It measures "
            f"{_size(mesh.vertices)} and the prop {wanted}. Model it over a prop from this master, do not move, turn "
            "or scale it, and give the --height that the prop had."
        )
    outward = area_vectors(dense.points[dense.triangles[nearest[near]]])
    if (dot(normals[near] @ into_dense[best][:3, :3].T, outward) < 0).mean() > _ON_SURFACE:
        raise OrbitmeshError("The mesh is inside out. Recalculate its normals so that they face outward.")
    return candidates[best]


def _check(mesh: OwnMesh) -> None:
    if not length(area_vectors(mesh.vertices[mesh.faces].astype(np.float64))).any():
        raise OrbitmeshError("The mesh has no area to bake onto.")
    if mesh.uvs is None:
        if (parts := components(twin_edges(mesh.faces) // 3, len(mesh.faces)).max() + 1) > _MAX_PARTS:
            raise OrbitmeshError(
                f"The mesh is in {parts:,} loose parts, and at most {_MAX_PARTS:,} can be unwrapped. "
                "Merge its vertices by distance and recalculate its normals, or give it UVs."
            )
    else:
        spans = np.diff(mesh.uvs.astype(np.float64), axis=1)
        area = abs(np.linalg.det(spans)).sum() / 2
        if area < _MIN_UV_AREA:
            raise OrbitmeshError("The mesh's UVs cover no area. Unwrap it, or remove its UV map to have it unwrapped.")
        if area > _MAX_UV_AREA or abs(spans).max() > _MAX_UV_SPAN:
            raise OrbitmeshError(
                "The mesh's UVs repeat the texture many times, so nothing can be baked into it. "
                "Pack them into the unit square, or remove its UV map to have it unwrapped."
            )


def _size(points: np.ndarray) -> str:
    return " x ".join(f"{side:.3g}" for side in np.ptp(points, axis=0)) + " m"
