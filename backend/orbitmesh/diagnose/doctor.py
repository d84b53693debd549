"""What this machine has, and what to do about anything missing. Nothing here uses the network."""

import platform
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch

from orbitmesh_protocol import __version__

from ..inputs import normals
from ..inputs.birefnet import model as birefnet
from ..reconstruct.perceptual import VGG_FILE, VGG_REPO
from ..render.backends import in_use
from ..runtime import weights
from ..runtime.devices import LEAST_MEMORY_GB, choose_device, usable_gpus

TOPIC_WIDTH = 12
LIBRARIES = {  # part: name, module, caveat
    "rasteriser": (
        "nvdiffrast",
        "nvdiffrast",
        " Its licence allows research and evaluation only.",
    ),
    "encoder": ("tiny-cuda-nn", "tinycudann", ""),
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
    device, advice = choose_device(device_name)
    return [
        Finding("orbitmesh", f"{__version__}, Python {platform.python_version()}, PyTorch {torch.__version__}"),
        _device(device, advice),
        _sv3d(model, checkpoint),
        _open_weights("VGG", VGG_REPO, VGG_FILE, "The first mesh"),
        _open_weights("BiRefNet", birefnet.REPO, birefnet.FILE, "The first picture that needs cutting out"),
        _open_weights("Marigold", normals.REPO, normals.FILES[-1], "The first mesh at --quality best"),
        *(_library(part, used, device) for part, used in in_use(device).items()),
    ]


def _device(device: torch.device, advice: str) -> Finding:
    if device.type != "cuda":
        advice = advice or ("Leave out --device to use the GPU." if usable_gpus() else "")
        return Finding("Device", "cpu: fine for `reconstruct`, too slow for `generate` and `views`", advice)
    card = torch.cuda.get_device_properties(device)
    memory_gb = round(card.total_memory / 2**30)
    if memory_gb < LEAST_MEMORY_GB:
        advice = f"Drawing views is made for {LEAST_MEMORY_GB} GB or more. If it runs out, try a smaller --size."
    return Finding("Device", f"{device} of {torch.cuda.device_count()}: {card.name}, {memory_gb} GB", advice)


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


def _open_weights(topic: str, repo: str, filename: str, first_use: str) -> Finding:
    if path := weights.cached(repo, filename):
        return Finding(topic, str(path))
    return Finding(
        topic, "is not downloaded yet", f"{first_use} downloads it from {repo} on Hugging Face, with no login."
    )


def _library(part: str, used: str, device: torch.device) -> Finding:
    name, module, caveat = LIBRARIES[part]
    if used == name or device.type != "cuda":
        advice = ""
    elif find_spec(module):
        advice = (
            f"{name} is installed but does not load. Build it again for this PyTorch and GPU, as docs/install.md says."
        )
    else:
        advice = f"Optional: {name}; see docs/install.md.{caveat}"
    return Finding(part.capitalize(), used, advice)
