"""A rough, quick stand-in for decimation, unwrapping and baking."""

import math

import torch
from torch import Tensor

from ..render.colour import to_srgb
from ..render.mesh import gather
from .bake import quantised
from .textures import encode_png

_CELLS = 64  # along the longest side
_MIN_CELLS = 4  # along any side
_MAX_TRIANGLES = 40_000


def cluster(vertices: Tensor, faces: Tensor, cells: int = _CELLS) -> tuple[Tensor, Tensor]:
    """Keeps one vertex for each cell of a grid, so the result lies on the surface but need not be closed."""
    low, high = vertices.aminmax(dim=0)
    step = ((high - low) / _MIN_CELLS).minimum((high - low).max() / (cells - 1))
    x, y, z = ((vertices - low) / step).round().long().T
    occupied, cell = ((x * cells + y) * cells + z).unique(return_inverse=True)
    kept = torch.zeros_like(occupied).scatter_reduce_(0, cell, torch.arange(len(cell), device=cell.device), "amax")
    merged = gather(cell, faces)
    a, b, c = merged.T
    merged = merged[(a != b) & (b != c) & (c != a)]
    if len(merged) > _MAX_TRIANGLES:
        return cluster(vertices, faces, cells * 2 // 3)
    # The two sides of a thin wall can merge into the same triangle, which Blender does not allow.
    a, b, c = merged.sort(1).values.T
    distinct, twin = ((a * len(kept) + b) * len(kept) + c).unique(return_inverse=True)
    single = torch.zeros_like(distinct).scatter_reduce_(0, twin, torch.arange(len(twin), device=twin.device), "amax")
    return gather(vertices, kept), gather(merged, single)


def paint(faces: Tensor, albedo: Tensor) -> tuple[Tensor, bytes]:
    """UVs and a PNG that give each triangle 2x2 texels, between which filtering blends its corners' colours."""
    colours = to_srgb(albedo.clamp(0, 1))
    a, b, c = gather(colours, faces).unbind(1)
    side = math.isqrt(len(faces) - 1) + 1
    tiles = colours.mean(0).repeat(side * side, 4, 1)
    tiles[: len(faces)] = torch.stack([a, b, c, b + c - a], 1)
    texture = tiles.view(side, side, 2, 2, 3).transpose(1, 2).reshape(2 * side, 2 * side, 3)
    tile = torch.arange(len(faces), device=faces.device)
    origins = 2 * torch.stack([tile % side, tile // side], 1)
    uvs = (origins[:, None] + albedo.new_tensor([[0.5, 0.5], [1.5, 0.5], [0.5, 1.5]])) / (2 * side)
    return uvs, encode_png(quantised(texture.flip(0)))
