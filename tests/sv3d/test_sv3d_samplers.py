"""DPM++ 2M against Euler, by their distance from the converged answer."""

import dataclasses
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from diffusers import EDMDPMSolverMultistepScheduler

from oracle import oracle
from orbitmesh.events import Progress, ignore
from orbitmesh.sv3d.convergence import compare_samplers
from orbitmesh.sv3d.sampler import SIGMA_MAX, SOLVERS, guided, sample_latents
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import SAMPLERS, default_steps
from orbitmesh_protocol.orbit import Orbit
from solver_problems import gaussian_mixture, narrow_model

PICTURE = np.zeros((64, 64, 3), np.uint8)
qualities = pytest.mark.parametrize(("quality", "most_steps", "euler_steps"), [("standard", 25, 50), ("draft", 16, 20)])


def assert_dpmpp_is_closer(problem, quality, most_steps, euler_steps):
    steps = default_steps(quality, "dpmpp")
    assert steps <= most_steps
    assert problem.error("dpmpp", steps) < problem.error("euler", euler_steps)


@qualities
@pytest.mark.parametrize("seed", range(3))
def test_dpmpp_is_closer_on_an_exact_denoiser(seed, quality, most_steps, euler_steps):
    assert_dpmpp_is_closer(gaussian_mixture(seed), quality, most_steps, euler_steps)


@qualities
def test_dpmpp_is_closer_on_the_narrow_model(tiny, quality, most_steps, euler_steps):
    assert_dpmpp_is_closer(narrow_model(tiny()), quality, most_steps, euler_steps)


def test_dpmpp_takes_the_same_steps_as_diffusers_scheduler():
    problem, solver = gaussian_mixture(0), SOLVERS["dpmpp"]
    scheduler = EDMDPMSolverMultistepScheduler(sigma_min=solver.sigma_min, sigma_max=SIGMA_MAX, sigma_data=1.0)
    scheduler.precondition_outputs = lambda z, denoised, sigma: denoised
    scheduler.set_timesteps(25)
    z = problem.noise * SIGMA_MAX
    for time, sigma in zip(scheduler.timesteps, scheduler.sigmas[:-1], strict=True):
        z = scheduler.step(guided(problem.denoise, z, float(sigma)), time, z).prev_sample
    torch.testing.assert_close(sample_latents(problem.denoise, problem.noise, 25, solver, ignore), z, atol=1e-3, rtol=0)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_the_fewest_steps_end_on_the_denoisers_answer(sampler, steps):
    model = oracle(lambda orbit, size: np.full((21, size, size, 3), 90, np.uint8))
    assert (model.sample(PICTURE, Orbit.named(), steps, sampler=sampler)[:20] == 90).all()


def test_an_unknown_sampler_is_named():
    with pytest.raises(OrbitmeshError, match="dpmpp, euler"):
        oracle(None).sample(PICTURE, Orbit.named(), sampler="heun")


def test_an_owner_of_the_weights_can_compare_the_samplers():
    def denoise(z, sigma):
        """Exact for latents that are Gaussian with a deviation of 0.5."""
        return (z * 0.25 / (0.25 + sigma**2)).expand(2, *z.shape)

    model = dataclasses.replace(oracle(None), denoiser=SimpleNamespace(given=lambda *_: nullcontext(denoise)))
    events = []
    dpmpp, euler = compare_samplers(model.sample, PICTURE, Orbit.named(), report=events.append)
    assert (dpmpp.sampler, dpmpp.steps, euler.sampler, euler.steps) == ("dpmpp", 25, "euler", 50)
    assert 0 < dpmpp.rms_levels < euler.rms_levels
    assert list(dict.fromkeys(events)) == [Progress("views", step, 175) for step in range(176)]
