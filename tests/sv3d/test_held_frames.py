"""Holding frames, with a denoiser that could draw either of two backs."""

import dataclasses
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from oracle import PATCH, oracle
from orbitmesh.sv3d import holding
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.orbit import Orbit

BACK, SEES_THE_BACK = 10, slice(6, 15)
SEEDS = range(20)


def video(colour):
    frames = np.full((21, 64, 64, 3), 255, np.uint8)
    frames[:, 12:52, 12:52] = 120
    frames[SEES_THE_BACK, 20:44, 20:44] = colour
    return frames


VIDEOS = {"red": video((200, 40, 40)), "blue": video((40, 40, 200))}


class TwoBacks:
    """The exact denoiser for two equally likely videos whose every pixel varies a little."""

    spread = 0.02

    @contextmanager
    def given(self, conditioning):
        pixels = torch.tensor(np.stack(list(VIDEOS.values()))).permute(0, 1, 4, 2, 3)
        means = F.pixel_unshuffle(pixels / 127.5 - 1, PATCH).double()

        def denoise(z, sigma):
            variance = sigma**2 + self.spread**2
            chances = (-(z - means).square().sum((1, 2, 3, 4)) / (2 * variance)).softmax(0)
            mean = torch.tensordot(chances, means, 1)
            return (mean + self.spread**2 / variance * (z - mean)).float().expand(2, *z.shape)

        yield denoise


MODEL = dataclasses.replace(oracle(None), denoiser=TwoBacks())


def back_drawn(seed, given=None, sampler="dpmpp"):
    held = {BACK: VIDEOS[given][BACK]} if given else None
    frames = MODEL.sample(VIDEOS["red"][-1], Orbit.named(), 25, seed=seed, sampler=sampler, held=held)
    if given:
        assert np.array_equal(frames[BACK], held[BACK])
    neighbours = [view for view in range(21) if view != BACK]
    (name,) = (name for name, each in VIDEOS.items() if np.abs(frames[neighbours] - 1.0 * each[neighbours]).max() < 30)
    return name


def test_left_alone_the_denoiser_draws_either_back():
    assert {back_drawn(seed) for seed in SEEDS[:8]} == set(VIDEOS)


@pytest.mark.parametrize(("given", "sampler"), [("red", "dpmpp"), ("blue", "dpmpp"), ("blue", "euler")])
def test_the_given_back_decides_for_its_neighbours_too(given, sampler):
    assert {back_drawn(seed, given, sampler) for seed in SEEDS} == {given}


def test_replacing_the_frame_alone_would_not_decide(monkeypatch):
    monkeypatch.setattr(holding, "LEAN", 0)
    assert any(back_drawn(seed, "red") == "blue" for seed in SEEDS)


@pytest.mark.parametrize(
    ("held", "words"), [({20: VIDEOS["red"][0]}, "0 to 19"), ({3: np.zeros((128, 128, 3), np.uint8)}, "size")]
)
def test_a_frame_that_cannot_be_held_is_refused(held, words):
    with pytest.raises(OrbitmeshError, match=words):
        MODEL.sample(VIDEOS["red"][-1], Orbit.named(), 2, held=held)
