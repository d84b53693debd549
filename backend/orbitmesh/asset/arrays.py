"""Vector and triangle arithmetic on the host, in numpy."""

import numpy as np

_SAMPLES = 8000


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)


def length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(vectors, vectors))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / length(vectors).clip(1e-30)[..., None]


def angle(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.arccos(dot(unit(a), unit(b)).clip(-1, 1))


def area_vectors(corners: np.ndarray) -> np.ndarray:
    """The normals of triangles [f, 3, 3], as long as their areas."""
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2


def sum_by(index: np.ndarray, rows: np.ndarray, count: int = 0) -> np.ndarray:
    """The sums [count, c] of the `rows` [..., c] that share a value of `index` [...]."""
    columns = rows.reshape(index.size, -1).T
    return np.stack([np.bincount(index.ravel(), column, count) for column in columns], 1)


def members(labels: np.ndarray, count: int = 0) -> list[np.ndarray]:
    """For each label from 0 up, the indices that have it."""
    return np.split(labels.argsort(kind="stable"), np.bincount(labels, minlength=count).cumsum()[:-1])


def distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first occurs, and which of those each row is."""
    table = np.ascontiguousarray(table + 0)  # -0.0 becomes 0.0
    _, first, number = np.unique(table.view(f"V{table[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    order = first.argsort()
    return first[order], order.argsort()[number]


def overlapping_boxes(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """All pairs [2, n] of boxes that overlap, by descending a bounding volume hierarchy against itself."""
    depth = max(len(low) - 1, 1).bit_length()
    order = np.arange(2**depth) % len(low)  # filled up with repeats, whose boxes are emptied below
    real = np.arange(2**depth) < len(low)
    centres = np.ascontiguousarray((low + high).T, np.float32)
    for level in range(depth - 1):  # each node is halved across its widest spread
        points = centres[:, order].reshape(len(centres), 2**level, -1)
        along = points[np.ptp(points, axis=2).argmax(0), np.arange(2**level)]
        halved = along.argpartition(along.shape[1] // 2, axis=1) + along.shape[1] * np.arange(2**level)[:, None]
        order, real = order[halved.ravel()], real[halved.ravel()]
    levels = [(np.where(real, low[order].T, np.inf), np.where(real, high[order].T, -np.inf))]
    for _ in range(depth - 1):
        lows, highs = levels[-1]
        levels.append((np.minimum(lows[:, ::2], lows[:, 1::2]), np.maximum(highs[:, ::2], highs[:, 1::2])))
    a = b = np.empty(0, np.int64)
    for lows, highs in reversed(levels):
        siblings = np.arange(0, lows.shape[1], 2)
        a = np.concatenate([2 * a, 2 * a, 2 * a + 1, 2 * a + 1, siblings])
        b = np.concatenate([2 * b, 2 * b + 1, 2 * b, 2 * b + 1, siblings + 1])
        for start, end in zip(lows, highs, strict=True):
            kept = np.flatnonzero((start.take(a) <= end.take(b)) & (start.take(b) <= end.take(a)))
            a, b = a.take(kept), b.take(kept)
    return order[np.stack([a, b])]


def sample_surface(vertices: np.ndarray, faces: np.ndarray, count: int = _SAMPLES) -> tuple[np.ndarray, np.ndarray]:
    """Points spread evenly over a mesh, the same each time, and the unit normals there."""
    vectors, rng = area_vectors(vertices[faces]), np.random.default_rng(0)
    running = length(vectors).cumsum(dtype=np.float64)
    face = running.searchsorted((np.arange(count) + rng.random(count)) / count * running[-1])
    return np.einsum("pk,pkc->pc", rng.dirichlet([1, 1, 1], count), vertices[faces[face]]), unit(vectors[face])
