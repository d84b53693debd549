"""Where a prop's origin goes, and how large it is."""

import numpy as np


def placement(vertices: np.ndarray, origin: str, height: float | None) -> np.ndarray:
    """The move and uniform scale, [4, 4], that give `vertices` [n, 3] the origin and the height asked for."""
    coordinates = np.ascontiguousarray(vertices.T, np.float64)  # many times quicker to reduce
    low, high = coordinates.min(1), coordinates.max(1)
    middle = (low + high) / 2
    pivot = {"bottom": np.append(middle[:2], low[2]), "center": middle, "orbit": np.zeros(3)}[origin]
    scale = 1.0 if height is None else height / max(high[2] - low[2], 1e-9)
    matrix = np.diag([scale, scale, scale, 1.0])
    matrix[:3, 3] = -scale * pivot
    return matrix


def transformed(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`points` [n, 3] under an affine `matrix` [4, 4], in their own precision."""
    return (points @ matrix[:3, :3].T + matrix[:3, 3]).astype(points.dtype)
