"""BiRefNet for inference: Swin features at two scales, decoded with the picture's own pixels at every level."""

from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from .swin import PATCH_PX, Swin

INNER_WIDTH, BRANCH_WIDTH, GATE_WIDTH = 64, 256, 16
BRANCH_KERNELS = (1, 3, 7)
LEVELS = (4, 3, 2, 1)  # from the coarsest


@dataclass(frozen=True)
class Sizes:
    """The defaults are the published model's, whose backbone is Swin-L."""

    width: int = 192
    depths: tuple[int, ...] = (2, 2, 18, 2)
    heads: int = 6
    window: int = 12
    picture_px: int = 1024  # a multiple of 64


def _conv(inputs: int, outputs: int, kernel: int, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=bias)


def _resized(features: Tensor, size: int) -> Tensor:
    return F.interpolate(features, (size, size), mode="bilinear", align_corners=True)


class DeformableConv(nn.Module):
    """Modulated deformable convolution (Zhu et al., 2019), one tap at a time, which needs no torchvision."""

    def __init__(self, kernel: int) -> None:
        super().__init__()
        self.kernel = kernel
        self.offset_conv = _conv(INNER_WIDTH, 2 * kernel**2, kernel)
        self.modulator_conv = _conv(INNER_WIDTH, kernel**2, kernel)
        self.regular_conv = _conv(INNER_WIDTH, BRANCH_WIDTH, kernel, bias=False)

    def forward(self, features: Float[Tensor, "1 c size size"]) -> Tensor:
        size = features.shape[-1]
        offsets = rearrange(self.offset_conv(features), "1 (tap yx) h w -> tap yx h w", yx=2)
        gains = 2 * self.modulator_conv(features)[0].sigmoid()
        centres = torch.arange(size, device=features.device) + 0.5 - self.kernel // 2
        total = features.new_zeros(BRANCH_WIDTH, size * size)
        for (row, column), (down, across), gain in zip(
            product(range(self.kernel), repeat=2), offsets, gains, strict=True
        ):
            places = torch.stack([centres + column + across, centres[:, None] + row + down], -1)
            taken = F.grid_sample(features, 2 * places[None] / size - 1, align_corners=False) * gain
            total.addmm_(self.regular_conv.weight[:, :, row, column], taken[0].flatten(1))
        return rearrange(total, "c (h w) -> 1 c h w", h=size)


class Branch(nn.Module):
    def __init__(self, kernel: int) -> None:
        super().__init__()
        self.atrous_conv, self.bn = DeformableConv(kernel), nn.BatchNorm2d(BRANCH_WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        return self.bn(self.atrous_conv(features)).relu()


class Pyramid(nn.Module):
    """Spatial pyramid pooling: several reaches side by side, and the mean of the whole map."""

    def __init__(self) -> None:
        super().__init__()
        self.aspp1, self.aspp_deforms = Branch(1), nn.ModuleList(map(Branch, BRANCH_KERNELS))
        self.global_avg_pool = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), _conv(INNER_WIDTH, BRANCH_WIDTH, 1, bias=False), nn.BatchNorm2d(BRANCH_WIDTH)
        )
        self.conv1 = _conv((len(BRANCH_KERNELS) + 2) * BRANCH_WIDTH, INNER_WIDTH, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(INNER_WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        branches = [branch(features) for branch in (self.aspp1, *self.aspp_deforms)]
        mean = self.global_avg_pool(features).relu().expand_as(branches[0])
        return self.bn1(self.conv1(torch.cat([*branches, mean], 1))).relu()


class DecoderBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv_in, self.bn_in = _conv(inputs, INNER_WIDTH, 3), nn.BatchNorm2d(INNER_WIDTH)
        self.dec_att = Pyramid()
        self.conv_out, self.bn_out = _conv(INNER_WIDTH, outputs, 3), nn.BatchNorm2d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.bn_out(self.conv_out(self.dec_att(self.bn_in(self.conv_in(features)).relu())))


class Reference(nn.Module):
    """Brings the picture to a level unscaled, as `tiles` by `tiles` pieces stacked in depth."""

    def __init__(self, tiles: int, outputs: int) -> None:
        super().__init__()
        self.tiles = tiles
        self.conv1, self.conv_out = _conv(3 * tiles**2, INNER_WIDTH, 3), _conv(INNER_WIDTH, outputs, 3)

    def forward(self, picture: Tensor) -> Tensor:
        stacked = rearrange(picture, "1 c (y h) (x w) -> 1 (c y x) h w", y=self.tiles, x=self.tiles)
        return self.conv_out(self.conv1(stacked))


class Decoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        for level in LEVELS:
            inputs, outputs = width << level, width << (level - 1)
            reference = (width << min(level + 1, LEVELS[0])) // 8
            self.add_module(f"ipt_blk{level + 1}", Reference(PATCH_PX << (level - 1), reference))
            self.add_module(f"decoder_block{level}", DecoderBlock(inputs + reference, outputs))
            if level > 1:
                self.add_module(
                    f"gdt_convs_{level}", nn.Sequential(_conv(outputs, GATE_WIDTH, 3), nn.BatchNorm2d(GATE_WIDTH))
                )
                self.add_module(f"gdt_convs_attn_{level}", nn.Sequential(_conv(GATE_WIDTH, 1, 1)))
                self.add_module(f"lateral_block{level}", nn.ModuleDict({"conv": _conv(outputs, outputs, 1)}))
        self.ipt_blk1 = Reference(1, width // 4)
        self.conv_out1 = nn.Sequential(_conv(width + width // 4, 1, 1))

    def forward(self, picture: Tensor, features: Tensor, skips: list[Tensor]) -> Tensor:
        """`features` are the coarsest, and `skips` the finer ones, the finest first."""
        part = self.get_submodule
        for level in LEVELS:
            features = part(f"decoder_block{level}")(torch.cat([features, part(f"ipt_blk{level + 1}")(picture)], 1))
            if level > 1:
                gate = part(f"gdt_convs_attn_{level}")(part(f"gdt_convs_{level}")(features).relu()).sigmoid()
                skip = part(f"lateral_block{level}.conv")(skips[level - 2])
                features = _resized(features * gate, skip.shape[-1]) + skip
        # The last layer is linear, so its share of the features is taken before they are enlarged, saving 1.8 GB.
        weight, width = self.get_parameter("conv_out1.0.weight"), features.shape[1]
        fine = F.conv2d(self.ipt_blk1(picture), weight[:, width:], self.get_parameter("conv_out1.0.bias"))
        return fine + _resized(F.conv2d(features, weight[:, :width]), picture.shape[-1])


class BiRefNet(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.bb = Swin(sizes.width, sizes.depths, sizes.heads, sizes.window)
        widths = [sizes.width << level for level in LEVELS]
        self.squeeze_module = nn.Sequential(DecoderBlock(sum(widths), widths[0]))
        self.decoder = Decoder(sizes.width)

    def forward(self, picture: Float[Tensor, "1 3 size size"]) -> Float[Tensor, "1 1 size size"]:
        """The object's logits, from a picture normalised as ImageNet's."""
        scales = zip(self.bb(picture), self.bb(_resized(picture, picture.shape[-1] // 2)), strict=True)
        maps = [torch.cat([full, _resized(half, full.shape[-1])], 1) for full, half in scales]
        context = torch.cat([_resized(features, maps[-1].shape[-1]) for features in maps], 1)
        return self.decoder(picture, self.squeeze_module(context), maps[:-1])
