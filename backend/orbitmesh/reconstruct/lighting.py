"""One white light, fixed in the world, as 24 spherical Gaussians (SV3D, section 4.1)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..render.mesh import gather

LOBES, SHARPNESS = 24, 12.0
COSINE_SHARPNESS, COSINE_AMPLITUDE = 2.133, 1.17  # the Gaussian that best stands in for a clamped cosine
_DARKEST = 0.2  # of the brightest shading; dividing by less would only bring out noise
_WHITEST = 0.95  # linear albedo
_SAMPLES, _CANDIDATES, _PARTNERS, _STEPS = 6000, 96, 4, 120


def sphere_points(count: int, device: torch.device) -> Tensor:
    """Evenly spread unit vectors, on a Fibonacci spiral."""
    index = torch.arange(count, device=device) + 0.5
    z, turn = 1 - 2 * index / count, index * math.pi * (3 - math.sqrt(5))
    return torch.stack([(1 - z * z).sqrt() * turn.cos(), (1 - z * z).sqrt() * turn.sin(), z], 1)


def lobe_shading(normals: Tensor, directions: Tensor) -> Tensor:
    """Lambertian shading [p, lobes] under each lobe of amplitude 1: the integral of a product of two Gaussians."""
    length = (SHARPNESS**2 + COSINE_SHARPNESS**2 + 2 * SHARPNESS * COSINE_SHARPNESS * normals @ directions.T).sqrt()
    # The exact integral has a factor 1 - exp(-2 length), which is 1 in float32.
    return 2 * COSINE_AMPLITUDE * torch.exp(length - SHARPNESS - COSINE_SHARPNESS) / length


@dataclass(frozen=True, eq=False)
class Light:
    directions: Tensor  # [lobes, 3]
    amplitudes: Tensor  # [lobes]

    @classmethod
    def scaled(cls, amplitudes: Tensor) -> "Light":
        """The light whose brightest shading is 1, so that the best-lit side of a prop keeps its pictured colour."""
        directions = sphere_points(LOBES, amplitudes.device)
        brightest = (lobe_shading(sphere_points(400, amplitudes.device), directions) @ amplitudes).max()
        return cls(directions, amplitudes / brightest)

    def __call__(self, normals: Tensor) -> Tensor:
        """Shading [p, 1]."""
        return (lobe_shading(normals, self.directions) @ self.amplitudes[:, None]).clamp(min=_DARKEST)


@dataclass(frozen=True)
class LightSettings:
    illumination: float = 0.3  # the paper's loss, which ties shading to brightness
    constancy: float = 1.0  # nearby points of one hue tend to share an albedo


def fit_light(
    points: Tensor,
    normals: Tensor,
    radiance: Tensor,
    trust: Tensor,
    settings: LightSettings,
    generator: torch.Generator,
) -> Light:
    """The light that best explains the linear `radiance` [p, 3] of surface points, each counted by its `trust`."""
    device = points.device
    logits = torch.zeros(LOBES, device=device, requires_grad=True)
    chosen = torch.multinomial(trust.cpu() + 1e-12, _SAMPLES, replacement=True, generator=generator).to(device)
    points, normals, radiance = points[chosen], normals[chosen], radiance[chosen] + 0.005
    value, hue = radiance.amax(1), radiance / radiance.sum(1, keepdim=True)
    others = torch.randint(_SAMPLES, (_SAMPLES, _CANDIDATES), generator=generator).to(device)
    traits = torch.cat([points / 0.25, hue / 0.03, value.log()[:, None] / 0.8], 1)
    unlike, best = (gather(traits, others) - traits[:, None]).square().sum(-1).topk(_PARTNERS, largest=False)
    partners, weight = others.gather(1, best), torch.exp(-unlike / 2) * value[:, None].sqrt()
    weight = weight / weight.sum().clamp(min=1e-9)

    basis = lobe_shading(normals, sphere_points(LOBES, device))
    optimiser = torch.optim.Adam([logits], lr=0.1)
    with torch.enable_grad():
        for _ in range(_STEPS):
            shading = basis @ logits.exp()
            albedo = (value / shading).log()
            constancy = (weight * torch.log1p(((gather(albedo, partners) - albedo[:, None]) / 0.1) ** 2)).sum()
            illumination = (value / value.mean() - shading / shading.mean()).square().mean()
            optimiser.zero_grad()
            (settings.constancy * constancy + settings.illumination * illumination + 0.002 * logits.var()).backward()
            optimiser.step()
    light = Light.scaled(logits.detach().exp())
    # A white prop must not burn out where the light is dim.
    excess = ((value / light(normals)[:, 0]).quantile(0.97) / _WHITEST).clamp(min=1)
    return Light(light.directions, light.amplitudes * excess)
