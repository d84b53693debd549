"""The normals and MikkTSpace tangents that Blender gives a welded, smooth-shaded mesh.

The normal map is baked in these frames and the exported files carry them, so every program reads the map alike.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Frames:
    """One row for each wedge: the corners that share a vertex, a UV and a handedness."""

    wedges: np.ndarray  # int [f, 3], the wedge of each corner
    positions: np.ndarray  # float32 [w, 3]
    uvs: np.ndarray  # float32 [w, 2]
    normals: np.ndarray  # float32 [w, 3]
    tangents: np.ndarray  # float32 [w, 4]: along u, then the sign that turns normal x tangent into the bitangent


def shading_frames(vertices: np.ndarray, faces: np.ndarray, uvs: np.ndarray) -> Frames:
    corners = vertices[faces].astype(np.float64)
    ahead, behind = np.roll(corners, -1, 1) - corners, np.roll(corners, 1, 1) - corners
    face_normals = _unit(np.cross(ahead[:, :1], behind[:, :1]))
    normals = _weighted_sum(face_normals, _angle(ahead, behind), faces, len(vertices))
    normals[~normals.any(1)] = 0, 0, 1

    (du1, dv1), (du2, dv2) = (uvs[:, 1:].astype(np.float64) - uvs[:, :1]).transpose(1, 2, 0)
    sign = np.where(du1 * dv2 < du2 * dv1, -1, 1)
    along_u = (sign * dv2)[:, None] * ahead[:, 0] - (sign * dv1)[:, None] * behind[:, 0]
    _, uv_number = np.unique(np.ascontiguousarray(uvs, np.float32).view(np.int64).ravel(), return_inverse=True)
    keys = (uv_number.reshape(-1, 3) * len(vertices) + faces) * 2 + (sign[:, None] > 0)
    _, first, wedges = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    wedges, vertex = wedges.reshape(-1, 3), faces.ravel()[first]

    up = normals[faces]
    angles = _angle(_flatten(ahead, up), _flatten(behind, up))
    tangents = _weighted_sum(_unit(_flatten(along_u[:, None], up)), angles, wedges, len(first))
    normals, undefined = normals[vertex], ~tangents.any(1)
    tangents[undefined] = _unit(np.cross(normals[undefined], np.eye(3)[np.abs(normals[undefined]).argmin(1)]))
    tangents = np.column_stack([tangents, sign[first // 3]])
    columns = vertices[vertex], uvs.reshape(-1, 2)[first], normals, tangents
    return Frames(wedges, *(column.astype(np.float32) for column in columns))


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
