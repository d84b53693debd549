"""What PyTorch answers on machines whose cards it cannot all use."""

import shutil
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    failure: str = ""  # of any kernel
    memory_gb: int = 24


@dataclass(frozen=True)
class Machine:
    cards: tuple[Card, ...]
    cuda: str | None = "13.2"
    driver_works: bool = True
    kernels: str = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"  # PyPI's build


RTX = Card("NVIDIA GeForce RTX 4090", (8, 9))
GTX = Card("NVIDIA GeForce GTX 1080", (6, 1), "CUDA error: no kernel image is available")
FAULTY = {  # the machine, and words of its advice
    "no card": (Machine(()), "finds no NVIDIA GPU"),
    "old driver": (Machine((RTX,), driver_works=False), "Install driver 580 or newer"),
    "no CUDA build": (Machine((RTX,), cuda=None), "--torch-backend auto"),
    "GTX 1080": (Machine((GTX,)), "--torch-backend cu126"),
    "V100": (Machine((Card("Tesla V100", (7, 0)),)), "--torch-backend cu126"),
    "K80": (Machine((Card("Tesla K80", (3, 7)),)), "a newer card"),
    "too new": (Machine((Card("RTX 5090", (12, 0)),), "12.6", kernels="sm_50 sm_90"), "--torch-backend auto"),
    "full": (Machine((Card("RTX", (8, 6), "CUDA error: out of memory"),)), "Close other programs"),
    "busy": (Machine((Card("RTX", (8, 6), "CUDA error: device busy or unavailable\nMore."),)), "busy or unavailable"),
}


@contextmanager
def pretending(machine):
    """Gives the list of the cards that kernels were run on."""
    seen = len(machine.cards) if machine.cuda else 0
    ones, tried = torch.ones, []

    def card(device):
        if not machine.driver_works:
            raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")
        return machine.cards[device if isinstance(device, int) else torch.device(device).index]

    def is_available():
        if not machine.driver_works:
            warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
        return bool(seen) and machine.driver_works

    def ones_on(*shape, device="cpu", **options):
        if str(device).startswith("cuda"):
            tried.append(card(device))
            if tried[-1].failure:
                raise RuntimeError(tried[-1].failure)
        return ones(*shape, **options)

    answers = {
        "is_available": is_available,
        "device_count": lambda: seen,
        "get_arch_list": machine.kernels.split,
        "get_device_name": lambda device: card(device).name,
        "get_device_capability": lambda device: card(device).capability,
        "get_device_properties": lambda device: SimpleNamespace(
            name=card(device).name, total_memory=card(device).memory_gb * 2**30 - 2**27
        ),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, answer)
        patch.setattr(torch, "ones", ones_on)
        patch.setattr(torch.version, "cuda", machine.cuda)
        patch.setattr(shutil, "which", lambda program: program if machine.cards else None)
        patch.setattr("sys.platform", "linux")
        yield tried


def pipeline_on(fault, device=None, checkpoint=None):
    """The real pipeline at toy size, as it starts on one of FAULTY."""
    from known_prop import toy_presets
    from orbitmesh.pipeline import Pipeline

    with pretending(FAULTY[fault][0]):
        return Pipeline(device, checkpoint, presets=toy_presets())
