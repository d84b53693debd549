"""Times SV3D's sampler against stock diffusers' video UNet, on random weights and with no network.

    python benchmarks/sampler.py [--device cuda:0] [--memory-gb 8] [--no-compile]

A GPU runs the real shapes at 576 px. A CPU runs the tests' narrow widths at 64 px, as a check of this script.
"""

import argparse
import gc
import math
import statistics
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import sdpa_kernel

from orbitmesh.runtime.devices import pick_device
from orbitmesh.sv3d.blocks import SPATIAL_KERNELS
from orbitmesh.sv3d.checkpoint import UNET_HEAD, Sizes
from orbitmesh.sv3d.memory import Plan
from orbitmesh.sv3d.model import SV3D
from orbitmesh.sv3d.networks import Networks
from orbitmesh.sv3d.sampler import guided
from orbitmesh_protocol.orbit import FRAMES, Orbit

TINY = Sizes(unet_width=64, vae_width=32, clip_width=160, clip_layers=2, context_width=96)
ORBIT = Orbit.named()
SIGMA = 2.0


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_gb: float | None  # all that PyTorch held on the GPU, weights included

    def __str__(self) -> str:
        return f"{self.seconds:.3f} s" + ("" if self.peak_gb is None else f", peak {self.peak_gb:.1f} GB")


def measure(work: Callable[[], object], device: torch.device, repeats: int = 3, warm: bool = False) -> Timing:
    """The median of `repeats` runs, after one that is not counted unless the work is `warm` already."""
    cuda, seconds = device.type == "cuda", []
    if not warm:
        work()
    if cuda:
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        if cuda:
            torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - start)
    return Timing(statistics.median(seconds), torch.cuda.max_memory_reserved(device) / 1e9 if cuda else None)


def random_networks(plan: Plan, tiny: bool) -> Networks:
    """Weights that keep activations near unit size, and that are the same in float16 and float32."""

    def weight(name: str, shape: torch.Size) -> Tensor:
        generator = torch.Generator(plan.device).manual_seed(zlib.crc32(name.encode()))
        normal = torch.randn(shape, generator=generator, device=plan.device)
        if len(shape) > 1:
            return (normal / math.sqrt(math.prod(shape[1:]))).half()
        return (0.1 * normal + name.endswith("weight")).half()

    networks = Networks(TINY if tiny else Sizes())
    networks.fill(weight, plan)
    return networks


def random_model(device: str | torch.device, tiny: bool, plan: Plan | None = None) -> SV3D:
    """sv3d_p with random weights, under the plan that a real checkpoint would get."""
    plan = plan or Plan.choose(pick_device(str(device)))
    return SV3D.from_networks(random_networks(plan, tiny), plan)


def random_picture(size: int) -> np.ndarray:
    return np.random.RandomState(0).randint(0, 256, (size, size, 3), np.uint8)


