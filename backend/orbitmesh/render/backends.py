"""The optional CUDA libraries. Each has a built-in twin that is used wherever it is absent."""

from functools import cache
from importlib import import_module
from types import ModuleType

import torch


@cache
def _installed(name: str) -> ModuleType | None:
    try:
        return import_module(name)
    except (ImportError, OSError):  # tiny-cuda-nn raises OSError when it was built for another GPU
        return None


def nvdiffrast(device: torch.device) -> ModuleType | None:
    return _installed("nvdiffrast.torch") if device.type == "cuda" else None


def tiny_cuda_nn(device: torch.device) -> ModuleType | None:
    return _installed("tinycudann") if device.type == "cuda" else None


def in_use(device: torch.device) -> dict[str, str]:
    return {
        "rasteriser": "nvdiffrast" if nvdiffrast(device) else "built-in",
        "encoder": "tiny-cuda-nn" if tiny_cuda_nn(device) else "built-in",
    }
