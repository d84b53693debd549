"""What SV3D is told: the picture, as a CLIP token and as a latent, and each frame's camera."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float, Shaped
from torch import Tensor, nn

from orbitmesh_protocol.orbit import FRAMES, Orbit

from .memory import Plan

CLIP_SIZE = 224
CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)
# The noise level that the model is told the picture has. Noise so far below one 8-bit level is not actually added.
PICTURE_NOISE = 1e-5
NOISE_WIDTH, ANGLE_WIDTH = 256, 512  # of their sinusoidal embeddings
MAX_PERIOD = 10_000
_LEAST_BLUR = 1e-3  # stands for none, along a side that is not shrunk


@dataclass(frozen=True, eq=False)
class Conditioning:
    context: Float[Tensor, " context_width"]  # CLIP's one token
    latent: Float[Tensor, "channels h w"]  # not multiplied by the latent scale
    vector: Float[Tensor, "frames vector_width"]


def sinusoid(values: Shaped[Tensor, "*batch"], width: int) -> Float[Tensor, "*batch width"]:
    """Cosines, then sines."""
    half = width // 2
    phases = values[..., None] * torch.exp(-math.log(MAX_PERIOD) / half * torch.arange(half, device=values.device))
    return torch.cat([phases.cos(), phases.sin()], -1)


def camera_angles(orbit: Orbit) -> tuple[np.ndarray, np.ndarray]:
    """Polar angles and azimuths in radians. The last azimuth is 0: to the model, 2 pi is another input."""
    return np.radians(90 - np.array(orbit.elevations_deg)), np.radians(orbit.azimuths_deg)


def frame_vectors(orbit: Orbit | None) -> Float[Tensor, "frames vector_width"]:
    """One vector a frame. sv3d_u takes no orbit."""
    parts = [sinusoid(torch.full((FRAMES,), PICTURE_NOISE), NOISE_WIDTH)]
    if orbit is not None:
        parts += [sinusoid(torch.from_numpy(angles).float(), ANGLE_WIDTH) for angles in camera_angles(orbit)]
    return torch.cat(parts, -1)


def clip_pixels(pixels: Float[Tensor, "n 3 h w"]) -> Float[Tensor, "n 3 224 224"]:
    """Pixels in -1..1 to CLIP's input, resized as in SV3D's training, which no stock resize matches."""
    factors = [side / CLIP_SIZE for side in pixels.shape[2:]]
    if max(factors) > 1:
        for axis, factor in zip((2, 3), factors, strict=True):
            pixels = _blur(pixels.transpose(axis, 3), max((factor - 1) / 2, _LEAST_BLUR)).transpose(axis, 3)
    resized = F.interpolate(pixels, (CLIP_SIZE, CLIP_SIZE), mode="bicubic", align_corners=True)
    mean, std = rearrange(resized.new_tensor([CLIP_MEAN, CLIP_STD]), "moment c -> moment c 1 1")
    return ((resized + 1) / 2 - mean) / std


def _blur(pixels: Tensor, sigma: float) -> Tensor:
    """A Gaussian along the last axis, about four sigmas wide."""
    radius = max(int(4 * sigma), 3) // 2
    taps = (-(torch.arange(-radius, radius + 1, device=pixels.device) ** 2) / (2 * sigma**2)).softmax(0)
    return (F.pad(pixels, (radius, radius, 0, 0), mode="reflect").unfold(3, len(taps), 1) * taps).sum(-1)


class ClipEmbedder:
    """A picture in -1..1 to its one context token."""

    def __init__(self, clip: nn.Module, plan: Plan) -> None:
        self.clip, self.plan = clip, plan

    def __call__(self, pixels: Float[Tensor, "3 h w"]) -> Float[Tensor, " context_width"]:
        with self.plan.running(self.clip):
            return self.clip(pixel_values=clip_pixels(pixels[None]).to(self.plan.dtype)).image_embeds[0].float()
