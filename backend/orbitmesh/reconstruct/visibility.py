"""Depth maps of a mesh, and what they say about which views see a point."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..render.cameras import Cameras, sample
from ..render.fragments import Raster

FAR = 100.0


@torch.no_grad()
def depth_maps(cameras: Cameras, vertices: Tensor, faces: Tensor, size: int) -> Tensor:
    """[views, 1, size, size], with `FAR` where the mesh is not."""
    maps = []
    group = 8 if vertices.is_cuda else 1
    for first in range(0, len(cameras), group):
        raster = Raster(cameras[first : first + group], vertices, faces, size)
        pixels = raster.covered_pixels()
        maps.append(raster.image(pixels, raster.fragments(pixels).depth[:, None] - FAR) + FAR)
    return torch.cat(maps)


def widened(depths: Tensor, pixels: int) -> Tensor:
    """Depth maps continued past the outline, each empty pixel taking the nearest depth around it."""
    for _ in range(pixels):
        depths = torch.where(depths < FAR, depths, nearest_around(depths))
    return depths


def nearest_around(depths: Tensor) -> Tensor:
    """The least depth in each 3 by 3 window."""
    padded = F.pad(depths, (1, 1, 1, 1), value=FAR)
    rows = torch.minimum(torch.minimum(padded[..., :-2], padded[..., 2:]), padded[..., 1:-1])
    return torch.minimum(torch.minimum(rows[..., :-2, :], rows[..., 2:, :]), rows[..., 1:-1, :])


def unhidden(depths: Tensor, uv: Tensor, depth: Tensor, tolerance: float | Tensor) -> Tensor:
    """Whether no surface of `depths` stands in front of projected points: bool [views, p]."""
    return depth < sample(depths, uv, "nearest")[:, 0] + tolerance
