"""Corner normals: split at sharp edges, and weighted by area so that a flat face stays flat beside a bevel."""

import numpy as np

from .arrays import angle, area_vectors, length, sum_by, unit
from .dense import Dense
from .topology import fans, following, twin_edges

_CREASE = np.radians(30)  # a sharper edge is a crease if the dense surface has one there, and not just a curve
_DENSE_CREASE = np.radians(25)
_ALWAYS_SHARP = np.radians(80)
_MAX_INSET = 0.3  # of the way from an edge to the opposite corner


def corner_normals(vertices: np.ndarray, faces: np.ndarray, polygon: np.ndarray, dense: Dense) -> np.ndarray:
    """Unit normals [f, 3, 3]. `polygon` numbers each triangle's polygon, within which no edge is sharp."""
    corners, twins = vertices[faces].astype(np.float64), twin_edges(faces)
    weighted = sum_by(polygon, area_vectors(corners))[polygon]
    bend = angle(*weighted[twins // 3])
    sharp = bend > _CREASE
    if sharp.any():
        sides, points = twins[:, sharp].ravel(), corners.reshape(-1, 3)
        middles = (points[sides] + points[following(sides)]) / 2
        inward = points[following(following(sides))] - middles
        beside = middles + inward * np.minimum(dense.spacing / length(inward).clip(1e-9), _MAX_INSET)[:, None]
        true_normals = dense.normals_at(beside, unit(weighted[sides // 3])).reshape(2, -1, 3)
        sharp[sharp] = (angle(*true_normals) > _DENSE_CREASE) | (bend[sharp] > _ALWAYS_SHARP)
    fan = fans(twins[:, ~sharp], len(faces))
    angles = angle(np.roll(corners, -1, 1) - corners, np.roll(corners, 1, 1) - corners)
    return unit(sum_by(fan, weighted[:, None] * angles[..., None]))[fan].astype(np.float32)
