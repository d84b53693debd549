"""The Swin Transformer (Liu et al., 2021), BiRefNet's backbone."""

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

PATCH_PX = 4


class WindowAttention(nn.Module):
    """Attention within square windows, which every second block shifts by half their side."""

    def __init__(self, width: int, heads: int, window: int, shift: int) -> None:
        super().__init__()
        self.heads, self.window, self.shift = heads, window, shift
        self.relative_position_bias_table = nn.Parameter(torch.zeros((2 * window - 1) ** 2, heads))
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, grid: Float[Tensor, "h w c"]) -> Float[Tensor, "h w c"]:
        height, width, _ = grid.shape
        side = self.window
        grid = F.pad(grid, (0, 0, 0, -width % side, 0, -height % side)).roll((-self.shift, -self.shift), (0, 1))
        query, key, value = rearrange(self._windows(self.qkv(grid)), "n t (k h d) -> k n h t d", k=3, h=self.heads)
        mixed = F.scaled_dot_product_attention(query, key, value, self._bias(*grid.shape[:2]))
        grid = rearrange(mixed, "(r c) h (y x) d -> (r y) (c x) (h d)", r=len(grid) // side, y=side)
        return self.proj(grid.roll((self.shift, self.shift), (0, 1))[:height, :width])

    def _windows(self, grid: Tensor) -> Tensor:
        return rearrange(grid, "(r y) (c x) d -> (r c) (y x) d", y=self.window, x=self.window)

    def _bias(self, height: int, width: int) -> Float[Tensor, "windows heads tokens tokens"]:
        table, side = self.relative_position_bias_table, self.window
        span = torch.arange(side, device=table.device)
        places = torch.cartesian_prod(span, span)
        down, across = (places[:, None] - places + side - 1).unbind(-1)
        bias = rearrange(table[down * (2 * side - 1) + across], "query key h -> 1 h query key").contiguous()
        if not self.shift:
            return bias
        # Rows and columns that the shift wrapped round share a window with strangers.
        rows, columns = (torch.arange(size, device=table.device) >= size - self.shift for size in (height, width))
        region = self._windows((2 * rows[:, None] + columns)[..., None])
        return torch.where((region == region.mT)[:, None], bias, -torch.inf)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, window: int, shift: int) -> None:
        super().__init__()
        self.norm1, self.attn = nn.LayerNorm(width), WindowAttention(width, heads, window, shift)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)})

    def forward(self, grid: Tensor) -> Tensor:
        grid = grid + self.attn(self.norm1(grid))
        return grid + self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(grid))))


class Merge(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.reduction = nn.LayerNorm(4 * width), nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, grid: Tensor) -> Tensor:
        return self.reduction(self.norm(rearrange(grid, "(h y) (w x) c -> h w (x y c)", y=2, x=2)))


class Stage(nn.Module):
    def __init__(self, width: int, depth: int, heads: int, window: int, last: bool) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block(width, heads, window, i % 2 * (window // 2)) for i in range(depth)))
        self.downsample = nn.Identity() if last else Merge(width)

    def forward(self, grid: Tensor) -> tuple[Tensor, Tensor]:
        """This stage's features, and the next stage's input."""
        grid = self.blocks(grid)
        return grid, self.downsample(grid)


class Swin(nn.Module):
    """Each stage doubles the `width` and `heads` of the one before."""

    def __init__(self, width: int, depths: tuple[int, ...], heads: int, window: int) -> None:
        super().__init__()
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, PATCH_PX, PATCH_PX), "norm": nn.LayerNorm(width)})
        self.layers = nn.ModuleList()
        for level, depth in enumerate(depths):
            self.layers.append(Stage(width << level, depth, heads << level, window, level == len(depths) - 1))
            self.add_module(f"norm{level}", nn.LayerNorm(width << level))

    def forward(self, picture: Float[Tensor, "1 3 h w"]) -> list[Tensor]:
        """One feature map [1, channels, rows, columns] for each stage, the finest first."""
        grid = self.patch_embed["norm"](rearrange(self.patch_embed["proj"](picture), "1 c h w -> h w c"))
        maps = []
        for level, stage in enumerate(self.layers):
            features, grid = stage(grid)
            maps.append(rearrange(self.get_submodule(f"norm{level}")(features), "h w c -> 1 c h w"))
        return maps
