"""How SV3D uses its device: the precision, and what it gives up to fit a small card."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import nn

# With less than this free, all the weights (4.6 GB) and three frames of VAE backpropagation (up to 12 GB) would
# leave too little for the reconstruction.
ROOMY_BYTES = 18e9


@dataclass(frozen=True)
class Plan:
    """A low-memory plan does the same arithmetic in smaller pieces, and parks idle networks in main memory."""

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

    @property
    def branches_at_once(self) -> int:
        return 1 if self.low_memory else 2

    @property
    def feed_forward_chunks(self) -> int:
        return 3 if self.low_memory else 1

    @property
    def vae_frames(self) -> int:
        return 1 if self.low_memory else 3

    @contextmanager
    def running(self, network: nn.Module) -> Iterator[None]:
        """Has the network on the device for the block. The idle copy is kept, so nothing is copied back."""
        idle = [(tensor, tensor.data) for tensor in (*network.parameters(), *network.buffers())]
        try:
            for tensor, data in idle:
                tensor.data = data.to(self.device)
            yield
        finally:
            for tensor, data in idle:
                tensor.data = data
            if self.low_memory:  # nvdiffrast, tiny-cuda-nn and cuSOLVER cannot use what PyTorch keeps cached
                torch.cuda.empty_cache()
