"""The video UNet's blocks, rebuilt round the weights of diffusers' own.

Activations are contiguous [frames, videos, height, width, channels] throughout. In that order a spatial convolution,
a temporal convolution and both attentions each read a view of the same memory, so nothing is permuted by copying.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from orbitmesh_protocol.orbit import FRAMES

from .conditioning import sinusoid

# In order of preference. cuDNN's is the kernel tuned for long sequences on recent cards. Over 21 frames most of a
# tile is padding, and the memory-efficient kernel has the smallest tiles.
SPATIAL_KERNELS = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]
TEMPORAL_KERNELS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]


def _frozen(weight: Tensor) -> nn.Parameter:
    return nn.Parameter(weight, requires_grad=False)


def group_norm(x: Tensor, norm: nn.GroupNorm, temporal: bool = False, offset: Tensor | None = None) -> Tensor:
    """`norm(x + offset)` over each frame, or over each video if `temporal`. `offset` is [frames, videos, channels].

    The groups' moments follow from each channel's, so `x` is read as it lies and the offset costs no pass over it.
    """
    groups = (norm.num_groups, -1)
    # A variance can overflow float16 where its root does not.
    std, mean = (moment.float() for moment in torch.std_mean(x.flatten(2, 3), 2, correction=0))
    shift = torch.zeros_like(mean) if offset is None else offset.float()
    std, mean, shift = (value.unflatten(2, groups) for value in (std, mean + shift, shift))
    over = (0, 3) if temporal else (3,)
    centre = mean.mean(over, keepdim=True)
    variance = (std.square() + (mean - centre).square()).mean(over, keepdim=True)
    scale = norm.weight.view(groups) * (variance + norm.eps).rsqrt()
    bias = norm.bias.view(groups) + (shift - centre) * scale
    bias, scale = (value.flatten(2)[:, :, None, None].to(x.dtype) for value in (bias, scale))
    return torch.addcmul(bias, x, scale).contiguous()


class Conv(nn.Module):
    """A spatial convolution, or a temporal one run as a 2D convolution over frames and pixels."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.temporal = stock.weight.ndim == 5
        weight = stock.weight[..., 0] if self.temporal else stock.weight
        self.weight, self.bias = _frozen(weight.contiguous(memory_format=torch.channels_last)), stock.bias
        self.stride, self.padding = stock.stride[:2], stock.padding[:2]

    def forward(self, x: Tensor) -> Tensor:
        images = x.flatten(1, 3)[None] if self.temporal else x.flatten(0, 1)
        y = F.conv2d(images.permute(0, 3, 1, 2), self.weight, self.bias, self.stride, self.padding).permute(0, 2, 3, 1)
        return y.reshape(x.shape) if self.temporal else y.unflatten(0, x.shape[:2])


class Upsample(Conv):
    def forward(self, x: Tensor) -> Tensor:
        doubled = x[:, :, :, None, :, None].expand(-1, -1, -1, 2, -1, 2, -1)
        return super().forward(doubled.flatten(4, 5).flatten(2, 3))


