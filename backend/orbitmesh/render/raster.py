"""Which face each pixel sees: by nvdiffrast where it is installed, otherwise in plain torch.

Gradients are added afterwards by `fragments`, so both rasterisers share them.
"""

from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from . import backends

_CANDIDATES_AT_ONCE = 1 << 23  # pixel-in-triangle tests, which bounds the memory
_EMPTY = torch.iinfo(torch.int64).max


@torch.no_grad()
def rasterize(clip: Tensor, faces: Tensor, size: int, cull: bool = True) -> Tensor:
    """The nearest face at each pixel centre, or -1: int64 [views, size, size], rows top-down.

    `clip` is [views, n, 4] in OpenGL's clip space, wholly in front of the camera. `cull` promises a closed,
    outward mesh, whose back faces may then be skipped.
    """
    # A GPU wants few large launches; a CPU wants its working set in cache. For each view of a call, nvdiffrast
    # takes room for the largest mesh that it has ever drawn, outside PyTorch's allocator.
    groups = clip.contiguous().split(8 if clip.is_cuda else 1)
    if library := backends.nvdiffrast(clip.device):
        context, triangles = _context(library, clip.device), faces.int().contiguous()
        rasters = (library.rasterize(context, group, triangles, (size, size), grad_db=False)[0] for group in groups)
        return torch.cat([raster[..., 3].flip(1).long() - 1 for raster in rasters])
    return torch.cat([_rasterize(group, faces.T.contiguous(), size, cull) for group in groups])


@cache
def _context(library: ModuleType, device: torch.device) -> Any:
    return library.RasterizeCudaContext(device=device)


def to_pixels(clip: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Column and row of clip-space points, with pixel centres at whole numbers."""
    scale = (size / 2) / clip[..., 3]
    return (size - 1) / 2 + clip[..., 0] * scale, (size - 1) / 2 - clip[..., 1] * scale


def _rasterize(clip: Tensor, corners: Tensor, size: int, cull: bool) -> Tensor:
    views, count = len(clip), corners.shape[1]
    first_vertex = torch.arange(views, device=clip.device)[:, None] * clip.shape[1]
    corners = (corners[:, None] + first_vertex).flatten(1)
    columns, rows = to_pixels(clip, size)
    x, y = (values.flatten().index_select(0, corners.flatten()).view(3, -1) for values in (columns, rows))
    left, top = x.amin(0).ceil_().clamp_(min=0), y.amin(0).ceil_().clamp_(min=0)
    width = (x.amax(0).floor_().clamp_(max=size - 1) - left + 1).clamp_(min=0)
    boxes = width * (y.amax(0).floor_().clamp_(max=size - 1) - top + 1).clamp_(min=0)
    area = (y[1] - y[0]) * (x[2] - x[0]) - (x[1] - x[0]) * (y[2] - y[0])
    kept = ((boxes > 0) & (area > 0 if cull else area != 0)).nonzero()[:, 0]

    depth = (clip[..., 2] / clip[..., 3] + 1).flatten()
    nearest = torch.full((views * size * size,), _EMPTY, device=clip.device)
    boxes = boxes.index_select(0, kept).long()
    total = int(boxes.sum())
    parts = total // _CANDIDATES_AT_ONCE + 1
    for part, tests in zip(kept.tensor_split(parts), boxes.tensor_split(parts), strict=True):
        slot = torch.repeat_interleave(tests, output_size=total if parts == 1 else None)
        face = part.index_select(0, slot)
        rank = torch.arange(len(slot), device=clip.device) - (tests.cumsum(0) - tests).index_select(0, slot)
        span, place = width.index_select(0, face), rank.float()
        down = ((place + 0.5) / span).floor_()
        column, row = left.index_select(0, face) + place - down * span, top.index_select(0, face) + down
        x0, x1, x2 = (values.index_select(0, face) - column for values in x)
        y0, y1, y2 = (values.index_select(0, face) - row for values in y)
        # Two faces get exactly opposite values on the edge that they share, so no pixel falls between them.
        weights = torch.stack([y1 * x2 - x1 * y2, y2 * x0 - x2 * y0, y0 * x1 - x0 * y1])
        weights /= weights.sum(0)
        z = sum(
            weight * depth.index_select(0, corner.index_select(0, face))
            for weight, corner in zip(weights, corners, strict=True)
        )
        view = face // count
        pixel = (row * size + column).long() + view * size * size
        # Positive floats order as their bits do, so one integer minimum picks both depth and face.
        key = torch.as_tensor(z).view(torch.int32).long() << 32 | (face - view * count)
        nearest.scatter_reduce_(0, pixel, key.where(weights.amin(0) >= 0, _EMPTY), "amin")
    return torch.where(nearest == _EMPTY, -1, nearest & 0xFFFFFFFF).view(views, size, size)
