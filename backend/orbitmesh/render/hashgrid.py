"""Instant-NGP's multiresolution hash encoding: by tiny-cuda-nn where it is installed, otherwise in plain torch."""

import torch
from torch import Tensor, nn

from . import backends
from .mesh import gather

LEVELS, FEATURES, BASE_RESOLUTION, LOG2_TABLE = 4, 4, 16, 16
WIDTH = LEVELS * FEATURES
_PRIMES = (1, 2654435761, 805459861)
_RESOLUTIONS = [BASE_RESOLUTION << level for level in range(LEVELS)]
_SIZES = [min(resolution**3, 1 << LOG2_TABLE) for resolution in _RESOLUTIONS]


class _TorchEncoding(nn.Module):
    """Lays its parameters out as tiny-cuda-nn does, so that one table gives the same values in both."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.params = nn.Parameter(torch.empty(sum(_SIZES) * FEATURES, device=device))
        # Resolutions are powers of two, so a level that fits the table is indexed by the same XOR as a hashed one.
        strides = [
            (1, r, r * r) if r**3 == size else [prime % size for prime in _PRIMES]
            for r, size in zip(_RESOLUTIONS, _SIZES, strict=True)
        ]
        sizes = torch.tensor(_SIZES, dtype=torch.int32, device=device)[:, None]
        self.strides = torch.tensor(strides, dtype=torch.int32, device=device).T[..., None]
        self.masks, self.starts = sizes - 1, sizes.cumsum(0) - sizes
        self.scales = torch.tensor(_RESOLUTIONS, device=device)[:, None] - 1.0

    def forward(self, points: Tensor) -> Tensor:
        position = points.T[:, None] * self.scales + 0.5  # [3, levels, p]: points last, which vectorises
        cell = position.detach().floor()
        low, share = cell.int() * self.strides, position - cell
        x, y, z = torch.stack([low, low + self.strides], 1) & self.masks
        wx, wy, wz = torch.stack([1 - share, share], 1)
        index = (x[:, None, None] ^ y[:, None] ^ z).flatten(0, 2) + self.starts
        weight = (wx[:, None, None] * wy[:, None] * wz).flatten(0, 2)
        return (
            torch.cat([(gather(table, index) * weight).sum(0) for table in self.params.view(-1, FEATURES).T])
            .view(FEATURES, LEVELS, -1)
            .permute(2, 1, 0)
            .flatten(1)
        )


class HashGrid(nn.Module):
    """Encodes points of the unit cube, [p, 3], as float32 features [p, WIDTH]."""

    def __init__(self, device: torch.device, generator: torch.Generator) -> None:
        super().__init__()
        if library := backends.tiny_cuda_nn(device):
            config = {
                "otype": "HashGrid",
                "n_levels": LEVELS,
                "n_features_per_level": FEATURES,
                "log2_hashmap_size": LOG2_TABLE,
                "base_resolution": BASE_RESOLUTION,
                "per_level_scale": 2.0,
            }
            self.encoding = library.Encoding(3, config, dtype=torch.float32)
        else:
            self.encoding = _TorchEncoding(device)
        with torch.no_grad():
            self.encoding.params.copy_(torch.empty(sum(_SIZES) * FEATURES).uniform_(-1e-4, 1e-4, generator=generator))

    def forward(self, points: Tensor) -> Tensor:
        # The margin keeps the coarsest level's far corners inside its grid.
        return self.encoding(points.clamp(0, 1) * 0.95)
