"""What each view shows at each vertex, and the colour that they agree on once highlights are left out."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ...render.cameras import resize, sample
from ...render.colour import to_linear
from ..geometry import Geometry
from ..solvers import smoothstep
from ..visibility import nearest_around, surface_slope, widened
from .rectify import Rectified

DARK = 0.01  # added to linear colours before their logarithms
_STEP = (0.025, 0.05)  # a jump in depth that is an occluding edge, beside which a pixel may show either side
_SAME_SURFACE, _DEPTH_ERROR_PX = 0.004, 1.5
_ON_OBJECT_PX, _CLEAR_PX = (-3, -1), (0, 5)  # within a view's outline
_UNCLEAR_TRUST = 0.03
_COVERED, _WELL_SEEN = (0.06, 0.2), (0.04, 0.4)  # of the best view's cosine, and of its trust
_SHEEN = 0.02  # linear white above the agreed colour, at which a view counts half
_OUTLIER = 0.6  # likewise in log colour, either way
_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Samples:
    uv: Float[Tensor, "views n 2"]
    to_eye: Float[Tensor, "3 views n"]  # unit
    facing: Float[Tensor, "views n"]  # the cosine, or 0 where the vertex is hidden or off the view's object
    clear: Float[Tensor, "views n"]  # 1, falling to 0 beside an outline or an occluding edge
    colours: Float[Tensor, "3 views n"]  # linear

    @classmethod
    def of(cls, views: Rectified, mesh: Geometry, depths: Tensor) -> "Samples":
        cameras, size = views.cameras, depths.shape[-1]
        uv, depth = cameras.project(mesh.points.T)
        to_eye = F.normalize(cameras.positions.T[..., None] - mesh.points[:, None], dim=0)
        facing = (to_eye * mesh.normals[:, None]).sum(0).clamp(min=0)
        depths = widened(depths, 2)
        jump = torch.maximum(depths - nearest_around(depths), -nearest_around(-depths).clamp(min=-9) - depths)
        front, step = sample(torch.cat([depths, jump], 1), uv, "nearest").unbind(1)
        unhidden = depth < front + _SAME_SURFACE + (1 + surface_slope(facing)) * (_DEPTH_ERROR_PX / size)
        maps = sample(torch.cat([resize(views.colours, size), views.inside], 1), uv)
        colours, inside = maps[:, :3].transpose(0, 1), maps[:, 3]
        clear = (1 - smoothstep(step, *_STEP)) * smoothstep(inside, *_CLEAR_PX)
        return cls(uv, to_eye, facing * unhidden * smoothstep(inside, *_ON_OBJECT_PX), clear, to_linear(colours))

    @cached_property
    def trust(self) -> Float[Tensor, "views n"]:
        return self.facing.square() * (_UNCLEAR_TRUST + self.clear)

    @cached_property
    def coverage(self) -> Float[Tensor, " n"]:
        """1 where some view shows the vertex well enough to paint it, and 0 where none does."""
        return smoothstep((self.facing * (0.6 + 0.4 * self.clear)).amax(0), *_COVERED)

    @cached_property
    def well_seen(self) -> Float[Tensor, " n"]:
        return smoothstep(self.trust.amax(0), *_WELL_SEEN)

    @cached_property
    def known(self) -> Float[Tensor, " n"]:
        """How far a vertex's colour may stand for its surroundings'."""
        return self.coverage * (0.1 + 0.9 * self.well_seen)

    @cached_property
    def log_colours(self) -> Float[Tensor, "3 views n"]:
        return (self.colours + DARK).log()

    def mean(self, weight: Float[Tensor, "views n"]) -> Float[Tensor, "3 n"]:
        """The geometric mean of the views' colours."""
        return ((self.log_colours * weight).sum(1) / weight.sum(0).clamp(min=1e-12)).exp() - DARK

    def diffuse(self, weight: Float[Tensor, "views n"]) -> Float[Tensor, "3 n"]:
        """The mean of the views that add no white to it, since a highlight only ever adds."""
        agreed = self.mean(weight)
        for _ in range(_ROUNDS):
            sheen = (self.colours - agreed[:, None]).amin(0).clamp(min=0) / (_SHEEN + 0.1 * agreed.amin(0))
            apart = (self.log_colours - (agreed[:, None] + DARK).log()).abs().amax(0) / _OUTLIER
            agreed = self.mean(weight / ((1 + sheen.square()) * (1 + apart.square())))
        return agreed.clamp(min=0)
