"""Telling a hollow from a reflection, which neighbouring views also match at a depth inside the object.

A ray along an outline touches the object. Where it touches the hull only briefly, that point is on the real surface.
Whatever carves such points away has followed a reflection, and in that place only the outlines can be believed.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from ...render.cameras import pixel_uv, resize
from ..observations import Observations
from ..visibility import depth_maps
from ..volume import Volume, blur, dilated
from .fusion import Depths

_SIZE = 128
_DEPTHS, _DEPTH_RANGE = 96, 0.6
_TOUCH = 0.002  # how near a ray must come to its nearest, to count as touching
_BRIEF = 0.045  # the deviation of a ray's touching points along it
_STRETCH, _STRETCH_POINTS = 0.15, 41
_CARVED_AWAY, _BY_INCONSISTENCY = 0.016, 2.5  # how far inside the hull a contact point may really be
_SUSPECT_RADIUS, _SUSPECT_SHARE = 0.09, 0.02  # about a point, the share of contacts lost that marks a reflection
_LEAST_LOST = 0.006  # of all contacts. A metal ball loses 0.02, and true hollows under 0.001
_CELL = 0.025
_SHALLOW = 0.015  # a depth this near the hull carves too little to matter


def _contacts(views: Observations, hull: Volume) -> Float[Tensor, "p along 3"]:
    """The stretch of each ray about its brief contact with the hull. The object is somewhere on it."""
    size, cameras = min(_SIZE, views.size), views.cameras
    view, pixel = (resize(views.outline, size).flatten(1).abs() < 1 / size).nonzero().unbind(1)
    origins, rays = cameras.positions[view], cameras.rays(pixel_uv(size, view.device).view(-1, 2))[view, pixel]
    depths = origins.norm(dim=1, keepdim=True) + torch.linspace(
        -_DEPTH_RANGE, _DEPTH_RANGE, _DEPTHS, device=view.device
    )
    distances = hull.distance(origins[:, None] + rays[:, None] * depths[..., None])
    touching = (-distances / _TOUCH).softmax(1)
    middle = (touching * depths).sum(1, keepdim=True)
    brief = ((touching * (depths - middle).square()).sum(1) < _BRIEF**2) & (distances.amin(1) < 2 / size)
    along = middle + torch.linspace(-_STRETCH, _STRETCH, _STRETCH_POINTS, device=view.device)
    return (origins[:, None] + rays[:, None] * along[..., None])[brief]


class Reflections:
    """The places where colour has proved to be no guide to the shape."""

    def __init__(self, views: Observations, hull: Volume, inconsistency: float) -> None:
        self._views, self._hull, self._stretches = views, hull, _contacts(views, hull)
        self._contacts = self._stretches[:, _STRETCH_POINTS // 2]
        self._lost_beyond = hull.at(self._contacts) + _CARVED_AWAY + _BY_INCONSISTENCY * inconsistency
        self._places = Volume.over(hull.corner, hull.corner + hull.extent, _CELL)

    def at(self, points: Float[Tensor, "... 3"]) -> Float[Tensor, "..."]:
        return self._places.at(points)

    def find(self, shape: Volume) -> bool:
        """Adds the places where `shape` has lost its contact points, and says whether there are any now."""
        lost = shape.distance(self._stretches).amin(1) > self._lost_beyond.clamp(max=0.9 * shape.values.max())
        if not lost.float().mean() > _LEAST_LOST:
            return bool(self._places.values.any())
        counts = self._places.splat(self._contacts, torch.stack([lost, torch.ones_like(lost)]).float())
        lost_near, near = blur(counts, _SUSPECT_RADIUS / _CELL)
        suspect = (lost_near / (near + 0.2 * near.mean() + 1e-9) > _SUSPECT_SHARE).float()
        self._places = self._places.holding(self._places.values.maximum(dilated(suspect[None], 2)[0]))
        return True

    def without(self, found: Depths) -> Depths:
        """Less the depths that go into the hull at those places."""
        cameras = self._views.cameras
        skin = Depths(depth_maps(cameras, *self._hull.mesh(), found.depth.shape[-1]), found.confidence)
        suspect = self.at(skin.points(cameras)).view_as(found.depth) > 0.5
        return Depths(found.depth, found.confidence * ~(suspect & (found.depth > skin.depth + _SHALLOW)))

    def mended(self, shape: Volume) -> Volume:
        """The shape, with the hull's in place of its own at those places."""
        points, values = shape.points(), shape.values.flatten()
        return shape.holding(torch.lerp(values, values.minimum(self._hull.at(points)), self.at(points)))
