import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import known_prop
from orbitmesh.asset.build import build_preview, build_props
from orbitmesh.events import ignore
from orbitmesh.reconstruct.stages import Guides, reconstruct
from orbitmesh_protocol.options import MeshOptions
from pretend_gpu import DEVICE, PretendGpu, move_to_pretend_gpu


def test_the_pretend_gpu_refuses_what_cuda_refuses():
    with PretendGpu():
        there = torch.ones(3, device=DEVICE)
        for mistake in (lambda: there * 2 + torch.ones(3), there.numpy, lambda: torch.ones(3)[there.long()]):
            with pytest.raises(AssertionError):
                mistake()
        assert (there[torch.tensor([0])] + torch.tensor(1)).cpu().numpy() == 2


def test_every_tensor_is_on_the_right_device_from_views_to_prop(perceptual):
    toy, options = known_prop.toy_presets()["best"], MeshOptions(triangles=1000, texture_size=64, origin="orbit")
    preset = replace(toy, fine=replace(toy.fine, distill_steps=2))
    perceptual = copy.deepcopy(perceptual)
    with PretendGpu():
        guides = Guides(
            move_to_pretend_gpu(perceptual),
            lambda frames: np.broadcast_to(np.float32([0, 0, 1]), frames.shape).copy(),
            lambda renders, mask, orbit, generator: (renders * mask).mean(),
        )
        surface = reconstruct(
            known_prop.views(), preset, guides, DEVICE, options, ignore, lambda s: build_preview(s, options)
        )
        assert surface.vertices.device == DEVICE
        (prop,) = build_props(surface, options)
    assert np.abs(known_prop.distance(prop.vertices)).mean() < 0.015
