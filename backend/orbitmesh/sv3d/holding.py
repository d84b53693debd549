"""Holds some frames to known pictures while the others are sampled, so that those follow.

A held frame's latent is replaced by the known one under that step's noise, as in inpainting. That alone is weak
(Ho et al. 2022, section 3.1): the free frames settle on a look while the held one is still drowned in noise. So the
held frame's noise also leans towards whatever the denoiser's estimates of it have lacked, which needs no gradient.
"""

from collections.abc import Mapping

import torch
from jaxtyping import Float
from torch import Tensor

from .sampler import Denoise, Latents

# The length of the lean, in standard deviations of the noise. The noise's own length is about 144 at SV3D's size.
LEAN = 8.0
_TINY = 1e-12


def holding(denoise: Denoise, known: Mapping[int, Float[Tensor, "channels h w"]], noise: Latents) -> Denoise:
    """A denoiser for one run, which answers with the known latents for their frames."""
    frames, latents = list(known), torch.stack(list(known.values()))
    own_noise, lacking = noise[frames], torch.zeros_like(latents)

    def denoise_held(z: Latents, sigma: float) -> Tensor:
        direction = lacking / torch.linalg.vector_norm(lacking, dim=(1, 2, 3), keepdim=True).clamp(min=_TINY)
        z = z.clone()
        z[frames] = latents + sigma * (own_noise + LEAN * direction)
        estimates = denoise(z, sigma).clone()
        lacking.add_(latents - estimates[1, frames])
        estimates[:, frames] = latents
        return estimates

    return denoise_held
