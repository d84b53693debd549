"""The sRGB transfer curve, for torch tensors and numpy arrays alike."""

from typing import Any, TypeVar

Pixels = TypeVar("Pixels", bound=Any)


def to_linear(srgb: Pixels) -> Pixels:
    toe = srgb <= 0.04045
    return toe * (srgb / 12.92) + ~toe * ((srgb.clip(0.04045) + 0.055) / 1.055) ** 2.4


def to_srgb(linear: Pixels) -> Pixels:
    """Values outside 0..1 are not clipped, so that they keep a gradient."""
    toe = linear <= 0.0031308
    return toe * (linear * 12.92) + ~toe * (1.055 * linear.clip(0.0031308) ** (1 / 2.4) - 0.055)
