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
from ..render.colour import to_srgb
from ..render.fragments import Raster
from ..render.mesh import vertex_normals
from .fine import Refinement
from .projection import Albedo, smoothstep

# Renders on white [21, 3, size, size], where to act [21, 1, size, size], their orbit and randomness -> a loss.
Distill = Callable[[Tensor, Tensor, Orbit, torch.Generator], Tensor]

_SHAPE_PULL = 0.1  # of each masked pixel, beside the colour loss's 1 for a wholly wrong one
_COLOUR_RATE = 0.05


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


def distil(
    refinement: Refinement, albedo: Albedo, distill: Distill, generator: torch.Generator, step_done: Callable[[], bool]
) -> None:
    """Trains the shape and `albedo.fill`, while the views go on holding the side that they saw."""
    frames, steps = albedo.projection.frames, refinement.settings.distill_steps
    optimiser = torch.optim.Adam([albedo.fill.requires_grad_()], lr=_COLOUR_RATE, betas=(0.7, 0.99))
    for step in range(steps):
        orbit, cameras = _random_orbit(frames.cameras, step, generator)
        vertices, faces = refinement.tets.vertices(), refinement.tets.faces
        raster = Raster(cameras, vertices, faces, distillation_size(frames.size))
        pixels = raster.covered_pixels()
        points, normals = (
            raster.fragments(pixels).interpolate(torch.cat([vertices, vertex_normals(vertices, faces)], 1)).split(3, 1)
        )
        normals = F.normalize(normals, dim=1)
        fixed = points.detach(), normals.detach()
        seen, facing = albedo.split(*fixed)
        colour = to_srgb(albedo.blend(*fixed, seen, facing) * albedo.light(normals))
        renders = 1 + raster.image(pixels, colour - 1) * raster.mask()[:, None]
        mask = F.max_pool2d(raster.image(pixels, unseen(facing)), 3, 1, 1)

        leaf = renders.detach().requires_grad_()
        (pull,) = torch.autograd.grad(distill(leaf, mask, orbit, generator), leaf)
        pull = (pull * mask).nan_to_num(0, 0, 0)
        # The model's gradient has no natural scale, so it is given one.
        renders.backward(pull * (_SHAPE_PULL * mask.sum() / (pull.abs().sum() + 1e-20) / max(len(pixels), 1)))
        optimiser.param_groups[0]["lr"] = _COLOUR_RATE * (1.1 - step / steps)
        optimiser.step()
        optimiser.zero_grad()
        albedo.fill.detach().clamp_(0, 1)
        refinement.step()
        if step_done():
            break
    albedo.fill = albedo.fill.detach()
