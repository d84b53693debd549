"""Solves the probability-flow ODE under triangular guidance, in float32 whatever the networks' precision."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from orbitmesh_protocol.orbit import FRAMES

from ..events import Progress, Report
from .conditioning import Conditioning

SIGMA_MAX, SIGMA_MIN, RHO = 700.0, 0.002, 7
PEAK_GUIDANCE = 2.5

Latents = Float[Tensor, "frames channels h w"]
# Noisy latents and their noise level, to the unconditional and then the conditional estimate of the clean latents.
Denoise = Callable[[Latents, float], Float[Tensor, "2 frames channels h w"]]


class Denoiser(Protocol):
    def given(self, conditioning: Conditioning) -> AbstractContextManager[Denoise]:
        """Denoises for one picture and orbit, holding the device's memory only inside the block."""


@dataclass(frozen=True)
class Solver:
    sigma_min: float  # the last noise level at which the denoiser runs
    second_order: bool


SOLVERS = {
    "euler": Solver(SIGMA_MIN, second_order=False),
    # DPM-Solver++ (2M), Lu et al. 2022, algorithm 2. Latents hardly move below 0.03, where Stable Diffusion's own
    # schedule for this VAE ends, so its few steps are better spent above that.
    "dpmpp": Solver(0.03, second_order=True),
}


def noise_levels(steps: int, sigma_min: float = SIGMA_MIN) -> list[float]:
    """Karras's schedule, then 0."""
    return [*(np.linspace(SIGMA_MAX ** (1 / RHO), sigma_min ** (1 / RHO), steps) ** RHO).tolist(), 0.0]


def guidance(device: torch.device) -> Float[Tensor, " frames"]:
    """1 at the first and last frame, beside the picture, and highest opposite it."""
    return PEAK_GUIDANCE - (PEAK_GUIDANCE - 1) * torch.linspace(-1, 1, FRAMES, device=device).abs()


def guided(denoise: Denoise, z: Latents, sigma: float) -> Latents:
    unconditional, conditional = denoise(z, sigma)
    return torch.lerp(unconditional, conditional, rearrange(guidance(z.device), "frames -> frames 1 1 1"))


def sample_latents(denoise: Denoise, noise: Latents, steps: int, solver: Solver, report: Report) -> Latents:
    """Each step moves `z` straight towards an estimate of the clean latents, as far as the noise level falls.

    Euler takes the denoiser's estimate. DPM++ 2M extrapolates the last two to the step's middle in log sigma.
    """
    sigmas = noise_levels(steps, solver.sigma_min)
    z = noise * math.hypot(SIGMA_MAX, 1)
    previous = None
    for step, (sigma, next_sigma) in enumerate(pairwise(sigmas)):
        report(Progress("views", step, steps))
        target = denoised = guided(denoise, z, sigma)
        if solver.second_order and previous is not None and next_sigma > 0:
            step_ratio = math.log(sigma / next_sigma) / math.log(sigmas[step - 1] / sigma)
            target = denoised + step_ratio / 2 * (denoised - previous)
        z = torch.lerp(target, z, next_sigma / sigma)
        previous = denoised
    return z