class ResBranch(nn.Module):
    """What a spatial or a temporal residual block adds to its input."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.norm1, self.norm2, self.project = stock.norm1, stock.norm2, stock.time_emb_proj
        self.conv1, self.conv2 = Conv(stock.conv1), Conv(stock.conv2)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        temporal = self.conv1.temporal
        x = self.conv1(F.silu(group_norm(x, self.norm1, temporal), inplace=True))
        return self.conv2(F.silu(group_norm(x, self.norm2, temporal, self.project(embedding)), inplace=True))


class ResBlock(nn.Module):
    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.spatial, self.temporal = ResBranch(stock.spatial_res_block), ResBranch(stock.temporal_res_block)
        shortcut = stock.spatial_res_block.conv_shortcut
        self.shortcut = nn.Identity() if shortcut is None else Conv(shortcut)
        self.temporal_share = _frozen(torch.sigmoid(-stock.time_mixer.mix_factor))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        x = self.shortcut(x) + self.spatial(x, embedding)
        return torch.addcmul(x, self.temporal(x, embedding), self.temporal_share)


class Attention(nn.Module):
    """A block's self-attention, then its attention to the context, each added to the input."""

    def __init__(self, stock: Any, temporal: bool) -> None:
        super().__init__()
        own, cross = stock.attn1, stock.attn2
        self.temporal, self.heads, self.norm, self.out = temporal, own.heads, stock.norm1, own.to_out[0]
        self.qkv = _frozen(torch.cat([own.to_q.weight, own.to_k.weight, own.to_v.weight]))
        # A softmax over one token is 1, which leaves only the value and output projections.
        self.cross = nn.Sequential(cross.to_v, cross.to_out[0])

    def forward(self, x: Tensor, crossed: Tensor) -> Tensor:
        """`crossed` is `self.cross(context)`, [videos, 1, 1, channels]."""
        qkv = F.linear(self.norm(x), self.qkv)
        sequences = qkv.flatten(1, 3).transpose(0, 1) if self.temporal else qkv.flatten(2, 3).flatten(0, 1)
        q, k, v = sequences.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        with sdpa_kernel(TEMPORAL_KERNELS if self.temporal else SPATIAL_KERNELS, set_priority=True):
            attended = F.scaled_dot_product_attention(q, k, v)
        y = self.out(attended.transpose(1, 2).flatten(2))
        return (x + (y.transpose(0, 1) if self.temporal else y).view(x.shape)).add_(crossed)


class FeedForward(nn.Module):
    """A gated feed-forward layer added to its input. Its hidden layer is the largest tensor in the UNet."""

    def __init__(self, norm: nn.Module, stock: Any, chunks: int) -> None:
        super().__init__()
        self.norm, self.widen, self.narrow, self.chunks = norm, stock.net[0].proj, stock.net[2], chunks

    def forward(self, x: Tensor) -> Tensor:
        return self._run(x) if self.chunks == 1 else torch.cat([self._run(part) for part in x.chunk(self.chunks)])

    def _run(self, x: Tensor) -> Tensor:
        value, gate = self.widen(self.norm(x)).chunk(2, -1)
        return x + self.narrow(F.gelu(gate).mul_(value))


class Transformer(nn.Module):
    def __init__(self, stock: Any, chunks: int) -> None:
        super().__init__()
        spatial, temporal = stock.transformer_blocks[0], stock.temporal_transformer_blocks[0]
        self.norm, self.project_in, self.project_out = stock.norm, stock.proj_in, stock.proj_out
        self.spatial_attention = Attention(spatial, temporal=False)
        self.spatial_feed = FeedForward(spatial.norm3, spatial.ff, chunks)
        self.temporal_feed_in = FeedForward(temporal.norm_in, temporal.ff_in, chunks)
        self.temporal_attention = Attention(temporal, temporal=True)
        self.temporal_feed = FeedForward(temporal.norm3, temporal.ff, chunks)
        self.embed_frame = stock.time_pos_embed
        self.spatial_share = _frozen(torch.sigmoid(stock.time_mixer.mix_factor))

    def constants(self, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The arguments of `forward` that are the same at every step, from the videos' contexts [videos, width]."""
        frames = sinusoid(torch.arange(FRAMES, device=context.device), self.norm.num_channels).to(context.dtype)
        context = context[:, None, None]
        positions = self.embed_frame(frames)[:, None, None, None]
        return self.spatial_attention.cross(context), self.temporal_attention.cross(context), positions

    def forward(self, x: Tensor, spatial_context: Tensor, temporal_context: Tensor, positions: Tensor) -> Tensor:
        spatial = self.project_in(group_norm(x, self.norm))
        spatial = self.spatial_feed(self.spatial_attention(spatial, spatial_context))
        temporal = self.temporal_feed_in(spatial + positions)
        temporal = self.temporal_feed(self.temporal_attention(temporal, temporal_context))
        return x + self.project_out(torch.lerp(temporal, spatial, self.spatial_share))
