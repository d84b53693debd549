"""Our results against those of Stability's sampling script on the tiny checkpoint."""

import json

import numpy as np
import pytest
import torch

from orbitmesh.events import ignore
from orbitmesh.sv3d.autoencoder import LATENT_SCALE
from orbitmesh.sv3d.conditioning import camera_angles, clip_pixels
from orbitmesh.sv3d.sampler import SOLVERS, guidance, guided, noise_levels, sample_latents
from orbitmesh_protocol.orbit import Orbit
from tiny_checkpoint import DATA, tiny_tensor

TOLERANCE = 1e-4
both_variants = pytest.mark.parametrize("variant", ["sv3d_p", "sv3d_u"])


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def error(ours, expected):
    ours = ours.cpu().numpy() if torch.is_tensor(ours) else np.asarray(ours)
    assert ours.shape == expected.shape
    return np.abs(ours - expected).max() / np.abs(expected).max()


def orbit_of(gold):
    return Orbit(gold["elevations_deg"], gold["azimuths_deg"]) if "azimuths_deg" in gold else None


def denoiser_error(model, gold):
    z = torch.tensor(gold["denoiser_x"], device=model.plan.device)
    with model.denoiser.given(model.condition(gold["image"], orbit_of(gold))) as denoise:
        return error(denoise(z, float(gold["denoiser_sigma"])).flatten(0, 1), gold["denoiser_out"])


def test_the_tiny_weights_follow_the_recipe():
    shapes = json.loads((DATA / "tiny_keys_p.json").read_text())
    for key, values in json.loads((DATA / "tiny_config.json").read_text())["recipe_first_values"].items():
        assert tiny_tensor(key, shapes[key]).ravel()[:3].tolist() == values


@both_variants
def test_schedule_and_guidance(golden, variant):
    gold = golden(variant)
    np.testing.assert_allclose(noise_levels(int(gold["steps"])), gold["sigmas"], rtol=1e-5)
    np.testing.assert_allclose(noise_levels(50), gold["sigmas_50"], rtol=1e-5)
    assert error(guidance(torch.device("cpu")), gold["guidance"]) < TOLERANCE


def test_camera_angles(golden):
    gold = golden()
    polars, azimuths = camera_angles(orbit_of(gold))
    assert error(polars, gold["polars_rad"]) < TOLERANCE
    assert error(azimuths, gold["azimuths_rad"]) < TOLERANCE


@both_variants
def test_conditioning(tiny, golden, variant):
    gold, model = golden(variant), tiny(variant)
    conditioning = model.condition(gold["image"], orbit_of(gold))
    assert model.variant == variant
    assert error(conditioning.context, gold["clip_embedding"]) < TOLERANCE
    assert error(conditioning.latent, gold["cond_latent"]) < TOLERANCE
    assert error(conditioning.vector, gold["vector"]) < TOLERANCE


def test_conditioning_at_the_real_size(tiny, golden):
    gold = golden("576")
    pixels = torch.tensor(gold["image"]).permute(2, 0, 1) / 127.5 - 1
    assert error(clip_pixels(pixels[None])[0], gold["clip_pixels"]) < TOLERANCE
    conditioning = tiny().condition(gold["image"], Orbit.named())
    assert error(conditioning.context, gold["clip_embedding"]) < TOLERANCE
    assert error(conditioning.latent, gold["cond_latent"]) < TOLERANCE


@both_variants
def test_unet(tiny, golden, variant):
    gold, unet = golden(variant), tiny(variant).denoiser.unet
    x, time, context, vector = (
        torch.tensor(gold[f"unet_{name}"]).unflatten(0, (2, 21)).transpose(0, 1) for name in ("x", "t", "context", "y")
    )
    out = unet(x.permute(0, 1, 3, 4, 2).contiguous(), time[0], unet.constants(context[0, :, 0], vector))
    assert error(out.permute(1, 0, 4, 2, 3).flatten(0, 1), gold["unet_out"]) < TOLERANCE


@both_variants
def test_denoiser_sampler_and_decoder(tiny, golden, variant):
    gold, model = golden(variant), tiny(variant)
    assert denoiser_error(model, gold) < TOLERANCE
    with model.denoiser.given(model.condition(gold["image"], orbit_of(gold))) as denoise:
        mixed = guided(denoise, torch.tensor(gold["denoiser_x"]), float(gold["denoiser_sigma"]))
        latents = sample_latents(denoise, torch.tensor(gold["noise"]), int(gold["steps"]), SOLVERS["euler"], ignore)
    assert error(mixed, gold["denoiser_guided"]) < TOLERANCE
    assert error(latents, gold["latents"]) < TOLERANCE
    decoded = model.autoencoder.decode(latents[gold["frame_indices"]] / LATENT_SCALE)
    assert error(decoded, gold["decoded"]) < TOLERANCE


@pytest.mark.parametrize(("variant", "plan"), [("sv3d_p", {}), ("sv3d_u", {}), ("sv3d_p", {"low_memory": True})])
def test_frames(tiny, golden, variant, plan):
    gold = golden(variant)
    frames = tiny(variant, **plan).sample(gold["image"], orbit_of(gold), int(gold["steps"]), gold["noise"])
    assert frames.dtype == np.uint8
    assert np.abs(frames.astype(int) - gold["frames_uint8"]).max() <= 1
    assert np.array_equal(frames[20], gold["image"])


def test_the_low_memory_plan_denoises_alike(tiny, golden, branches_in_turn):
    assert denoiser_error(tiny(low_memory=True), golden()) < TOLERANCE


def test_the_operators_that_a_gpu_or_a_trainer_takes_denoise_alike(tiny, golden):
    with torch.enable_grad():
        assert denoiser_error(tiny(), golden()) < TOLERANCE


def test_float16_is_as_close_as_upstreams(tiny, golden):
    """Stability's own denoiser is off by 2e-3 in float16."""
    assert 1e-5 < denoiser_error(tiny(dtype=torch.float16), golden()) < 4e-3


@pytest.mark.gpu
@pytest.mark.parametrize("low_memory", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, TOLERANCE), (torch.float16, 4e-3)])
def test_denoiser_on_cuda(tiny, golden, branches_in_turn, dtype, tolerance, low_memory):
    model = tiny(device="cuda", dtype=dtype, low_memory=low_memory)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert denoiser_error(model, golden()) < tolerance
    assert all(weight.is_cuda != low_memory for weight in model.denoiser.unet.parameters())


@pytest.mark.gpu
def test_compiled_denoiser_on_cuda(tiny, golden):
    model = tiny(device="cuda", dtype=torch.float16)
    assert model.compile(64)
    assert denoiser_error(model, golden()) < 4e-3
