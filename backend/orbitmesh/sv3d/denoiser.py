"""The UNet as a denoiser: its preconditioning, the two guidance branches, and the compiling of its blocks."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from einops import rearrange, repeat
from jaxtyping import Float
from torch import Tensor, nn

from ..events import Progress, Report
from ..runtime.failures import is_out_of_memory
from .blocks import ResBlock, Transformer
from .conditioning import Conditioning
from .memory import BRANCHES, Plan
from .sampler import Denoise, Latents
from .unet import RunBlock, VideoUNet, run_block

# Residual blocks and transformers come in 18 shapes, and each is compiled once.
GRAPH_LIMIT = 128


class CompileError(Exception):
    """The compiler failed, and the denoiser is as it was."""


def denoise_videos(
    network: Callable[[Tensor, Tensor], Tensor],
    noisy: Float[Tensor, "videos frames channels h w"],
    sigma: Float[Tensor, " videos"],
    picture_latent: Float[Tensor, "videos channels h w"],
) -> Float[Tensor, "videos frames channels h w"]:
    """EDM's preconditioning (Karras et al. 2022) of a network that predicts v.

    `network` is a `VideoUNet` with its constants bound. It runs in the precision of `picture_latent`.
    """
    level = rearrange(sigma, "videos -> videos 1 1 1 1")
    c_skip = 1 / (level**2 + 1)
    c_in = c_skip.sqrt()
    c_out = -level * c_in
    c_noise = sigma.log() / 4
    pictures = repeat(picture_latent, "videos c h w -> videos frames c h w", frames=noisy.shape[1])
    inputs = torch.cat([(c_in * noisy).to(pictures.dtype), pictures], 2)
    v = network(rearrange(inputs, "videos frames c h w -> frames videos h w c").contiguous(), c_noise)
    return c_skip * noisy + c_out * rearrange(v, "frames videos h w c -> videos frames c h w")


class UNetDenoiser:
    def __init__(self, unet: VideoUNet, plan: Plan) -> None:
        self.unet, self.plan = unet, plan
        self.compiled: dict[torch.Size, RunBlock] = {}

    @contextmanager
    def given(self, conditioning: Conditioning) -> Iterator[Denoise]:
        with self.plan.running(self.unet):
            yield self._bind(conditioning, self.compiled.get(conditioning.latent.shape, run_block))

    @torch.no_grad()
    def compile(self, conditioning: Conditioning, report: Report, backend: Any = "inductor") -> None:
        """Compiles the repeated blocks for latents of this size alone, so that no later run waits for the compiler."""
        blocks = sum(isinstance(block, ResBlock | Transformer) for block in self.unet.modules())
        done, total = itertools.count(), blocks * len(self._passes(conditioning))
        # Otherwise the tracer steps through einops's parser at every call, which takes seconds a block.
        torch.compiler.allow_in_graph(rearrange)
        compiled = torch.compile(run_block, backend=backend, dynamic=False, fullgraph=True)

        def run_compiling(block: nn.Module, *arguments: object) -> Tensor:
            report(Progress("load", next(done), total))
            try:
                return compiled(block, *arguments)
            except Exception as error:  # Toolchains fail in many ways, and each costs only speed.
                if is_out_of_memory(error):
                    raise
                raise CompileError(str(error).strip().partition("\n")[0]) from error

        def run_compiled(block: nn.Module, *arguments: object) -> Tensor:
            with torch.compiler.set_stance("eager_on_recompile"):
                return compiled(block, *arguments)

        z = repeat(conditioning.latent, "c h w -> frames c h w", frames=len(conditioning.vector))
        with self.plan.running(self.unet), torch._dynamo.config.patch(recompile_limit=GRAPH_LIMIT):
            self._bind(conditioning, run_compiling)(z, 1.0)
        self.compiled[conditioning.latent.shape] = run_compiled

    def _passes(self, conditioning: Conditioning) -> list[slice]:
        """The guidance branches that each pass through the UNet takes."""
        at_once = self.plan.branches_at_once(conditioning.latent.shape[1:].numel())
        return [slice(first, first + at_once) for first in range(0, BRANCHES, at_once)]

    def _bind(self, conditioning: Conditioning, run: RunBlock) -> Denoise:
        # The unconditional branch has zeros for the picture, and the same cameras.
        contexts, latents = (
            torch.stack([torch.zeros_like(value), value]).to(self.plan.dtype)
            for value in (conditioning.context, conditioning.latent)
        )
        vectors = repeat(conditioning.vector, "frames width -> frames videos width", videos=BRANCHES)
        constants = self.unet.constants(contexts, vectors.to(self.plan.dtype))
        network = partial(self.unet, chunk_tokens=self.plan.feed_forward_tokens, run=run)
        passes = [
            (videos, partial(network, constants=constants.of_videos(videos))) for videos in self._passes(conditioning)
        ]

        def denoise(z: Latents, sigma: float) -> Tensor:
            noisy, sigmas = repeat(z, "... -> videos ...", videos=BRANCHES), z.new_full((BRANCHES,), sigma)
            return torch.cat(
                [denoise_videos(bound, noisy[videos], sigmas[videos], latents[videos]) for videos, bound in passes]
            )

        return denoise
