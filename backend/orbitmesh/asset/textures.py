"""Filling the space between a texture's charts, and saving it."""

import io

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

_RIM_TEXELS = 2


def fill_gutters(values: Tensor, texels: Tensor, size: int) -> Tensor:
    """A texture [size, size, c] with `values` [p, c] at the flat indices `texels`, and their colours all around."""
    image = values.new_zeros(size * size, values.shape[1] + 1)
    image.index_copy_(0, texels, F.pad(values, (0, 1), value=1))
    image = image.view(1, size, size, -1).permute(0, 3, 1, 2)  # the last channel is the weight
    # The texels that filtering reads at a seam come from the chart beside them alone.
    for _ in range(_RIM_TEXELS):
        image = torch.where(image[:, -1:] > 0, image, _normalised(F.avg_pool2d(image, 3, 1, 1)))
    return _push_pull(image)[0, :-1].permute(1, 2, 0)


def encode_png(texture: Tensor) -> bytes:
    """From values between 0 and 1 [h, w, 3], rows top-down."""
    file = io.BytesIO()
    pixels = (texture * 255).round_().clamp_(0, 255).byte().contiguous().cpu().numpy()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _normalised(image: Tensor) -> Tensor:
    return image / image[:, -1:].clamp_min(1e-12)


def _push_pull(image: Tensor) -> Tensor:
    if image.shape[-1] == 1:
        return image
    coarse = _push_pull(_normalised(F.avg_pool2d(image, 2, ceil_mode=True)))
    return torch.where(image[:, -1:] > 0, image, F.interpolate(coarse, image.shape[-2:], mode="bilinear"))
