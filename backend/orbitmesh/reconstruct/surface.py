"""What reconstruction hands to the asset stage."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Surface:
    """A dense, closed, manifold mesh in the cameras' frame, and its colour. All tensors share one device."""

    vertices: Tensor  # float32 [n, 3]
    faces: Tensor  # int64 [f, 3], counter-clockwise from outside
    albedo: Callable[[Tensor, Tensor], Tensor]  # points on the mesh [p, 3], unit normals [p, 3] -> linear RGB [p, 3]