@torch.no_grad()
def stock_step(plan: Plan, tiny: bool, size: int) -> Timing:
    """Both guidance branches through diffusers' own forward pass, which does the same work for one vector a video."""
    plan = Plan(plan.device, plan.dtype)
    unet = random_networks(plan, tiny).unet
    x, context, ids = (
        torch.randn(shape, device=plan.device, dtype=plan.dtype)
        for shape in ((2, FRAMES, 8, size // 8, size // 8), (2, 1, unet.config.cross_attention_dim), (2, 5))
    )
    return measure(lambda: unet(x, math.log(SIGMA) / 4, context, ids), plan.device)


@torch.no_grad()
def guided_step(model: SV3D, size: int, repeats: int = 3) -> tuple[Timing, Tensor]:
    """One step's time, and its denoised latents."""
    conditioning = model.condition(random_picture(size), ORBIT)
    noise = torch.randn((FRAMES, *conditioning.latent.shape), generator=torch.Generator().manual_seed(0))
    z = (noise * math.hypot(SIGMA, 1)).to(model.plan.device)
    with model.denoiser.given(conditioning) as denoise:
        denoised = guided(denoise, z, SIGMA).cpu()
        return measure(lambda: guided(denoise, z, SIGMA), model.plan.device, repeats, warm=True), denoised


def relative_error(ours: Tensor, reference: Tensor) -> float:
    return float((ours - reference).abs().max() / reference.abs().max())


def whole_orbit(model: SV3D, size: int, steps: int = 50) -> Timing:
    """From the framed picture to 21 decoded views."""
    model.sample(random_picture(size), ORBIT, steps=1)
    return measure(lambda: model.sample(random_picture(size), ORBIT, steps), model.plan.device, 1, warm=True)


def distillation(model: SV3D, size: int) -> Timing:
    """One call with every frame masked, which is the most that it can cost."""
    distil = model.distiller(random_picture(size))
    renders = torch.rand((FRAMES, 3, size, size), device=model.plan.device, requires_grad=True)
    mask = torch.ones_like(renders[:, :1])
    return measure(lambda: distil(renders, mask, ORBIT, torch.Generator()).backward(), model.plan.device, 1)


def attention_kernels(device: torch.device, size: int) -> Iterator[tuple[str, str]]:
    """Each kernel on the first level's two attentions, to check the order of preference in sv3d/blocks.py."""
    pixels, heads = (size // 8) ** 2, Sizes.unet_width // UNET_HEAD
    qkv = torch.randn((FRAMES, pixels, 3, heads, UNET_HEAD), device=device, dtype=torch.float16)
    for sequences in (qkv, qkv.transpose(0, 1)):
        q, k, v = sequences.permute(2, 0, 3, 1, 4)
        for kernel in SPATIAL_KERNELS[:-1]:
            try:
                with sdpa_kernel(kernel), warnings.catch_warnings(action="ignore"):
                    timing = measure(lambda: F.scaled_dot_product_attention(q, k, v), device, 9)  # noqa: B023
                result = f"{1e3 * timing.seconds:.2f} ms"
            except RuntimeError:
                result = "not available"
            yield f"{kernel.name.lower()}, {q.shape[2]:,} tokens", result


def rows(device: torch.device, compiled: bool = True, steps: int = 50) -> Iterator[tuple[str, str]]:
    """(what, result) for each measurement, as it is made."""
    plan = Plan.choose(device)
    tiny = device.type != "cuda"
    size, precision = 64 if tiny else 576, str(plan.dtype).removeprefix("torch.")
    yield "Model", f"random weights, {'narrow' if tiny else 'real'} shapes, {size} px, {precision}"
    yield "Plan", "low memory" if plan.low_memory else "everything on the device"

    stock = reference = None
    # Neither the stock forward pass nor float32 fits a small card.
    if tiny or not plan.low_memory:
        stock = stock_step(plan, tiny, size)
        yield "Guided step, stock diffusers", str(stock)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            _, reference = guided_step(random_model(device, tiny, Plan(device, low_memory=True)), size, repeats=1)
        gc.collect()

    def step(name: str, model: SV3D) -> Iterator[tuple[str, str]]:
        timing, denoised = guided_step(model, size)
        if stock is None or reference is None:
            yield name, f"{timing}; stock and float32 not measured in this memory"
            return
        yield name, f"{timing}; {stock.seconds / timing.seconds:.2f}x stock's speed"
        if not tiny:
            yield f"{name}: error against our float32", f"{relative_error(denoised, reference):.1e}"

    model = random_model(device, tiny, plan)
    yield from step("Guided step, ours", model)
    if tiny and reference is not None:
        _, halved = guided_step(random_model(device, tiny, Plan(device, torch.float16)), size, repeats=1)
        yield "Guided step in float16: error against our float32", f"{relative_error(halved, reference):.1e}"
    start = time.perf_counter()
    if compiled and model.compile(size):
        yield "Compiling", f"{time.perf_counter() - start:.0f} s"
        yield from step("Guided step, ours, compiled", model)
    yield f"{FRAMES} views, {steps} steps, decoded", str(whole_orbit(model, size, steps))
    yield "One distillation call", str(distillation(model, size))
    if not tiny:
        yield from attention_kernels(device, size)


def device_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--memory-gb", type=float, help="cap PyTorch's share of the GPU, to act as a smaller card")
    parser.add_argument("--no-compile", action="store_true")
    return parser


def chosen_device(arguments: argparse.Namespace) -> torch.device:
    device = pick_device(arguments.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        if arguments.memory_gb:
            total = torch.cuda.get_device_properties(device).total_memory
            torch.cuda.set_per_process_memory_fraction(min(1.0, arguments.memory_gb * 1e9 / total), device)
    return device


def print_table(device: torch.device, table: Iterator[tuple[str, str]]) -> None:
    cuda = device.type == "cuda"
    hardware = torch.cuda.get_device_name(device) if cuda else f"CPU, {torch.get_num_threads()} threads"
    print(f"| Measurement | {hardware}, torch {torch.__version__} |\n|---|---|")
    for name, result in table:
        print(f"| {name} | {result} |", flush=True)
    print(flush=True)


def main() -> None:
    parser = device_parser(__doc__)
    parser.add_argument("--steps", type=int, default=50)
    arguments = parser.parse_args()
    device = chosen_device(arguments)
    print_table(device, rows(device, not arguments.no_compile, arguments.steps))


if __name__ == "__main__":
    main()
