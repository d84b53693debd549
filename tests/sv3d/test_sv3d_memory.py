"""The memory plans: which is chosen, what each holds at the real size, and changing to the smaller."""

import numpy as np
import pytest
import torch

from counting import CUDA, LiveBytes, Traffic, fake_cuda
from orbitmesh.sv3d.checkpoint import Sizes
from orbitmesh.sv3d.memory import LOW_MEMORY_BYTES, ROOMY_BYTES, Plan
from orbitmesh.sv3d.model import SV3D
from orbitmesh.sv3d.networks import Networks
from orbitmesh_protocol.orbit import Orbit
from sv3d_on_paper import ALLOCATOR_SLACK, RECONSTRUCTION_BYTES, card_bytes, peak_bytes
from tiny_checkpoint import tiny_checkpoint

VAE_BYTES, UNET_BYTES = 4 * 83e6, 2 * 1.4e9


@pytest.mark.parametrize(
    ("free_gb", "total_gb", "fraction", "low_memory"),
    [(7, 8, 1, True), (11, 12, 1, True), (23, 24, 1, False), (9, 24, 1, True), (79, 80, 0.1, True)],
)
def test_the_plan_follows_the_memory_that_may_be_used(monkeypatch, free_gb, total_gb, fraction, low_memory):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free_gb * 1e9, total_gb * 1e9))
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda _: fraction)
    assert Plan.choose(torch.device("cuda", 0)) == Plan(torch.device("cuda", 0), torch.float16, low_memory)


@pytest.mark.parametrize(("low_memory", "bfloat16"), [(False, True), (True, False)])
def test_each_plan_fits_its_threshold_at_the_real_size(low_memory, bfloat16):
    peaks = peak_bytes(low_memory, bfloat16)
    assert card_bytes(max(peaks.values()) + RECONSTRUCTION_BYTES) <= (LOW_MEMORY_BYTES if low_memory else ROOMY_BYTES)
    assert peaks["sampling"] > VAE_BYTES + UNET_BYTES
    assert (peaks["idle"] < 2 * VAE_BYTES) == low_memory
    assert VAE_BYTES < peaks["idle after use_less_memory"] < 2 * VAE_BYTES


def test_the_counters_on_sums_of_known_size():
    with fake_cuda(), LiveBytes("cuda") as live:
        x = torch.empty(1000, device=CUDA)
        with Traffic() as traffic:
            y = x[:500] + x[:1].expand(500)
        del x
        assert (live.peak, live.now) == (6000, y.nbytes)
    assert (traffic.operators, traffic.bytes) == (1, 2000 + 4 + 2000)


def test_fake_backpropagation_holds_as_much_as_the_real(tiny):
    def peak(encoder):
        with LiveBytes("cpu") as live:
            pixels = torch.zeros(1, 3, 64, 64).requires_grad_()
            moments = encoder(pixels)
            torch.autograd.grad(moments, pixels, torch.ones_like(moments))
        return live.peak

    encoder = tiny().autoencoder.moments
    real = peak(encoder)
    with fake_cuda():
        assert peak(encoder) == pytest.approx(real, rel=0.1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_the_smaller_plan_draws_the_same_views(device, branches_in_turn):
    model = SV3D.load(tiny_checkpoint(), plan=Plan(torch.device(device)))
    picture = np.random.RandomState(0).randint(0, 256, (64, 64, 3), np.uint8)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        roomy = model.sample(picture, Orbit.named(), steps=1)
        assert model.use_less_memory()
        frugal = model.sample(picture, Orbit.named(), steps=1)
    assert np.abs(frugal.astype(int) - roomy).max() <= 1
    assert model.plan.low_memory and model.denoiser.plan == model.embed.plan == model.plan
    assert not any(weight.is_cuda for weight in (*model.denoiser.unet.parameters(), *model.embed.clip.parameters()))
    assert not model.use_less_memory()


@pytest.mark.gpu
@pytest.mark.parametrize("low_memory", [False, True])
def test_the_count_bounds_what_a_card_holds(low_memory):
    plan = Plan(CUDA, torch.float16, low_memory)
    if not low_memory and Plan.choose(CUDA).low_memory:
        pytest.skip("the card is too small for the roomy plan")
    counted = max(peak_bytes(low_memory, torch.cuda.is_bf16_supported(including_emulation=False)).values())
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(CUDA)
    before = torch.cuda.memory_allocated(CUDA)
    networks = Networks(Sizes())
    networks.fill(lambda name, shape: torch.zeros(shape, dtype=plan.dtype), plan)
    model, picture = SV3D.from_networks(networks, plan), np.zeros((576, 576, 3), np.uint8)
    del networks
    model.sample(picture, Orbit.named(), steps=1)
    renders = torch.zeros((21, 3, 576, 576), device=CUDA)
    model.distiller(picture)(renders, torch.ones_like(renders[:, :1]), Orbit.named(), torch.Generator())
    assert torch.cuda.max_memory_allocated(CUDA) - before <= ALLOCATOR_SLACK * counted
