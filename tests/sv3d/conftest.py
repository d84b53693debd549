import functools

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from mock_hub import MockHub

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
def golden():
    return lambda name="sv3d_p": dict(np.load(DATA / f"golden_{name.removeprefix('sv3d_')}.npz"))


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Points huggingface_hub at a mock, with an empty cache and no login."""
    server = MockHub()
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_TOKEN_PATH": str(tmp_path / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_ETAG_TIMEOUT": 10**9,
        "DOWNLOAD_CHUNK_SIZE": 2**16,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.stop()
