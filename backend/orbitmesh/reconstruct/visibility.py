"""Depth maps of a mesh, and what they say about which views see a point."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..render.cameras import Cameras, sample
from ..render.fragments import Raster
from .solvers import cell_index

FAR = 100.0
_SPLAT_GAP, _GRAZING = 0.03, 0.15


@torch.no_grad()
def depth_maps(cameras: Cameras, vertices: Tensor, faces: Tensor, size: int) -> Tensor:
    """[views, 1, size, size], with `FAR` where the mesh is not."""
    maps = []
    group = len(cameras) if vertices.is_cuda else 1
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


def surface_slope(cosine: Tensor) -> Tensor:
    """How fast depth changes across a surface that a view sees at this cosine; a depth test must allow for it."""
    return (1 - cosine**2).clamp(min=0).sqrt() / cosine.clamp(min=_GRAZING)


def cell_of(uv: Tensor, cells: int) -> Tensor:
    """Flat indices into one grid of `cells` a side for each view."""
    column, row = cell_index(uv, cells).unbind(-1)
    return (torch.arange(len(uv), device=uv.device)[:, None] * cells + row) * cells + column


def splatted_depths(uv: Tensor, depth: Tensor, size: int) -> Tensor:
    """Depth maps [views, 1, size, size] of points that lie closer together than a pixel. It needs no rasteriser."""
    depths = depth.new_full((len(uv), 1, size, size), FAR)
    depths.view(-1).scatter_reduce_(0, cell_of(uv, size).flatten(), depth.flatten(), "amin")
    closed = -nearest_around(-nearest_around(depths))  # mends pixels that fell between points
    return torch.where(depths > closed + _SPLAT_GAP, closed, depths)
