"""The MikkTSpace tangents that Blender gives a mesh.

The normal map is baked in this tangent space and the exported files carry it, so every program reads the map alike.
"""

from dataclasses import dataclass

import numpy as np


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
        face_normals = _unit(np.cross(ahead[:, :1], behind[:, :1]))
        normals = _weighted_sum(face_normals, _angle(ahead, behind), faces, len(vertices))[faces]
    up = _unit(normals.astype(np.float64))
    up[~up.any(-1)] = 0, 0, 1

    (du1, dv1), (du2, dv2) = (uvs[:, 1:].astype(np.float64) - uvs[:, :1]).transpose(1, 2, 0)
    sign = np.where(du1 * dv2 < du2 * dv1, -1, 1)
    along_u = (sign * dv2)[:, None] * ahead[:, 0] - (sign * dv1)[:, None] * behind[:, 0]
    sided_vertex = (2 * faces + (sign[:, None] > 0))[..., None]
    first, wedges = distinct_rows(np.concatenate([sided_vertex, uvs, up], -1, dtype=np.float32).reshape(-1, 6))
    wedges = wedges.reshape(-1, 3)

    angles = _angle(_flatten(ahead, up), _flatten(behind, up))
    tangents = _weighted_sum(_unit(_flatten(along_u[:, None], up)), angles, wedges, len(first))
    up, undefined = up.reshape(-1, 3)[first], ~tangents.any(1)
    tangents[undefined] = _unit(np.cross(up[undefined], np.eye(3)[np.abs(up[undefined]).argmin(1)]))
    tangents = np.column_stack([tangents, sign[first // 3]])
    columns = vertices[faces.ravel()[first]], uvs.reshape(-1, 2)[first], up, tangents
    return Wedges(wedges, *(column.astype(np.float32) for column in columns))


def distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first occurs, and which of those each row is."""
    table = np.ascontiguousarray(table + 0)  # -0.0 becomes 0.0
    _, first, number = np.unique(table.view(f"V{table[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    order = first.argsort()
    return first[order], order.argsort()[number]


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(_dot(vectors, vectors)).clip(1e-150)[..., None]


def _angle(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.arccos(_dot(_unit(a), _unit(b)).clip(-1, 1))


def _flatten(vectors: np.ndarray, normals: np.ndarray) -> np.ndarray:
    return vectors - _dot(vectors, normals)[..., None] * normals


def _weighted_sum(vectors: np.ndarray, weights: np.ndarray, index: np.ndarray, count: int) -> np.ndarray:
    """The direction of the weighted sum of the corners' vectors, for each value of `index` [f, 3]."""
    terms = (vectors * weights[..., None]).reshape(-1, 3)
    return _unit(np.stack([np.bincount(index.ravel(), column, count) for column in terms.T], 1))
