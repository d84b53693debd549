"""Euler sampling with triangular guidance, in float32 whatever the networks' precision."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from orbitmesh_protocol.orbit import FRAMES

from ..events import Progress, Report
from .conditioning import Conditioning

SIGMA_MAX, SIGMA_MIN, RHO = 700.0, 0.002, 7
PEAK_GUIDANCE = 2.5

# Noisy latents [frames, channels, h, w] and their noise level, to the unconditional and the conditional estimate of
# the clean latents, [2, frames, channels, h, w].
Denoise = Callable[[Tensor, float], Tensor]


class Denoiser(Protocol):
    def given(self, conditioning: Conditioning) -> AbstractContextManager[Denoise]:
        """Denoises for one picture and orbit, holding the device's memory only inside the block."""


def noise_levels(steps: int) -> list[float]:
    """Karras's schedule, then 0."""
    return [*(np.linspace(SIGMA_MAX ** (1 / RHO), SIGMA_MIN ** (1 / RHO), steps) ** RHO).tolist(), 0.0]


def guidance(device: torch.device) -> Tensor:
    """1 at the first and last frame, beside the picture, and highest opposite it."""
    return PEAK_GUIDANCE - (PEAK_GUIDANCE - 1) * torch.linspace(-1, 1, FRAMES, device=device).abs()


def guided(denoise: Denoise, z: Tensor, sigma: float) -> Tensor:
    unconditional, conditional = denoise(z, sigma)
    return torch.lerp(unconditional, conditional, guidance(z.device)[:, None, None, None])


def sample_latents(denoise: Denoise, noise: Tensor, steps: int, report: Report) -> Tensor:
    z = noise * math.hypot(SIGMA_MAX, 1)
    for step, (sigma, lower) in enumerate(pairwise(noise_levels(steps))):
        report(Progress("views", step, steps))
        z = torch.lerp(guided(denoise, z, sigma), z, lower / sigma)
    return z
