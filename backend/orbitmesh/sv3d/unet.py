"""The video UNet's forward pass. diffusers' own takes one vector a video, where sv3d_p needs one a frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .blocks import Conv, ResBlock, Transformer, Upsample, group_norm
from .conditioning import sinusoid

RunBlock = Callable[..., Tensor]


def run_block(block: nn.Module, *arguments: Tensor) -> Tensor:
    return block(*arguments)


@dataclass(frozen=True, eq=False)
class Constants:
    """All that depends on the conditioning but not on the step."""

    label: Tensor
    transformers: dict[nn.Module, tuple[Tensor, ...]]


class VideoUNet(nn.Module):
    """Takes over the weights of a `UNetSpatioTemporalConditionModel`."""

    def __init__(self, stock: Any, feed_forward_chunks: int = 1) -> None:
        super().__init__()

        def stages(level: Any) -> list[nn.ModuleList]:
            """Each residual block, with the transformer that follows it if there is one."""
            found = [nn.ModuleList([ResBlock(resnet)]) for resnet in level.resnets]
            for stage, attention in zip(found, getattr(level, "attentions", ()), strict=False):
                stage.append(Transformer(attention, feed_forward_chunks))
            return found

        self.time_width = stock.conv_in.out_channels
        self.embed_time, self.embed_label = stock.time_embedding, stock.add_embedding
        down = [nn.ModuleList([Conv(stock.conv_in)])]
        for level in stock.down_blocks:
            down += stages(level) + [nn.ModuleList([Conv(sampler.conv)]) for sampler in level.downsamplers or ()]
        up: list[nn.ModuleList] = []
        for level in stock.up_blocks:
            up += stages(level)
            up[-1].extend(Upsample(sampler.conv) for sampler in level.upsamplers or ())
        self.down, self.middle, self.up = nn.ModuleList(down), nn.ModuleList(stages(stock.mid_block)), nn.ModuleList(up)
        self.norm_out, self.conv_out = stock.conv_norm_out, Conv(stock.conv_out)

    def constants(self, context: Tensor, vector: Tensor) -> Constants:
        """From contexts [videos, width] and vectors [frames, videos, width]."""
        blocks = [block for block in self.modules() if isinstance(block, Transformer)]
        return Constants(self.embed_label(vector), {block: block.constants(context) for block in blocks})

    def forward(self, x: Tensor, time: Tensor, constants: Constants, run: RunBlock = run_block) -> Tensor:
        """[frames, videos, h, w, 8] at the float32 times [videos] to [frames, videos, h, w, 4]."""
        embedding = F.silu(self.embed_time(sinusoid(time, self.time_width).to(x.dtype)) + constants.label)

        def through(stage: Any, x: Tensor) -> Tensor:
            for block in stage:
                if isinstance(block, ResBlock):
                    x = run(block, x, embedding)
                elif isinstance(block, Transformer):
                    x = run(block, x, *constants.transformers[block])
                else:
                    x = block(x)
            return x

        skips = []
        for stage in self.down:
            x = through(stage, x)
            skips.append(x)
        for stage in self.middle:
            x = through(stage, x)
        for stage in self.up:
            x = through(stage, torch.cat([x, skips.pop()], -1))
        return self.conv_out(F.silu(group_norm(x, self.norm_out), inplace=True))
