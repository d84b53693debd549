from pathlib import Path

import pytest
from safetensors.torch import load_file

from orbitmesh.reconstruct import perceptual


def test_the_channel_weights_are_those_of_lpips():
    """The sums are those of the authors' file, lpips/weights/v0.1/vgg.pth."""
    heads = load_file(Path(perceptual.__file__).with_name("lpips") / "vgg.safetensors")
    sums = [float(heads[f"lin{block}.model.1.weight"].sum()) for block in range(5)]
    assert sums == pytest.approx([6.925992, 8.858335, 17.515005, 51.521324, 47.034851], abs=1e-4)
