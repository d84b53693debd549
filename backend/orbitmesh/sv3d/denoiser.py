"""The UNet as a denoiser: its scalings, the two guidance branches, and the compiling of its blocks."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..events import Progress, Report
from .blocks import ResBlock, Transformer
from .conditioning import Conditioning
from .memory import Plan
from .sampler import Denoise
from .unet import RunBlock, VideoUNet, run_block

# Residual blocks and transformers come in 18 shapes, and each is compiled once.
GRAPH_LIMIT = 128


class CompileError(Exception):
    """The compiler failed, and the denoiser is as it was."""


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
        done, total = itertools.count(), blocks * 2 // self.plan.branches_at_once
        compiled = torch.compile(run_block, backend=backend, dynamic=False, fullgraph=True)

        def run_compiling(block: nn.Module, *arguments: Tensor) -> Tensor:
            report(Progress("load", next(done), total))
            try:
                return compiled(block, *arguments)
            except Exception as error:  # Toolchains fail in many ways, and each costs only speed.
                raise CompileError(str(error).strip().partition("\n")[0]) from error

        def run_compiled(block: nn.Module, *arguments: Tensor) -> Tensor:
            with torch.compiler.set_stance("eager_on_recompile"):
                return compiled(block, *arguments)

        z = conditioning.latent.repeat(len(conditioning.vector), 1, 1, 1)
        with self.plan.running(self.unet), torch._dynamo.config.patch(recompile_limit=GRAPH_LIMIT):
            self._bind(conditioning, run_compiling)(z, 1.0)
        self.compiled[conditioning.latent.shape] = run_compiled

    def _bind(self, conditioning: Conditioning, run: RunBlock) -> Denoise:
        dtype, videos, frames = self.plan.dtype, self.plan.branches_at_once, len(conditioning.vector)
        contexts, latents = (
            torch.stack([torch.zeros_like(value), value]).to(dtype).split(videos)
            for value in (conditioning.context, conditioning.latent.permute(1, 2, 0))
        )
        vector = conditioning.vector[:, None].repeat(1, videos, 1).to(dtype)
        constants = [self.unet.constants(context, vector) for context in contexts]

        def denoise(z: Tensor, sigma: float) -> Tensor:
            spread = math.hypot(sigma, 1)
            scaled = (z / spread).to(dtype).permute(0, 2, 3, 1)[:, None].expand(-1, videos, -1, -1, -1)
            time = z.new_full((videos,), math.log(sigma) / 4)
            outputs = [
                self.unet(torch.cat([scaled, latent.expand(frames, -1, -1, -1, -1)], -1).contiguous(), time, fixed, run)
                for latent, fixed in zip(latents, constants, strict=True)
            ]
            return z / spread**2 - sigma / spread * torch.cat(outputs, 1).permute(1, 0, 4, 2, 3).float()

        return denoise
