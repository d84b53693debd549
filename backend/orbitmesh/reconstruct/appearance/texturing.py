"""The material of a dense mesh, at any point of it: smooth values on its vertices, and fine detail in pictures."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int, UInt8
from torch import Tensor

from ...render.colour import to_linear
from ...render.mesh import blend, gather
from ..surface import Material

SURFACE_COLUMNS = (3, 3, 3, 3, 1, 1, 1, 1, 1)
_BLENDED_VIEWS = 3


@dataclass(frozen=True, eq=False)
class Texturing:
    """Plain tensors, so that it can be stored. `surface`'s columns are named in `__call__`."""

    surface: Float[Tensor, "n 17"]
    view_weights: Float[Tensor, "n views"]
    projections: Float[Tensor, "views 3 4"]  # to a picture's column and row, each times the depth, and the depth
    sides: Int[Tensor, " views"]  # of the pictures, which are square
    pixels: UInt8[Tensor, "pixels 3"]  # the pictures one after another: lit colours in sRGB, levelled to each other
    grain: Float[Tensor, "3 side side"]  # the logarithm of a pattern for unseen surface
    grain_scale: Float[Tensor, ""]  # from the world to the grain's uv

    @cached_property
    def _starts(self) -> Tensor:
        return self.sides.square().cumsum(0) - self.sides.square()

    def _lit(self, points: Float[Tensor, "p 3"], view: Int[Tensor, " p"]) -> Float[Tensor, "p 3"]:
        matrix, side = gather(self.projections, view), gather(self.sides, view)
        x, y, depth = blend(matrix[..., :3].mT, points).add_(matrix[..., 3]).unbind(1)
        x, y = ((value / depth).nan_to_num_().clamp_(min=0).minimum(side - 1.001) for value in (x, y))
        first = gather(self._starts, view) + y.long() * side + x.long()
        top, bottom = (
            torch.lerp(gather(self.pixels, row).float(), gather(self.pixels, row + 1).float(), x.frac()[:, None])
            for row in (first, first + side)
        )
        return torch.lerp(top, bottom, y.frac()[:, None]) / 255

    def _pattern(self, points: Tensor, normals: Tensor) -> Float[Tensor, "p 3"]:
        """The grain, mirrored into tiles and thrown along the axis nearest each normal."""
        (x, y, z), axis = (points * self.grain_scale).unbind(1), normals.abs().argmax(1)
        uv = torch.stack([torch.where(axis == 0, y, x), torch.where(axis == 2, y, z)], 1)
        return F.grid_sample(self.grain[None], uv[None, None], padding_mode="reflection", align_corners=False)[
            0, :, 0
        ].T

    @torch.no_grad()
    def __call__(self, corners: Int[Tensor, "p 3"], weights: Float[Tensor, "p 3"]) -> Material:
        def interpolated(table: Tensor) -> Tensor:
            return F.embedding_bag(corners, table, per_sample_weights=weights.contiguous(), mode="sum")

        columns = interpolated(self.surface).split(SURFACE_COLUMNS, 1)
        points, normals, shading, fill, grain, coverage, roughness, metalness, occlusion = columns
        # Each view's weight is taken from the first that is left out, so that a view fades before it is dropped.
        strongest, views = F.pad(interpolated(self.view_weights), (0, 1), value=-1e-9).topk(_BLENDED_VIEWS + 1)
        shares = F.normalize(
            strongest[:, :-1] - strongest[:, -1:] + 1e-6 * strongest[:, :-1] + 1e-20, p=1, dim=1, eps=1e-30
        )
        lit = sum(self._lit(points, views[:, rank]) * shares[:, rank, None] for rank in range(_BLENDED_VIEWS))
        unseen = fill * (grain * self._pattern(points, normals)).exp()
        albedo = torch.lerp(unseen, to_linear(lit) / shading, coverage)
        albedo = albedo / albedo.amax(1, keepdim=True).clamp(min=1)  # too bright a colour keeps its hue
        return Material(albedo.clamp(min=0), *(value[:, 0].clamp(0, 1) for value in (roughness, metalness, occlusion)))
