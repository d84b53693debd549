"""TSDF fusion: carving a shape by depth maps."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from ...render.cameras import Cameras, pixel_uv, sample
from ..observations import Observations
from ..volume import Volume, blur

_DEPTH_ERROR = 3.0  # per unit of sideways error, between views 17 degrees apart
_TRUNCATION_CELLS = 3
_INERTIA, _INERTIA_BY_ERROR = 0.15, 16.0  # the weight of the shape so far, beside 1 for a sure depth


@dataclass(frozen=True, eq=False)
class Depths:
    depth: Float[Tensor, "views 1 size size"]
    confidence: Float[Tensor, "views 1 size size"]  # 0 to 1

    def points(self, cameras: Cameras, nearer: float = 0) -> Float[Tensor, "views pixels 3"]:
        uv = pixel_uv(self.depth.shape[-1], self.depth.device).view(-1, 2)
        return cameras.unproject(uv, self.depth.flatten(1) - nearer)


@torch.no_grad()
def fuse(views: Observations, hull: Volume, shape: Volume, found: Depths, inconsistency: float) -> Volume:
    """The hull, carved where the depths see through it. Where they say nothing, `shape` stands.

    Inconsistent views give uncertain depths. These carve only by what exceeds their error, and are averaged as
    widely, so that real hollows stay and pits do not form.
    """
    error = _DEPTH_ERROR * inconsistency
    reach = _TRUNCATION_CELLS * hull.cell + error
    index = (hull.values < reach).flatten().nonzero()[:, 0]
    maps, sums = torch.cat([found.depth, found.confidence], 1), []
    for part in hull.points(index).split(1 << (20 if index.is_cuda else 14)):
        uv, depth = views.cameras.project(part)
        seen, confidence = sample(maps, uv, "nearest").unbind(1)
        gap = seen - depth - error
        weight = confidence * (2 + 2 * gap / reach).clamp(0, 1)  # nothing is known far behind a surface
        sums.append(torch.stack([(weight * gap.clamp(-reach, reach)).sum(0), weight.sum(0)]))
    evidence = hull.values.new_zeros(2, hull.values.numel()).index_copy(1, index, torch.cat(sums, 1))
    total, weight = evidence.view(2, *hull.values.shape)
    before = shape.values.clamp(-reach, reach)
    change, weight = blur(torch.stack([total - weight * before, weight]), 0.72 + error / hull.cell)
    carved = before + change / (weight + _INERTIA + _INERTIA_BY_ERROR * error)
    return hull.holding(torch.maximum(carved, hull.values)).solid()
