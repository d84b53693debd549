"""Choosing the device to compute on."""

import re

import torch

from orbitmesh_protocol.errors import OrbitmeshError


def pick_device(name: str | None = None) -> torch.device:
    """The named device, or else the first GPU, or else the CPU."""
    gpus = torch.cuda.device_count()
    if name is None:
        name = "cuda" if gpus else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if not match:
        raise OrbitmeshError(f"Unknown device {name!r}: use cpu, cuda or cuda:N.")
    index = int(match[1] or 0)
    if index >= gpus:
        raise OrbitmeshError(f"There is no device {name}: PyTorch sees {gpus} CUDA GPUs. Run `orbitmesh doctor`.")
    return torch.device("cuda", index)
