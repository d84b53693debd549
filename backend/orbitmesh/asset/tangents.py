"""The MikkTSpace tangents that Blender gives a mesh.

The normal map is baked in this tangent space and the exported files carry it, so every program reads the map alike.
"""

from dataclasses import dataclass

import numpy as np

from .arrays import angle, distinct_rows, dot, sum_by, unit


@dataclass(frozen=True, eq=False)
class Wedges:
    """One row for each wedge: the corners that share a vertex, a UV, a normal and a handedness."""

    of_corner: np.ndarray  # int [f, 3], the wedge of each corner
    positions: np.ndarray  # float32 [w, 3]
    uvs: np.ndarray  # float32 [w, 2]
    normals: np.ndarray  # float32 [w, 3]
    tangents: np.ndarray  # float32 [w, 4]: along u, then the sign that turns normal x tangent into the bitangent


def tangent_space(vertices: np.ndarray, faces: np.ndarray, uvs: np.ndarray, normals: np.ndarray | None) -> Wedges:
    """The arguments are a prop's fields."""
    corners = vertices[faces].astype(np.float64)
    ahead, behind = np.roll(corners, -1, 1) - corners, np.roll(corners, 1, 1) - corners
    if normals is None:
        face_normals = unit(np.cross(ahead[:, :1], behind[:, :1]))
        normals = _weighted_sum(face_normals, angle(ahead, behind), faces, len(vertices))[faces]
    up = unit(normals.astype(np.float64))
    up[~up.any(-1)] = 0, 0, 1

    (du1, dv1), (du2, dv2) = (uvs[:, 1:].astype(np.float64) - uvs[:, :1]).transpose(1, 2, 0)
    sign = np.where(du1 * dv2 < du2 * dv1, -1, 1)
    along_u = (sign * dv2)[:, None] * ahead[:, 0] - (sign * dv1)[:, None] * behind[:, 0]
    sided_vertex = (2 * faces + (sign[:, None] > 0))[..., None]
    first, wedges = distinct_rows(np.concatenate([sided_vertex, uvs, up], -1, dtype=np.float32).reshape(-1, 6))
    wedges = wedges.reshape(-1, 3)

    angles = angle(_flatten(ahead, up), _flatten(behind, up))
    tangents = _weighted_sum(unit(_flatten(along_u[:, None], up)), angles, wedges, len(first))
    up, undefined = up.reshape(-1, 3)[first], ~tangents.any(1)
    tangents[undefined] = unit(np.cross(up[undefined], np.eye(3)[np.abs(up[undefined]).argmin(1)]))
    tangents = np.column_stack([tangents, sign[first // 3]])
    columns = vertices[faces.ravel()[first]], uvs.reshape(-1, 2)[first], up, tangents
    return Wedges(wedges, *(column.astype(np.float32) for column in columns))


def _flatten(vectors: np.ndarray, normals: np.ndarray) -> np.ndarray:
    return vectors - dot(vectors, normals)[..., None] * normals


def _weighted_sum(vectors: np.ndarray, weights: np.ndarray, index: np.ndarray, count: int) -> np.ndarray:
    """The direction of the weighted sum of the corners' vectors, for each value of `index` [f, 3]."""
    return unit(sum_by(index, vectors * weights[..., None], count))
