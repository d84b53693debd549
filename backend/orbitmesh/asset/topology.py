"""Which triangles meet where. Half-edge 3f + k runs from corner k of triangle f to the next corner."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def following(corners: np.ndarray) -> np.ndarray:
    """The next corner of the same triangle, which is also where the half-edge of that number ends."""
    return corners + np.where(corners % 3 == 2, -2, 1)


def twin_edges(faces: np.ndarray) -> np.ndarray:
    """The two half-edges [2, e] of every edge that joins exactly two triangles which agree on which side is out."""
    start, end = faces.ravel().astype(np.int64), np.roll(faces, -1, 1).ravel().astype(np.int64)
    keys = np.minimum(start, end) * (start.max() + 1) + np.maximum(start, end)
    order = keys.argsort(kind="stable")
    same = np.pad(np.diff(keys[order]) == 0, 1)
    pair = np.flatnonzero(same[1:-1] & ~same[:-2] & ~same[2:])
    twins = np.stack([order[pair], order[pair + 1]])
    return twins[:, start[twins[0]] == end[twins[1]]]


def components(links: np.ndarray, count: int) -> np.ndarray:
    """The connected component of each of `count` things, given the pairs [2, n] that are joined."""
    graph = coo_array((np.ones(links.shape[1]), tuple(links)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def fans(joined: np.ndarray, face_count: int) -> np.ndarray:
    """Numbers the corners [f, 3] alike where they meet across the `joined` pairs of half-edges [2, e]."""
    first, second = joined
    return components(np.hstack([[first, following(second)], [following(first), second]]), 3 * face_count).reshape(
        -1, 3
    )
