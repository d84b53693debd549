"""What reconstruction hands to the asset stage."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class Material(NamedTuple):
    """What the surface is made of at each of p points. All values are linear, from 0 to 1."""

    albedo: Tensor  # [p, 3]
    roughness: Tensor  # [p]
    metalness: Tensor  # [p]
    occlusion: Tensor  # [p], 1 in the open


@dataclass(frozen=True, eq=False)
class Surface:
    """A dense, closed, manifold mesh in the cameras' frame, and its material. All tensors share one device."""

    vertices: Tensor  # float32 [n, 3]
    faces: Tensor  # int64 [f, 3], counter-clockwise from outside
    # Takes the corners of the triangle that each point lies on, as indices into `vertices` [p, 3], and the points'
    # barycentric weights [p, 3]. A vertex is asked for as its own index three times.
    material: Callable[[Tensor, Tensor], Material]
