"""Norms and convolutions on the one layout that the UNet's activations keep.

In that order, and contiguous, a spatial convolution, a temporal convolution and both attentions each read a view of
the same memory, so nothing is permuted by copying.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from .kernels import channel_moments, convolve

Activations = Float[Tensor, "frames videos h w channels"]


class GroupNorm(nn.Module):
    """Normalises over each frame, or over each video if `temporal`."""

    root_eps: Tensor
    signs: Tensor

    def __init__(self, stock: nn.GroupNorm, temporal: bool = False) -> None:
        super().__init__()
        self.groups, self.temporal, self.weight, self.bias = stock.num_groups, temporal, stock.weight, stock.bias
        self.register_buffer("root_eps", stock.weight.new_full((1,), math.sqrt(stock.eps)), persistent=False)
        self.register_buffer("signs", stock.weight.new_tensor([-1, 1]), persistent=False)

    def forward(self, x: Activations, offset: Float[Tensor, "frames videos channels"] | None = None) -> Activations:
        """The norm of `x + offset`.

        The groups' moments follow from each channel's, so `x` is read as it lies and the offset costs no pass over it.
        """
        std, mean = channel_moments(rearrange(x, "frames videos h w c -> frames videos (h w) c"))
        if offset is not None:
            mean = mean + offset
        # The two points `mean - std` and `mean + std` have a channel's moments, and stand in for its pixels.
        points = torch.addcmul(self._grouped(mean), self._grouped(std), self.signs)
        group_std, centre = torch.std_mean(points, (0, 3, 4) if self.temporal else (3, 4), correction=0, keepdim=True)
        if offset is not None:
            centre = centre - self._grouped(offset)
        scale = self._grouped(self.weight) / torch.hypot(group_std, self.root_eps)
        shift = torch.addcmul(self._grouped(self.bias), centre, scale, value=-1)
        for_pixels = "frames videos groups c 1 -> frames videos 1 1 (groups c)"
        return torch.addcmul(rearrange(shift, for_pixels), x, rearrange(scale, for_pixels))

    def _grouped(self, channels: Tensor) -> Tensor:
        return rearrange(channels, "... (groups c) -> ... groups c 1", groups=self.groups)


class Conv(nn.Module):
    """A spatial convolution, or a temporal one run as a 2D convolution over frames and pixels."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.temporal, self.stride = isinstance(stock, nn.Conv3d), stock.stride[0]
        # In place, so that loading never holds the weights twice.
        layout = torch.channels_last_3d if self.temporal else torch.channels_last
        stock.weight.data = stock.weight.data.contiguous(memory_format=layout)
        self.weight, self.bias = stock.weight, stock.bias

    def forward(self, x: Activations, with_bias: bool = True) -> Activations:
        bias = self.bias if with_bias else None
        if self.temporal:
            strip = rearrange(x, "frames videos h w c -> 1 frames (videos h w) c")
            return convolve(strip, self.weight[..., 0], bias).reshape(x.shape)
        images = convolve(rearrange(x, "frames videos h w c -> (frames videos) h w c"), self.weight, bias, self.stride)
        return rearrange(images, "(frames videos) h w c -> frames videos h w c", frames=len(x))


class Upsample(nn.Module):
    """Doubling each pixel and then convolving by 3x3, as one transposed 4x4 convolution with 4/9 of the products."""

    def __init__(self, stock: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = stock.weight, stock.bias

    def fold(self) -> tuple[Float[Tensor, "inputs outputs 4 4"]]:
        """The transposed convolution's kernel: each tap sums those that read copies of one pixel."""
        flipped = rearrange(self.weight.flip(2, 3), "outputs inputs rows columns -> inputs outputs rows columns")
        kernel = F.avg_pool2d(flipped, 2, stride=1, padding=1, divisor_override=1)
        return (kernel.contiguous(memory_format=torch.channels_last),)

    def forward(self, x: Activations, kernel: Tensor) -> Activations:
        images = rearrange(x, "frames videos h w c -> (frames videos) c h w")
        doubled = F.conv_transpose2d(images, kernel, self.bias, stride=2, padding=1)
        return rearrange(doubled, "(frames videos) c h w -> frames videos h w c", frames=len(x))
