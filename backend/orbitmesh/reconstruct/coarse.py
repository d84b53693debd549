"""The coarse stage: an Instant-NGP NeRF, fitted to random rays at reduced resolution.

Its density comes from a signed distance, the carved shape plus the field's correction, as in VolSDF. So it starts
close to the answer, needs only a few samples a ray, and ends as a level set that DMTet can take over.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..render.cameras import pixel_uv, resize
from ..render.colour import to_srgb
from .field import Field
from .frames import Frames
from .lighting import Light
from .volume import Volume, blur

_SAMPLES = 8  # a ray, at its first meeting with the shape
_REACH_CELLS = 1.5  # the farthest that the field moves the surface
_STIFFNESS = 0.02


@dataclass(frozen=True)
class CoarseSettings:
    steps: int
    rays: int
    size: int = 192


@torch.no_grad()
def _first_samples(shape: Volume, origins: Tensor, rays: Tensor) -> Tensor:
    """Depths [r, samples] about where rays enter the shape, or pass closest to it."""
    ends = (torch.stack([shape.corner, shape.corner + shape.extent])[:, None] - origins) / (rays + 1e-9)
    near, far = ends.amin(0).amax(1, keepdim=True), ends.amax(0).amin(1, keepdim=True)
    depths = torch.lerp(near, far, torch.linspace(0, 1, max(shape.values.shape) * 2 // 3, device=rays.device))
    distance = shape.at(origins[:, None] + rays[:, None] * depths[..., None], "nearest")
    first = distance.clamp(min=0).argmin(1, keepdim=True)
    return depths.gather(1, first) + torch.linspace(-4, 3, _SAMPLES, device=rays.device) * shape.cell


def fit_nerf(
    frames: Frames,
    shape: Volume,
    field: Field,
    light: Light,
    settings: CoarseSettings,
    generator: torch.Generator,
    step_done: Callable[[], bool],
) -> Volume:
    """Trains `field` and returns the corrected shape. `step_done` returns True to stop early."""
    device, size = shape.values.device, min(settings.size, frames.size)
    targets = resize(frames.rgba, size).permute(0, 2, 3, 1).reshape(-1, 4)
    all_rays = frames.cameras.rays(pixel_uv(size, device).view(-1, 2)).flatten(0, 1)
    useful = (resize(frames.outline, size) < 6 / size).flatten().nonzero()[:, 0]
    batches = useful[torch.randint(len(useful), (settings.steps, settings.rays), generator=generator).to(device)]
    slopes = torch.stack(torch.gradient(blur(shape.values)))
    optimiser = torch.optim.Adam(field.parameters(), lr=0.02, betas=(0.9, 0.99), eps=1e-12, fused=True)

    for batch in batches:
        origins, rays, target = frames.cameras.positions[batch // size**2], all_rays[batch], targets[batch]
        points = origins[:, None] + rays[:, None] * _first_samples(shape, origins, rays)[..., None]
        albedo, push = field(points.flatten(0, 1))
        distance = shape.at(points) - _REACH_CELLS * shape.cell * push.view(len(batch), -1)
        # The light that reaches a sample is set by the deepest point so far, which puts the weight on the zero level.
        through = (distance * (5 / shape.cell)).sigmoid().cummin(1).values
        weights = -torch.diff(through, dim=1, prepend=torch.ones_like(through[:, :1]))
        alpha = weights.sum(1, keepdim=True)
        share = (weights / (alpha + 1e-4))[..., None]
        albedo = albedo.view(len(batch), -1, 3)
        albedo = (share * (albedo + torch.cat([albedo[:, :1], albedo[:, :-1]], 1)) / 2).sum(1)
        normals = F.normalize(shape.lookup(slopes, (share.detach() * points).sum(1)).T, dim=1)
        colour = to_srgb(albedo * light(normals)) * target[:, 3:]
        loss = F.mse_loss(colour, target[:, :3]) + F.mse_loss(alpha, target[:, 3:]) + _STIFFNESS * push.square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step_done():
            break

    with torch.no_grad():
        near = (shape.values.abs() < 2.5 * shape.cell).flatten().nonzero()[:, 0]
        push = torch.cat([field(part)[1] for part in shape.points(near).split(1 << 15)])
        change = blur(torch.zeros_like(shape.values).flatten().index_copy(0, near, push).view_as(shape.values), 2)
    return shape.holding(shape.values - _REACH_CELLS * shape.cell * change).solid()
