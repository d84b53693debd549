"""Masked score distillation: SV3D's opinion of a rendered orbit, as a gradient on the pixels that no view saw."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from orbitmesh_protocol.orbit import Orbit

from .autoencoder import LATENT_SCALE, Autoencoder
from .conditioning import Conditioning, frame_vectors
from .memory import Plan
from .sampler import Denoiser, guided

# Drawn log-uniformly. Latents have about unit variance, so this spans from retouching detail to repainting a region.
# The paper gives no schedule, and this one has not been tuned on the real weights.
SIGMA_RANGE = (0.5, 5.0)


@dataclass(frozen=True, eq=False)
class Distiller:
    denoiser: Denoiser
    autoencoder: Autoencoder
    plan: Plan
    context: Tensor
    latent: Tensor

    def __call__(self, renders: Tensor, mask: Tensor, orbit: Orbit, generator: torch.Generator) -> Tensor:
        """The masked mean squared distance from the renders' latents to their denoised selves.

        `renders` [21, 3, s, s] are sRGB in 0..1 on white, seen along `orbit`, whose last view must be the picture's.
        The loss's gradient is that of the unmasked distance, with the denoised latents held fixed, times `mask`
        [21, 1, s, s]: exactly zero where the mask is.
        """
        pixels, mask = renders.detach().to(self.plan.device), mask.detach().to(self.plan.device)
        masked_frames = mask.flatten(1).any(1).nonzero()[:, 0]
        if not len(masked_frames):
            return renders.sum() * 0
        residual = self._residual(pixels, orbit, generator)

        # The encoder runs again, a few frames at a time, because its activations take gigabytes a frame.
        gradient = torch.zeros_like(pixels)
        for frames in masked_frames.split(self.plan.vae_frames):
            chunk = pixels[frames].requires_grad_()
            with torch.enable_grad():
                (pull,) = torch.autograd.grad(self._encode(chunk), chunk, residual[frames])
            gradient[frames] = pull * mask[frames] * (2 / residual.numel())

        distance = (F.adaptive_avg_pool2d(mask, (residual.shape[2], residual.shape[3])) * residual.square()).mean()
        carrier = (renders * gradient.to(renders.device)).sum()
        return carrier - carrier.detach() + distance.to(renders.device)

    @torch.no_grad()
    def _residual(self, pixels: Tensor, orbit: Orbit, generator: torch.Generator) -> Tensor:
        latents = torch.cat([self._encode(chunk) for chunk in pixels.split(self.plan.vae_frames)])
        low, high = SIGMA_RANGE
        sigma = low * (high / low) ** torch.rand((), generator=generator).item()
        noisy = latents + sigma * torch.randn(latents.shape, generator=generator).to(latents.device)
        conditioning = Conditioning(self.context, self.latent, frame_vectors(orbit).to(latents.device))
        with self.denoiser.given(conditioning) as denoise:
            residual = latents - guided(denoise, noisy, sigma)
        # One overflow in half precision must not poison the mesh.
        return residual.nan_to_num(0, 0, 0)

    def _encode(self, pixels: Tensor) -> Tensor:
        # bfloat16 saves memory and time, and its rounding is far below the noise that is added next.
        halved = pixels.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast("cuda", torch.bfloat16, enabled=halved):
            return self.autoencoder.encode(2 * pixels - 1) * LATENT_SCALE
