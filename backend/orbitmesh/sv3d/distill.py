"""Masked score distillation: SV3D's opinion of a rendered orbit, as a gradient on the pixels that no view saw."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import reduce
from jaxtyping import Float
from torch import Tensor

from orbitmesh_protocol.orbit import Orbit

from .autoencoder import LATENT_SCALE, Autoencoder
from .conditioning import Conditioning, frame_vectors
from .memory import Plan
from .sampler import Denoiser, Latents, guided

# Drawn log-uniformly. Latents have about unit variance, so this spans from retouching detail to repainting a region.
# The paper gives no schedule, and this one has not been tuned on the real weights.
SIGMA_RANGE = (0.5, 5.0)

Renders = Float[Tensor, "frames 3 size size"]
Mask = Float[Tensor, "frames 1 size size"]


def masked_frames(mask: Mask) -> list[int]:
    return reduce(mask != 0, "frames 1 h w -> frames", "any").nonzero()[:, 0].tolist()


@dataclass(frozen=True, eq=False)
class Distiller:
    denoiser: Denoiser
    autoencoder: Autoencoder
    plan: Plan
    context: Float[Tensor, " width"]
    latent: Float[Tensor, "channels h w"]

    def __call__(self, renders: Renders, mask: Mask, orbit: Orbit, generator: torch.Generator) -> Float[Tensor, ""]:
        """The masked mean squared distance from the renders' latents to their denoised selves.

        `renders` are sRGB in 0..1 on white, seen along `orbit`, whose last view must be the picture's. The loss's
        gradient is that of the unmasked distance, with the denoised latents held fixed, times `mask`: exactly zero
        where the mask is.
        """
        pixels, mask = renders.detach().to(self.plan.device), mask.detach().to(self.plan.device)
        frames = masked_frames(mask)
        if not frames:
            return renders.sum() * 0
        residual = self._residual(pixels, orbit, generator)

        # The encoder runs again, a frame at a time, because its activations take gigabytes a frame.
        gradient = torch.zeros_like(pixels)
        for frame in frames:
            gradient[frame] = self._backpropagate(pixels[frame], residual[frame])
        gradient *= mask * (2 / residual.numel())

        distance = (F.adaptive_avg_pool2d(mask, (residual.shape[2], residual.shape[3])) * residual.square()).mean()
        surrogate = (renders * gradient.to(renders.device)).sum()
        return surrogate - surrogate.detach() + distance.to(renders.device)

    @torch.no_grad()
    def _residual(self, pixels: Renders, orbit: Orbit, generator: torch.Generator) -> Latents:
        latents = torch.cat([self._encode(chunk) for chunk in pixels.split(self.plan.vae_frames)])
        low, high = SIGMA_RANGE
        sigma = low * (high / low) ** torch.rand((), generator=generator).item()
        noisy = latents + sigma * torch.randn(latents.shape, generator=generator).to(latents.device)
        conditioning = Conditioning(self.context, self.latent, frame_vectors(orbit).to(latents.device))
        with self.denoiser.given(conditioning) as denoise:
            residual = latents - guided(denoise, noisy, sigma)
        # One overflow in half precision must not poison the mesh.
        return residual.nan_to_num(0, 0, 0)

    @torch.enable_grad()
    def _backpropagate(
        self, pixels: Float[Tensor, "3 size size"], latent_gradient: Float[Tensor, "channels h w"]
    ) -> Float[Tensor, "3 size size"]:
        leaf = pixels[None].requires_grad_()
        (gradient,) = torch.autograd.grad(self._encode(leaf), leaf, latent_gradient[None])
        return gradient[0]

    def _encode(self, pixels: Renders) -> Latents:
        # bfloat16 saves memory and time, and its rounding is far below the noise that is added next.
        halved = pixels.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast("cuda", torch.bfloat16, enabled=halved):
            return self.autoencoder.encode(2 * pixels - 1) * LATENT_SCALE
