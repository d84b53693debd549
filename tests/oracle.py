"""An SV3D whose networks know a prop, so that the real sampler and the real distillation have a right answer."""

from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F

from orbitmesh.sv3d.autoencoder import Autoencoder
from orbitmesh.sv3d.memory import Plan
from orbitmesh.sv3d.model import SV3D
from orbitmesh_protocol.orbit import Orbit

# Written out, not imported, so that a change to the product's value shows.
LATENT_SCALE = 0.18215
PATCH = 8


def oracle(render, device="cpu"):
    """`render(orbit, size)` draws the true views on white, uint8 [21, size, size, 3].

    The autoencoder only rearranges pixels, so sampling returns the true views exactly, and the distillation loss under
    a full mask is four times the mean squared error of the renders.
    """
    autoencoder = Autoencoder(
        moments=lambda pixels: F.pixel_unshuffle(pixels, PATCH).repeat(1, 2, 1, 1) / LATENT_SCALE,
        decode=lambda latents: F.pixel_shuffle(latents, PATCH) * LATENT_SCALE,
    )
    plan = Plan(torch.device(device))
    return SV3D("sv3d_p", lambda pixels: pixels.mean((1, 2)), KnowingDenoiser(render), autoencoder, plan)


class KnowingDenoiser:
    """Answers with the true views from the cameras that the conditioning describes."""

    def __init__(self, render):
        self.render = render

    @contextmanager
    def given(self, conditioning):
        vector = conditioning.vector.cpu().double().numpy()
        polar_deg, azimuth_deg = _angle_deg(vector[:, 256:768]), _angle_deg(vector[:, 768:])
        assert azimuth_deg[-1] == 0, "SV3D expects azimuths relative to the picture's"
        views = self.render(Orbit(90 - polar_deg, azimuth_deg), PATCH * conditioning.latent.shape[-1])
        pixels = torch.tensor(np.ascontiguousarray(views), device=conditioning.latent.device).permute(0, 3, 1, 2)
        clean = F.pixel_unshuffle(pixels / 127.5 - 1, PATCH)
        yield lambda z, sigma: torch.stack([clean, clean])


def _angle_deg(sinusoid):
    """Inverts the embedding at its 65th frequency, 0.1, where a whole turn does not wrap."""
    return np.degrees(np.arctan2(sinusoid[:, 256 + 64], sinusoid[:, 64]) / 0.1).round(4)
