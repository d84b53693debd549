"""Convex collision hulls, by V-HACD."""

import numpy as np
from scipy.spatial import ConvexHull, QhullError
from vhacdx import compute_vhacd

from orbitmesh_protocol.prop import Hull

from .arrays import area_vectors, dot

_MAX_VERTICES = 32  # of a hull; physics engines take up to 64 or 255
_VOXELS = 100_000
_SPLITS = 7  # the depth of the tree of pieces, which are then merged


def convex_hulls(vertices: np.ndarray, faces: np.ndarray, count: int) -> tuple[Hull, ...]:
    """At most `count` hulls that together stand for the mesh."""
    counted_faces = np.column_stack([np.full(len(faces), 3), faces]).ravel()
    pieces = compute_vhacd(
        vertices,
        counted_faces,
        maxConvexHulls=count,
        resolution=_VOXELS,
        maxRecursionDepth=_SPLITS,
        maxNumVerticesPerCH=_MAX_VERTICES,
        asyncACD=False,  # its threads finish in any order, and the result would vary
    )
    # It puts each hull's vertices back on the mesh, which can leave a hull dented, or flat.
    hulls = (_hull_of(points.clip(vertices.min(0), vertices.max(0))) for points, _ in pieces)
    return tuple(hull for hull in hulls if hull is not None)


def _hull_of(points: np.ndarray) -> Hull | None:
    points = points.astype(np.float32)
    try:
        hull = ConvexHull(points)
    except QhullError:
        return None
    inward = dot(area_vectors(points[hull.simplices]), hull.equations[:, :3]) < 0
    used, faces = np.unique(np.where(inward[:, None], hull.simplices[:, ::-1], hull.simplices), return_inverse=True)
    return Hull(points[used], faces.reshape(-1, 3).astype(np.int32))
