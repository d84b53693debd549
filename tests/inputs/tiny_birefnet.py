"""A narrow BiRefNet whose every weight follows from its name and shape."""

import zlib

import numpy as np
import torch

from orbitmesh.inputs.birefnet.network import Sizes

TINY = Sizes(width=8, depths=(2, 2, 2, 2), heads=1, window=3, picture_px=128)


def weights_for(network):
    weights = {}
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(tensor.shape)
            if name.endswith("running_var") or (name.endswith("weight") and tensor.ndim == 1):
                values = np.exp(0.2 * values)
            else:
                values *= 0.2 if tensor.ndim == 1 else 1.3 / np.sqrt(tensor[0].numel())
            weights[name] = torch.tensor(values).half()  # as the published file has them
    return weights


def picture():
    return np.random.RandomState(0).randint(0, 256, (128, 128, 3)).astype(np.uint8)
