"""A quick material for previews: the views' colours as they are, at the points asked for."""

import torch
import torch.nn.functional as F
from torch import Tensor

from orbitmesh_protocol.prop import ROUGHNESS

from ...render.cameras import sample
from ...render.colour import to_linear
from ...render.mesh import blend, gather, vertex_normals
from ..observations import Observations
from ..surface import Material
from ..visibility import splatted_depths, unhidden

_DEPTH_PX, _SAME_SURFACE = 64, 0.05
_HEAD_ON_POWER = 8


@torch.no_grad()
def rough_material(views: Observations, vertices: Tensor, faces: Tensor, corners: Tensor, weights: Tensor) -> Material:
    cameras = views.cameras
    points, normals = blend(gather(torch.cat([vertices, vertex_normals(vertices, faces)], 1), corners), weights).split(
        3, 1
    )
    uv, depth = cameras.project(points)
    seen = unhidden(splatted_depths(*cameras.project(vertices), _DEPTH_PX), uv, depth, _SAME_SURFACE)
    facing = (F.normalize(cameras.positions[:, None] - points, dim=2) * normals).sum(2)
    weight = (seen + 0.01) * ((facing + 1) / 2) ** (2 * _HEAD_ON_POWER) + 1e-12
    colour, alpha = (sample(views.rgba, uv) * weight[:, None]).sum(0).split([3, 1])
    one = torch.ones_like(alpha[0])
    return Material(to_linear((colour / alpha.clamp(min=1e-20)).clamp(0, 1).T), ROUGHNESS * one, 0 * one, one)
