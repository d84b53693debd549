"""LPIPS (Zhang et al., 2018) on VGG16."""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

VGG_REPO, VGG_FILE = "timm/vgg16.tv_in1k", "model.safetensors"
BLOCKS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # convolutions, by their index in the file
# The authors' weights for each block's channels, version 0.1, under the licence beside them.
_CHANNEL_WEIGHTS = Path(__file__).with_name("lpips") / "vgg.safetensors"


class Perceptual(nn.Module):
    def __init__(self, vgg_file: Path) -> None:
        super().__init__()
        with safe_open(vgg_file, "pt") as file:
            self.kernels, self.biases = (
                nn.ParameterDict({str(i): file.get_tensor(f"features.{i}.{kind}") for block in BLOCKS for i in block})
                for kind in ("weight", "bias")
            )
        heads = load_file(_CHANNEL_WEIGHTS)
        self.heads = nn.ParameterList(heads[f"lin{i}.model.1.weight"] for i in range(len(BLOCKS)))
        self.mean = nn.Parameter(torch.tensor([0.485, 0.456, 0.406])[:, None, None])
        self.deviation = nn.Parameter(torch.tensor([0.229, 0.224, 0.225])[:, None, None])
        self.requires_grad_(False)

    def _features(self, images: Tensor) -> list[Tensor]:
        values = (images - self.mean) / self.deviation
        features: list[Tensor] = []
        for block in BLOCKS:
            values = F.max_pool2d(values, 2) if features else values
            for layer in map(str, block):
                values = F.conv2d(values, self.kernels[layer], self.biases[layer], padding=1).relu()
            features.append(values * (values.square().sum(1, keepdim=True) + 1e-10).rsqrt())
        return features

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        """The mean distance between sRGB images [n, 3, h, w] in 0..1, at least 16 pixels a side."""
        pairs = zip(self.heads, self._features(images), self._features(targets), strict=True)
        return torch.stack([(head * (ours - theirs) ** 2).sum(1).mean() for head, ours, theirs in pairs]).sum()
