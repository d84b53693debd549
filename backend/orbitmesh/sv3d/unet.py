"""The video UNet's forward pass. diffusers' own takes one vector a video, where sv3d_p needs one a frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from .blocks import CrossAttended, Embedding, ResBlock, Transformer
from .conditioning import sinusoid
from .layers import Activations, Conv, GroupNorm, Upsample

RunBlock = Callable[..., Tensor]


def run_block(block: nn.Module, *arguments: object) -> Tensor:
    return block(*arguments)


@dataclass(frozen=True, eq=False)
class Constants:
    """All that is the same at every step of a run."""

    camera_embedding: Embedding
    cross_attended: dict[nn.Module, tuple[CrossAttended, ...]]
    folded: dict[nn.Module, tuple[Tensor, ...]]

    def of_videos(self, videos: slice) -> "Constants":
        cross_attended = {block: tuple(part[videos] for part in parts) for block, parts in self.cross_attended.items()}
        return Constants(self.camera_embedding[:, videos], cross_attended, self.folded)


class VideoUNet(nn.Module):
    """Takes over the parameters of a `UNetSpatioTemporalConditionModel`, and is differentiable in all of them."""

    def __init__(self, stock: Any) -> None:
        super().__init__()

        def stages(level: Any) -> list[nn.ModuleList]:
            """Each residual block, with the transformer that follows it if there is one."""
            found = [nn.ModuleList([ResBlock(resnet)]) for resnet in level.resnets]
            for stage, attention in zip(found, getattr(level, "attentions", ()), strict=False):
                stage.append(Transformer(attention))
            return found

        self.time_width = stock.conv_in.out_channels
        self.embed_time, self.embed_camera = stock.time_embedding, stock.add_embedding
        down = [nn.ModuleList([Conv(stock.conv_in)])]
        for level in stock.down_blocks:
            down += stages(level) + [nn.ModuleList([Conv(sampler.conv)]) for sampler in level.downsamplers or ()]
        up: list[nn.ModuleList] = []
        for level in stock.up_blocks:
            up += stages(level)
            up[-1].extend(Upsample(sampler.conv) for sampler in level.upsamplers or ())
        self.down, self.middle, self.up = nn.ModuleList(down), nn.ModuleList(stages(stock.mid_block)), nn.ModuleList(up)
        self.norm_out, self.conv_out = GroupNorm(stock.conv_norm_out), Conv(stock.conv_out)

    def constants(
        self, context: Float[Tensor, "videos context_width"], vector: Float[Tensor, "frames videos vector_width"]
    ) -> Constants:
        return Constants(
            self.embed_camera(vector),
            {block: block.cross_attend(context) for block in self.modules() if isinstance(block, Transformer)},
            {block: block.fold() for block in self.modules() if isinstance(block, ResBlock | Transformer | Upsample)},
        )

    def forward(
        self,
        x: Float[Tensor, "frames videos h w 8"],
        time: Float[Tensor, " videos"],
        constants: Constants,
        chunk_tokens: int | None = None,
        run: RunBlock = run_block,
    ) -> Float[Tensor, "frames videos h w 4"]:
        """`time` is float32. Feed-forward layers take `chunk_tokens` at a time, and `run` calls the repeated blocks."""
        embedding = F.silu(self.embed_time(sinusoid(time, self.time_width).to(x.dtype)) + constants.camera_embedding)

        def through(stage: Any, x: Activations) -> Activations:
            for block in stage:
                folded = constants.folded.get(block, ())
                if isinstance(block, ResBlock):
                    x = run(block, x, embedding, *folded)
                elif isinstance(block, Transformer):
                    x = run(block, x, *constants.cross_attended[block], *folded, chunk_tokens)
                else:
                    x = block(x, *folded)
            return x

        skips = []
        for stage in self.down:
            x = through(stage, x)
            skips.append(x)
        for stage in self.middle:
            x = through(stage, x)
        for stage in self.up:
            x = torch.cat([x, skips.pop()], -1)
            x = through(stage, x)
        return self.conv_out(F.silu(self.norm_out(x), inplace=True))
