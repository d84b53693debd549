"""The Instant-NGP field that both stages train: albedo, and the coarse stage's change to the shape."""

import torch
from torch import Tensor, nn

from ..render.hashgrid import WIDTH, HashGrid
from .volume import Volume

_HIDDEN = 32


class Field(nn.Module):
    def __init__(self, box: Volume, generator: torch.Generator) -> None:
        super().__init__()
        device = box.values.device
        self.corner, self.side = box.corner, box.extent.max()
        self.grid = HashGrid(device, generator)
        self.hidden = nn.Parameter((torch.randn(WIDTH, _HIDDEN, generator=generator) / WIDTH**0.5).to(device))
        self.output = nn.Parameter((torch.randn(_HIDDEN, 4, generator=generator) / _HIDDEN**0.5).to(device))

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Linear albedo [p, 3] and an outward push of -1 to 1 [p], at points [p, 3]."""
        values = (self.grid((points - self.corner) / self.side) @ self.hidden).relu() @ self.output
        return (values[:, :3] - 1).sigmoid() * 1.2, (0.2 * values[:, 3]).tanh()
