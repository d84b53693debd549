"""Pictures to latents and back."""

from collections.abc import Callable
from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

# The denoiser's latents are the encoder's times this. The picture's conditioning latent is not scaled.
LATENT_SCALE = 0.18215


@dataclass(frozen=True)
class Autoencoder:
    """Works on batches of pixels in -1..1 and of unscaled latents."""

    moments: Callable[[Tensor], Tensor]  # each latent's mean, then its log variance, along the channels
    decode: Callable[[Tensor], Tensor]

    def encode(self, pixels: Float[Tensor, "n 3 h w"]) -> Float[Tensor, "n channels h/8 w/8"]:
        return self.moments(pixels).chunk(2, 1)[0].float()
