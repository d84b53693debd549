"""A finished or previewed prop, as it is stored, sent and exported."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Prop:
    """A closed, smooth-shaded triangle mesh with +Z up and welded vertices."""

    vertices: np.ndarray  # float32 [n, 3]
    faces: np.ndarray  # int32 [f, 3], counter-clockwise from outside
    uvs: np.ndarray  # float32 [f, 3, 2], one per corner, origin at the bottom left
    albedo: bytes  # a PNG or JPEG file, sRGB
    normal_map: bytes | None = None  # a PNG file, tangent space, +Y up
