import functools

import numpy as np
import pytest
import torch

from orbitmesh.sv3d import memory
from orbitmesh.sv3d.memory import Plan
from orbitmesh.sv3d.model import SV3D
from tiny_checkpoint import DATA, tiny_checkpoint


@pytest.fixture(scope="package")
def tiny():
    """Loads the tiny checkpoint through the real loader, once for each variant and plan."""

    @functools.cache
    def load(variant, plan):
        return SV3D.load(tiny_checkpoint(variant), plan=plan)

    return lambda variant="sv3d_p", device="cpu", **plan: load(variant, Plan(torch.device(device), **plan))


@pytest.fixture
def branches_in_turn(monkeypatch):
    """Has the low-memory plan treat the tests' small pictures as it treats those of 576 px."""
    monkeypatch.setattr(memory, "_TRAINED_LATENT_PIXELS", 8 * 8)


@pytest.fixture
def golden():
    return lambda name="sv3d_p": dict(np.load(DATA / f"golden_{name.removeprefix('sv3d_')}.npz"))
