"""One guided denoising step at SV3D's real widths: our UNet against stock diffusers', on the same random weights.

    python benchmarks/unet.py [--device cuda:0] [--size 128] [--repeats 1] [--no-compile] [--no-counts] [--narrow]

A GPU runs 576 px in float16. A CPU runs 128 px in float32, in about 9 GB of memory. Both sides are compiled alike, by
residual block and transformer. On a CPU that takes several minutes the first time; TORCHINDUCTOR_CACHE_DIR keeps it.
"""

import gc
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import stand_ins
import torch
from diffusers.models.resnet import SpatioTemporalResBlock
from diffusers.models.transformers.transformer_temporal import TransformerSpatioTemporalModel
from einops import rearrange
from measuring import Rows, Timing, chosen_device, device_parser, measure, print_table
from torch import Tensor, nn

from counting import CUDA, Traffic, fake_cuda
from orbitmesh.events import ignore
from orbitmesh.sv3d.checkpoint import Sizes
from orbitmesh.sv3d.conditioning import Conditioning
from orbitmesh.sv3d.denoiser import GRAPH_LIMIT, UNetDenoiser, denoise_videos
from orbitmesh.sv3d.memory import BRANCHES, Plan
from orbitmesh.sv3d.networks import LATENT_CHANNELS, Networks
from orbitmesh.sv3d.sampler import Denoise, guided
from orbitmesh.sv3d.unet import VideoUNet
from orbitmesh_protocol.options import ViewOptions
from orbitmesh_protocol.orbit import FRAMES
from sv3d_on_paper import empty_weights

SIGMA = 2.0
CPU_SIZE = 128
REAL_UNET = replace(stand_ins.NARROW, unet_width=Sizes.unet_width, context_width=Sizes.context_width)


class Step:
    """The inputs of one step. All frames share a camera, because stock's forward pass takes one vector a video."""

    def __init__(self, stock: nn.Module, plan: Plan, size: int) -> None:
        generator = torch.Generator().manual_seed(0)
        latent = (LATENT_CHANNELS, size // 8, size // 8)
        self.z, context, picture, self.time_ids = (
            torch.randn(shape, generator=generator).to(plan.device)
            for shape in ((FRAMES, *latent), (stock.config.cross_attention_dim,), latent, (5,))
        )
        vector = stock.add_time_proj(self.time_ids).flatten().expand(FRAMES, -1)
        self.conditioning, self.plan = Conditioning(context, picture, vector), plan

    def stock_denoiser(self, stock: nn.Module) -> Denoise:
        contexts, latents = (
            torch.stack([torch.zeros_like(value), value]).to(self.plan.dtype)
            for value in (self.conditioning.context[None], self.conditioning.latent)
        )
        time_ids = self.time_ids.expand(BRANCHES, -1)

        def network(x: Tensor, time: Tensor) -> Tensor:
            x = rearrange(x, "frames videos h w c -> videos frames c h w").contiguous()
            return rearrange(stock(x, time, contexts, time_ids).sample, "videos frames c h w -> frames videos h w c")

        def denoise(z: Tensor, sigma: float) -> Tensor:
            return denoise_videos(network, z.expand(BRANCHES, *z.shape), z.new_full((BRANCHES,), sigma), latents)

        return denoise

    def run(self, denoise: Denoise) -> Tensor:
        return guided(denoise, self.z, SIGMA)


def timed(step: Callable[[], Tensor], device: torch.device, repeats: int) -> tuple[Timing, Tensor]:
    denoised = step().cpu()
    return measure(step, device, repeats, warm=True), denoised


def describe(timing: Timing, device: torch.device) -> str:
    return f"{timing}" + (f" ({timing.processor_seconds:.1f} s of processor time)" if device.type == "cpu" else "")


@torch.no_grad()
def time_rows(plan: Plan, sizes: Sizes, size: int, compiled: bool, repeats: int) -> Rows:
    """Stock runs first, as built: ours then takes over its parameters and changes their layout."""
    device, modes = plan.device, ("uncompiled", "compiled")[: 1 + compiled]
    precision = str(plan.dtype).removeprefix("torch.")
    yield "Guided step", f"UNet width {sizes.unet_width}, {size} px, {precision}"
    stock, stock_timings = stand_ins.random_networks(plan, sizes).unet, {}
    step = Step(stock, plan, size)
    for mode in modes:
        if mode == "compiled":
            for block in stock.modules():
                if isinstance(block, SpatioTemporalResBlock | TransformerSpatioTemporalModel):
                    block.compile(dynamic=False, fullgraph=True)
        with torch._dynamo.config.patch(recompile_limit=GRAPH_LIMIT):
            stock_timings[mode], expected = timed(partial(step.run, step.stock_denoiser(stock)), device, repeats)
        yield f"Stock diffusers, {mode}", describe(stock_timings[mode], device)

    ours = UNetDenoiser(VideoUNet(stock), plan)
    del stock
    torch.compiler.reset()
    gc.collect()
    for mode in modes:
        if mode == "compiled":
            ours.compile(step.conditioning, ignore)
        with ours.given(step.conditioning) as denoise:
            timing, denoised = timed(partial(step.run, denoise), device, repeats)
        speed = stock_timings[mode].seconds / timing.seconds
        error = (denoised - expected).abs().max() / expected.abs().max()
        yield f"Ours, {mode}", f"{describe(timing, device)}; {speed:.2f}x stock's speed; differs from it by {error:.0e}"


@torch.no_grad()
def count_rows(size: int = ViewOptions.size) -> Rows:
    """What an uncompiled step asks of a GPU."""
    plan, networks = Plan(CUDA, torch.float16), Networks(REAL_UNET)
    with fake_cuda():
        stock = empty_weights(networks, plan).unet
        step = Step(stock, plan, size)
        denoise = step.stock_denoiser(stock)
        with Traffic() as theirs:
            step.run(denoise)
        with UNetDenoiser(VideoUNet(stock), plan).given(step.conditioning) as denoise, Traffic() as ours:
            step.run(denoise)
    for name, traffic in ("Stock diffusers", theirs), ("Ours", ours):
        counts = f"{traffic.operators:,} operators, {traffic.bytes / 1e9:.0f} GB, {traffic.flop / 1e12:.1f} TFLOP"
        yield f"{name}, counted at {size} px in float16", counts


def main() -> None:
    parser = device_parser(__doc__)
    parser.add_argument("--size", type=int)
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--no-counts", action="store_true")
    parser.add_argument("--narrow", action="store_true", help="time the tests' widths, as a check of this script")
    arguments = parser.parse_args()
    device = chosen_device(arguments)
    cuda = device.type == "cuda"
    # Stock has no low-memory plan, so on a card both sides hold everything.
    plan = Plan(device, torch.float16) if cuda else Plan.choose(device)
    size = arguments.size or (ViewOptions.size if cuda else CPU_SIZE)
    sizes = stand_ins.NARROW if arguments.narrow else REAL_UNET

    def rows() -> Rows:
        yield from time_rows(plan, sizes, size, not arguments.no_compile, arguments.repeats or (5 if cuda else 1))
        if not arguments.no_counts:
            yield from count_rows()

    print_table(device, rows())


if __name__ == "__main__":
    main()
