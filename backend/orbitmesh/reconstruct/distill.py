"""Masked score distillation: SV3D shapes and paints what the views did not see."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from orbitmesh_protocol.options import ELEVATION_DEG
from orbitmesh_protocol.orbit import FOV_DEG, Orbit, camera_to_world

from ..render.cameras import Cameras
from ..render.fragments import Raster
from ..render.mesh import dot, vertex_normals
from .field import Field
from .observations import Observations
from .shape.fine import Refinement
from .solvers import smoothstep
from .visibility import splatted_depths, unhidden

# Renders on white [21, 3, size, size], where to act [21, 1, size, size], their orbit and randomness -> a loss.
Distill = Callable[[Tensor, Tensor, Orbit, torch.Generator], Tensor]

_COLOUR_PULL = 0.05  # on the field, beside the views' squared error
_SHAPE_PULL = 2.0  # on the shape, beside the pull of the outlines
_DEPTH_PX, _SAME_SURFACE = 96, 0.03
_VIEWS_AT_ONCE = 3  # whose graphs are alive, which bounds the memory
_MOST_COLOURED = 1 << 14  # pixels of those views that train the field


def distillation_size(view_size: int) -> int:
    """SV3D takes multiples of 64 pixels and was trained at 576."""
    return min(max(round(view_size / 64), 1) * 64, 576)


def unseen(facing: Tensor) -> Tensor:
    """The paper's mask, from the best cosine among views. Ours counts only views with nothing in the way."""
    return 1 - smoothstep(facing, 0, 0.5)


def _random_orbit(cameras: Cameras, step: int, generator: torch.Generator) -> tuple[Orbit, Cameras]:
    """An orbit that leaves the input view, and swings below and above on alternate steps."""
    x, y, z = cameras.positions[-1].tolist()
    distance = math.hypot(x, y, z)
    depth, sway = torch.rand(2, generator=generator).tolist()
    azimuths = Orbit.named("static").azimuths_deg
    turn, start = np.radians(azimuths), math.degrees(math.asin(z / distance))
    peak = (35 + 35 * depth) * (1 if step % 2 else -1)
    rise = (peak - start) * (1 - np.cos(turn)) / 2 + (40 * sway - 20) * np.sin(turn)
    orbit = Orbit(np.clip(start + rise, *ELEVATION_DEG), azimuths)
    poses = camera_to_world(orbit.elevations_deg, np.add(azimuths, math.degrees(math.atan2(x, -y))))
    standard = Cameras.from_poses(poses, FOV_DEG, cameras.positions.device)
    return orbit, Cameras(standard.axes, F.normalize(standard.positions, dim=1) * distance, cameras.focal)


def _unseen_vertices(views: Observations, vertices: Tensor, faces: Tensor) -> Tensor:
    uv, depth = views.cameras.project(vertices)
    to_eye = F.normalize(views.cameras.positions[:, None] - vertices, dim=2)
    seen = unhidden(splatted_depths(uv, depth, _DEPTH_PX), uv, depth, _SAME_SURFACE)
    return unseen((dot(to_eye, vertex_normals(vertices, faces)[None]) * seen).amax(0))


@torch.no_grad()
def _draw(cameras: Cameras, size: int, vertices: Tensor, faces: Tensor, field: Field, mask: Tensor) -> Tensor:
    """The field's colours on white, and then the vertices' `mask`: [views, 4, size, size]."""
    raster = Raster(cameras, vertices, faces, size)
    pixels = raster.covered_pixels()
    points, masked = raster.fragments(pixels).interpolate(torch.cat([vertices, mask[:, None]], 1)).split(3, 1)
    image = raster.image(pixels, torch.cat([field(points)[0].clamp(0, 1) - 1, masked], 1))
    image[:, :3] += 1
    return image


@torch.enable_grad()
def _follow(cameras: Cameras, renders: Tensor, pull: Tensor, refinement: Refinement, field: Field) -> None:
    """Puts a gradient on these renders onto the field's colours, and through the outline onto the shape."""
    vertices = refinement.tets.vertices()
    raster = Raster(cameras, vertices, refinement.tets.faces, renders.shape[-1])
    pixels = (raster.covered & pull.any(1)).flatten().nonzero()[:, 0]
    stride = len(pixels) // _MOST_COLOURED + 1
    colours, _ = field(raster.fragments(pixels[::stride]).interpolate(vertices).detach())
    on_colours = stride * (raster.image(pixels[::stride], colours) * pull).sum()
    ink = -F.max_pool2d(1 - renders, 3, 1, 1)  # what covering a pixel beside the outline would do to it
    (_COLOUR_PULL * on_colours + _SHAPE_PULL * (raster.mask()[:, None] * ink * pull).sum()).backward()


def distil_step(refinement: Refinement, field: Field, distill: Distill, generator: torch.Generator) -> None:
    """Adds the gradient of one random orbit to the shape's and the field's. No graph is alive while SV3D runs."""
    views = refinement.fit.views
    orbit, cameras = _random_orbit(views.cameras, refinement.done, generator)
    vertices, faces = refinement.mesh()
    size, mask = distillation_size(views.size), _unseen_vertices(views, vertices, faces)
    groups = [slice(first, first + _VIEWS_AT_ONCE) for first in range(0, len(cameras), _VIEWS_AT_ONCE)]
    renders, mask = torch.cat([_draw(cameras[group], size, vertices, faces, field, mask) for group in groups]).split(
        3, 1
    )
    mask = F.max_pool2d(mask, 3, 1, 1)
    with torch.enable_grad():
        leaf = renders.contiguous().requires_grad_()
        (pull,) = torch.autograd.grad(distill(leaf, mask, orbit, generator), leaf)
    pull = (pull * mask).nan_to_num(0, 0, 0)
    pull = pull / (pull.abs().sum() + 1e-20)  # the model's gradient has no natural scale, so it is given one
    for group in groups:
        _follow(cameras[group], renders[group].detach(), pull[group], refinement, field)
