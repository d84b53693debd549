"""The visual hull: all that the silhouettes leave possible."""

import torch
from torch import Tensor

from orbitmesh_protocol.errors import OrbitmeshError

from ...render.cameras import sample
from ..observations import Observations
from ..volume import NO_OBJECT, Volume

_SEARCH_RADIUS, _SEARCH_CELLS = 0.85, 44
_SLICE = 1 << 14  # points at once on a CPU, to stay in cache


def _distance(views: Observations, points: Tensor, slack: float) -> Tensor:
    """How far points lie outside the silhouettes. One dissenting view is forgiven up to `slack`."""
    parts = []
    for part in points.split(_SLICE * 64 if points.is_cuda else _SLICE):
        uv, depth = views.cameras.project(part)
        outside = sample(views.outline, uv)[:, 0] * depth / views.cameras.focal
        worst, view = outside.max(0, keepdim=True)
        parts.append(torch.maximum(outside.scatter_(0, view, -1.0).amax(0), worst[0] - slack))
    return torch.cat(parts)


def visual_hull(views: Observations, voxels: int, slack: float) -> Volume:
    """The hull on a grid of about `voxels` nodes that just holds it."""
    reach = views.rgba.new_full((3,), _SEARCH_RADIUS)
    search = Volume.over(-reach, reach, 2 * _SEARCH_RADIUS / _SEARCH_CELLS)
    search = search.holding(_distance(views, search.points(), slack))
    low, high = search.bounds(level=search.cell)
    if (torch.cat([-low, high]) > _SEARCH_RADIUS - search.cell).sum() > 2:
        raise OrbitmeshError(NO_OBJECT)
    low, high = low - search.cell, high + search.cell
    grid = Volume.over(low, high, max(float((high - low).prod() / voxels) ** (1 / 3), views.pixel / 4))
    points = grid.points()
    values = search.at(points)
    near = (values.abs() < 1.2 * search.cell).nonzero()[:, 0]
    values[near] = _distance(views, points[near], slack)
    return grid.holding(values)
