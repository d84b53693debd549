import pytest
import torch

from orbitmesh.render import backends


@pytest.fixture(
    params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("libraries", marks=pytest.mark.gpu)]
)
def device(request, monkeypatch):
    """Runs a test with the built-in pair on each device, and with nvdiffrast and tiny-cuda-nn."""
    device = torch.device("cpu" if request.param == "cpu" else "cuda")
    if request.param != "libraries":
        monkeypatch.setattr(backends, "_installed", lambda name: None)
    elif set(backends.in_use(device).values()) == {"built-in"}:
        pytest.skip("needs nvdiffrast or tiny-cuda-nn")
    return device
