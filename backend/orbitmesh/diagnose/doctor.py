"""What this machine has, and what to do about anything missing. Nothing here uses the network."""

import platform
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch

from orbitmesh_protocol import __version__

from ..reconstruct.perceptual import VGG_FILE, VGG_REPO
from ..render.backends import in_use
from ..runtime import weights
from ..runtime.devices import pick_device

TOPIC_WIDTH = 12
LIBRARIES = {  # part: name, module, install page, caveat
    "rasteriser": (
        "nvdiffrast",
        "nvdiffrast",
        "https://nvlabs.github.io/nvdiffrast/",
        " Its licence allows research and evaluation only.",
    ),
    "encoder": ("tiny-cuda-nn", "tinycudann", "https://github.com/NVlabs/tiny-cuda-nn", ""),
}


@dataclass(frozen=True)
class Finding:
    topic: str
    state: str
    advice: str = ""
    sound: bool = True  # False for a result that is wrong, as opposed to a part that is missing

    def __str__(self) -> str:
        advice = f"\n{'':{TOPIC_WIDTH}}{self.advice}" if self.advice else ""
        return f"{self.topic:{TOPIC_WIDTH}}{self.state}{advice}"


def examine(device_name: str | None, model: str, checkpoint: Path | None) -> list[Finding]:
    device = pick_device(device_name)
    return [
        Finding("orbitmesh", f"{__version__}, Python {platform.python_version()}, PyTorch {torch.__version__}"),
        _device(device),
        _sv3d(model, checkpoint),
        _vgg(),
        *(_library(part, used, device) for part, used in in_use(device).items()),
    ]


def _device(device: torch.device) -> Finding:
    gpus = torch.cuda.device_count()
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        return Finding("Device", f"{device} of {gpus}: {card.name}, {card.total_memory / 2**30:.0f} GB")
    if gpus:
        remedy = "Leave out --device to use the GPU."
    elif sys.platform == "darwin":
        remedy = "Send those jobs to a machine with an NVIDIA GPU, with --backend."
    elif torch.version.cuda is None:
        remedy = "This PyTorch has no CUDA: with an NVIDIA GPU, get one from https://pytorch.org/get-started/locally/"
    else:
        remedy = f"PyTorch finds no GPU: check that `nvidia-smi` shows one, and a driver for CUDA {torch.version.cuda}."
    return Finding("Device", "cpu: fine for `reconstruct`, too slow for `generate` and `views`", remedy)


def _sv3d(model: str, checkpoint: Path | None) -> Finding:
    status = weights.sv3d_status(model, checkpoint)
    if status == "ready":
        return Finding(
            "SV3D", f"{model}, {checkpoint or weights.cached(weights.SV3D_REPO, weights.sv3d_filename(model))}"
        )
    if status == "download":
        advice = f"The first run downloads it, once you have accepted the terms at {weights.SV3D_PAGE}"
    else:
        advice = f"Accept the terms at {weights.SV3D_PAGE} and run `uvx hf auth login`, or pass --checkpoint FILE."
    return Finding("SV3D", f"{model} is missing; `reconstruct` works without it", advice)


def _vgg() -> Finding:
    if path := weights.cached(VGG_REPO, VGG_FILE):
        return Finding("VGG", str(path))
    return Finding("VGG", "is missing", f"The first mesh downloads it from {VGG_REPO} on Hugging Face, with no login.")


def _library(part: str, used: str, device: torch.device) -> Finding:
    name, module, page, caveat = LIBRARIES[part]
    if used == name or device.type != "cuda":
        advice = ""
    elif find_spec(module):
        advice = f"{name} is installed but does not load. Build it again for this PyTorch and GPU: {page}"
    else:
        advice = f"Optional: {name}, from {page}{caveat}"
    return Finding(part.capitalize(), used, advice)
