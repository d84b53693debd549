"""Times SV3D from one step to 21 decoded views and a distillation call, on random weights and with no network.

    python benchmarks/sampler.py [--device cuda:0] [--memory-gb 8] [--no-compile]

A GPU runs the real shapes at 576 px. A CPU runs the tests' narrow widths at 64 px, as a check of this script.
"""

import gc
import math
import time
import warnings

import numpy as np
import stand_ins
import torch
import torch.nn.functional as F
import unet
from einops import rearrange
from measuring import Rows, Timing, chosen_device, device_parser, measure, print_table
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from orbitmesh.sv3d.checkpoint import UNET_HEAD_WIDTH, Sizes
from orbitmesh.sv3d.memory import Plan
from orbitmesh.sv3d.model import SV3D
from orbitmesh.sv3d.sampler import guided
from orbitmesh_protocol.options import ViewOptions
from orbitmesh_protocol.orbit import FRAMES, Orbit

ORBIT = Orbit.named()
FUSED_KERNELS = (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION)


def random_picture(size: int) -> np.ndarray:
    return np.random.RandomState(0).randint(0, 256, (size, size, 3), np.uint8)


@torch.no_grad()
def guided_step(model: SV3D, size: int, repeats: int = 3) -> tuple[Timing, Tensor]:
    """One step's time, and its denoised latents."""
    conditioning = model.condition(random_picture(size), ORBIT)
    noise = torch.randn((FRAMES, *conditioning.latent.shape), generator=torch.Generator().manual_seed(0))
    z = (noise * math.hypot(unet.SIGMA, 1)).to(model.plan.device)
    with model.denoiser.given(conditioning) as denoise:
        return unet.timed(lambda: guided(denoise, z, unet.SIGMA), model.plan.device, repeats)


def whole_orbit(model: SV3D, size: int, options: ViewOptions) -> Timing:
    """From the framed picture to 21 decoded views."""

    def sample(steps: int) -> None:
        model.sample(random_picture(size), ORBIT, steps, sampler=options.sampler)

    sample(1)
    return measure(lambda: sample(options.step_count), model.plan.device, 1, warm=True)


def distillation(model: SV3D, size: int) -> Timing:
    """One call with every frame masked, which is the most that it can cost."""
    distil = model.distiller(random_picture(size))
    renders = torch.rand((FRAMES, 3, size, size), device=model.plan.device, requires_grad=True)
    mask = torch.ones_like(renders[:, :1])
    return measure(lambda: distil(renders, mask, ORBIT, torch.Generator()).backward(), model.plan.device, 1)


def attention_kernels(device: torch.device, size: int) -> Rows:
    """Each kernel on the first level's two attentions, to check the choices in sv3d/blocks.py."""
    pixels, heads = (size // 8) ** 2, Sizes.unet_width // UNET_HEAD_WIDTH
    qkv = torch.randn((FRAMES, pixels, 3, heads, UNET_HEAD_WIDTH), device=device, dtype=torch.float16)
    for sequences in ("frames heads pixels", "pixels heads frames"):
        q, k, v = rearrange(qkv, f"frames pixels qkv heads d -> qkv {sequences} d")
        for kernel in FUSED_KERNELS:
            try:
                with sdpa_kernel(kernel), warnings.catch_warnings(action="ignore"):
                    timing = measure(lambda: F.scaled_dot_product_attention(q, k, v), device, 9)  # noqa: B023
                result = f"{1e3 * timing.seconds:.2f} ms"
            except RuntimeError:
                result = "not available"
            yield f"{kernel.name.lower()}, {q.shape[2]:,} tokens", result


def rows(device: torch.device, compiled: bool = True) -> Rows:
    plan = Plan.choose(device)
    cuda = device.type == "cuda"
    sizes, size = (Sizes(), ViewOptions.size) if cuda else (stand_ins.NARROW, 64)
    yield "Model", f"random weights, {'real' if cuda else 'narrow'} shapes, {size} px"
    yield "Plan", "low memory" if plan.low_memory else "roomy"

    reference = None
    # Neither the stock forward pass nor float32 fits a small card.
    if not (cuda and plan.low_memory):
        yield from unet.time_rows(plan, sizes, size, compiled and cuda, repeats=5 if cuda else 1)
        gc.collect()
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            _, reference = guided_step(stand_ins.random_sv3d(Plan(device, low_memory=True), sizes), size, repeats=1)
        gc.collect()

    model = stand_ins.random_sv3d(plan, sizes)
    start = time.perf_counter()
    if compiled and model.compile(size):
        yield "Compiling", f"{time.perf_counter() - start:.0f} s"
    timing, denoised = guided_step(model, size)
    yield "Guided step, under this plan", str(timing)
    if reference is not None:
        yield "Its error against our float32", f"{(denoised - reference).abs().max() / reference.abs().max():.1e}"
    options = ViewOptions(steps=None if cuda else 2)
    yield f"{FRAMES} views, {options.step_count} steps, decoded", str(whole_orbit(model, size, options))
    yield "One distillation call", str(distillation(model, size))
    if cuda:
        yield from attention_kernels(device, size)


def main() -> None:
    arguments = device_parser(__doc__).parse_args()
    device = chosen_device(arguments)
    print_table(device, rows(device, not arguments.no_compile))


if __name__ == "__main__":
    main()
