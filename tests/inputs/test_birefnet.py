"""The right answers here were computed once with the authors' code (github.com/ZhengPeng7/BiRefNet, 25cb930)."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save
from tiny_birefnet import TINY, picture, weights_for

from orbitmesh.events import ignore
from orbitmesh.inputs.birefnet import model
from orbitmesh.inputs.birefnet.network import BiRefNet, Sizes
from orbitmesh_protocol.errors import OrbitmeshError

EXPECTED = np.array(Image.open(Path(__file__).parent / "data" / "tiny_birefnet_alpha.png"), int)


@pytest.fixture(scope="module")
def weights():
    with torch.device("meta"):
        network = BiRefNet(TINY)
    return weights_for(network) | {"decoder.conv_ms_spvn_4.bias": torch.zeros(1)}  # only training uses this


@pytest.fixture(autouse=True)
def no_matting_model(hub, weights):
    """Here the mock hub has it."""
    hub.files[model.FILE] = save(weights)


def test_the_full_network_has_the_published_names_and_shapes():
    with torch.device("meta"):
        lines = sorted(f"{name} {list(tensor.shape)}" for name, tensor in BiRefNet(Sizes()).state_dict().items())
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    assert (len(lines), digest) == (718, "1ed1ace2eb4c783f328dffb0b160b7220e1e71df195813c247c181a7c512021c")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_downloads_with_progress_answers_as_the_authors_code_and_stays_loaded(device, hub, monkeypatch):
    events, matting = [], model.Matting(torch.device(device), TINY)
    assert np.abs(matting(picture(), events.append) - EXPECTED).max() <= (1 if device == "cpu" else 4)
    assert events[-1].stage == "download" and events[-1].done == events[-1].total == len(hub.files[model.FILE])
    assert {request.rpartition("/")[2] for request in hub.requests} == {model.FILE}  # no code
    monkeypatch.delattr(model, "load_network")
    assert matting(picture()[:50, :90], ignore).shape == (50, 90)


def test_a_full_card_leaves_the_work_to_the_cpu(monkeypatch):
    def predict(network, picture, device, real=model._predict):
        if device.type == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(network, picture, device)

    monkeypatch.setattr(model, "_predict", predict)
    assert np.abs(model.Matting(torch.device("cuda"), TINY)(picture(), ignore) - EXPECTED).max() <= 1


@pytest.mark.parametrize("fault", ["truncated", "a tensor short", "another shape"])
def test_other_weights_are_refused(fault, hub, weights):
    name = "decoder.conv_out1.0.weight"
    hub.files[model.FILE] = {
        "truncated": lambda: hub.files[model.FILE][:-9],
        "a tensor short": lambda: save({key: value for key, value in weights.items() if key != name}),
        "another shape": lambda: save(weights | {name: torch.zeros(3)}),
    }[fault]()
    with pytest.raises(OrbitmeshError, match="hf cache rm"):
        model.Matting(sizes=TINY)(picture(), ignore)
