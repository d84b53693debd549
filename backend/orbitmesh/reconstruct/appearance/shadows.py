"""Which directions each vertex is open to, from shadow maps."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ...render.cameras import sample
from ..geometry import Geometry
from ..visibility import splatted_depths

_MOST_MAP_PX = 128
_MAP_FINENESS = 0.6  # pixels a side, for the root of the number of vertices: the map is drawn from them alone
_LIFT, _BIAS = 1.2, 1.0  # in a map's pixels: along the normal, and towards the light
_DIRECTIONS_AT_ONCE = 32


def sphere_points(count: int, device: torch.device) -> Float[Tensor, "count 3"]:
    """Evenly spread unit vectors, on a Fibonacci spiral."""
    index = torch.arange(count, device=device) + 0.5
    z, turn = 1 - 2 * index / count, index * math.pi * (3 - math.sqrt(5))
    return torch.stack([(1 - z * z).sqrt() * turn.cos(), (1 - z * z).sqrt() * turn.sin(), z], 1)


def unshadowed(mesh: Geometry, directions: Float[Tensor, "d 3"]) -> Float[Tensor, "d n"]:
    """1 where nothing stands between a vertex and a distant lamp, and otherwise 0."""
    points = mesh.points - mesh.points.mean(1, keepdim=True)
    points = points / (1.05 * points.norm(dim=0).max())
    size = min(round(_MAP_FINENESS * points.shape[1] ** 0.5), _MOST_MAP_PX)
    pixel, results = 2 / size, []
    lifted = points + _LIFT * pixel * mesh.normals
    for part in directions.split(len(directions) if directions.is_cuda else _DIRECTIONS_AT_ONCE):
        right = F.normalize(torch.linalg.cross(part, part.roll(1, 1).abs() + 0.1), dim=1)
        axes = torch.stack([right, torch.linalg.cross(part, right), -part], 1)
        casting, asking = (axes @ points).mT, (axes @ lifted).mT
        nearest = sample(splatted_depths(casting[..., :2], casting[..., 2], size), asking[..., :2], "nearest")[:, 0]
        results.append(asking[..., 2] < nearest + _BIAS * pixel)
    return torch.cat(results).float()
