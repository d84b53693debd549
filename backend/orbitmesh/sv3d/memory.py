"""How SV3D uses its device: the precision, and what it gives up to fit a small card."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)

# The usable memory that each plan needs at 576 px. tests/sv3d/test_sv3d_memory.py holds the plans to these.
ROOMY_BYTES = 14e9
LOW_MEMORY_BYTES = 8e9

BRANCHES = 2  # of classifier-free guidance: unconditional, then conditional
_TRAINED_LATENT_PIXELS = 72 * 72
_LOW_MEMORY_TOKENS = 7 * _TRAINED_LATENT_PIXELS  # a third of a video
_CPU_TOKENS = 1536  # few enough that the hidden layer stays in the cache, and that the allocator reuses its pages


@dataclass(frozen=True)
class Plan:
    """A low-memory plan does the same arithmetic in smaller pieces, and offloads idle networks to main memory."""

    device: torch.device
    dtype: torch.dtype = torch.float32  # of the UNet and CLIP; the VAE's weights stay in float32
    low_memory: bool = False

    @classmethod
    def choose(cls, device: torch.device) -> "Plan":
        if device.type != "cuda":
            return cls(device, low_memory=True)
        free, total = torch.cuda.mem_get_info(device)
        cap = total * torch.cuda.get_per_process_memory_fraction(device)
        usable = min(free + torch.cuda.memory_reserved(device), cap) - torch.cuda.memory_allocated(device)
        return cls(device, torch.float16, low_memory=usable < ROOMY_BYTES)

    @property
    def idle_device(self) -> torch.device:
        return torch.device("cpu") if self.low_memory else self.device

    def branches_at_once(self, latent_pixels: int) -> int:
        """Together they read the weights once. Two small videos take no more room than one of the trained size."""
        return 1 if self.low_memory and BRANCHES * latent_pixels > _TRAINED_LATENT_PIXELS else BRANCHES

    @property
    def feed_forward_tokens(self) -> int | None:
        """How many go through a feed-forward layer at once, or None for all."""
        if self.device.type == "cpu":
            return _CPU_TOKENS
        return _LOW_MEMORY_TOKENS if self.low_memory else None

    @property
    def vae_frames(self) -> int:
        """How many go through the VAE at once, when no gradient is needed."""
        return 1 if self.low_memory else 3

    def offload(self, network: Network) -> Network:
        """Puts the network where it waits between uses."""
        _place(_tensors(network), self.idle_device)
        return network

    @contextmanager
    def running(self, network: nn.Module) -> Iterator[None]:
        """Has the network on the device for the block. The idle copy is kept, so nothing is copied back."""
        idle = _tensors(network) if self.idle_device != self.device else []
        try:
            _place(idle, self.device)
            yield
        finally:
            _place(idle, self.idle_device)
            if idle:  # nvdiffrast, tiny-cuda-nn and cuSOLVER cannot use what PyTorch keeps cached
                torch.cuda.empty_cache()


def _tensors(network: nn.Module) -> list[tuple[nn.Module, str, Tensor]]:
    """Each parameter and buffer, with its owner and its name there."""
    return [
        (module, name, tensor)
        for module in network.modules()
        for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
    ]


def _place(tensors: list[tuple[nn.Module, str, Tensor]], device: torch.device) -> None:
    for module, name, tensor in tensors:
        moved = tensor.to(device)
        setattr(module, name, nn.Parameter(moved, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else moved)
