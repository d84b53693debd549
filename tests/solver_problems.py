"""Denoising problems with a converged answer, which an adaptive Runge-Kutta solver from SciPy gives.

Run this file to compute the narrow model's stored answer again. That takes a few minutes.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.integrate import solve_ivp

from orbitmesh.events import ignore
from orbitmesh.sv3d.memory import Plan
from orbitmesh.sv3d.model import SV3D
from orbitmesh.sv3d.sampler import SIGMA_MAX, SIGMA_MIN, SOLVERS, Denoise, guided, sample_latents
from orbitmesh_protocol.orbit import FRAMES, Orbit
from tiny_checkpoint import DATA, tiny_checkpoint

NARROW_ANSWER = DATA / "converged_p.npy"


@dataclass(frozen=True)
class Problem:
    denoise: Denoise
    noise: torch.Tensor
    converged: torch.Tensor

    @torch.no_grad()
    def error(self, sampler, steps):
        """The distance from the converged latents, as a share of their norm."""
        latents = sample_latents(self.denoise, self.noise, steps, SOLVERS[sampler], ignore)
        return float((latents - self.converged).norm() / self.converged.norm())


@torch.no_grad()
def converge(denoise, noise, tolerance):
    """Integrates dz / d(log sigma) = z - D(z, sigma) over the official range, in z / sqrt(sigma^2 + 1)."""

    def slope(log_sigma, scaled):
        sigma = math.exp(log_sigma)
        spread = math.hypot(sigma, 1)
        z = torch.tensor(scaled * spread, dtype=noise.dtype).view_as(noise)
        return ((z / spread**2 - guided(denoise, z, sigma)) / spread).flatten().numpy()

    span = math.log(SIGMA_MAX), math.log(SIGMA_MIN)
    scaled = solve_ivp(slope, span, noise.flatten().numpy(), rtol=tolerance, atol=tolerance).y[:, -1]
    return guided(denoise, torch.tensor(scaled * math.hypot(SIGMA_MIN, 1), dtype=noise.dtype).view_as(noise), SIGMA_MIN)


def gaussian_mixture(seed, components=12, channels=4, std=0.3):
    """Each latent pixel is drawn from a mixture of Gaussians, of which the condition allows a third."""
    generator = torch.Generator().manual_seed(seed)
    means = torch.randn(components, channels, generator=generator)

    def posterior_mean(z, sigma, means):
        variance = std**2 + sigma**2
        offsets = z.movedim(1, -1)[..., None, :] - means
        responsibilities = (-offsets.square().sum(-1) / (2 * variance)).softmax(-1)
        return torch.lerp((responsibilities @ means).movedim(-1, 1), z, std**2 / variance)

    def denoise(z, sigma):
        return torch.stack([posterior_mean(z, sigma, means), posterior_mean(z, sigma, means[: components // 3])])

    noise = torch.randn((FRAMES, channels, 8, 8), generator=generator)
    return Problem(denoise, noise, converge(denoise, noise, 1e-6))


def narrow_model(model, stored=True):
    """The goldens' picture, orbit and noise."""
    gold = np.load(DATA / "golden_p.npz")
    conditioning = model.condition(gold["image"], Orbit(gold["elevations_deg"], gold["azimuths_deg"]))
    noise = torch.tensor(gold["noise"])
    with model.denoiser.given(conditioning) as denoise:  # on a CPU, it stays usable after the block
        converged = torch.tensor(np.load(NARROW_ANSWER)) if stored else converge(denoise, noise, 1e-4)
    return Problem(denoise, noise, converged)


def load_narrow_model():
    return SV3D.load(tiny_checkpoint(), plan=Plan(torch.device("cpu")))


if __name__ == "__main__":
    np.save(NARROW_ANSWER, narrow_model(load_narrow_model(), stored=False).converged.numpy())
