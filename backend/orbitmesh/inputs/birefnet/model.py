"""BiRefNet as one object: fetched and loaded when it is first asked, and then kept."""

from pathlib import Path

import numpy as np
import torch
from jaxtyping import UInt8
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file

from orbitmesh_protocol.errors import OrbitmeshError

from ...events import Report
from ...runtime.failures import is_out_of_gpu_memory, is_out_of_memory
from ...runtime.weights import fetch, fetch_again
from .network import BiRefNet, Sizes

REPO, FILE = "ZhengPeng7/BiRefNet", "model.safetensors"
PUBLISHED = Sizes()
_MEAN, _DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
_CPU = torch.device("cpu")


class Matting:
    """It is called once a picture, so its 0.9 GB stay in main memory between calls."""

    def __init__(self, device: torch.device = _CPU, sizes: Sizes = PUBLISHED) -> None:
        self.device, self.sizes = device, sizes
        self._network: BiRefNet | None = None

    def __call__(self, rgb: UInt8[np.ndarray, "h w 3"], report: Report) -> UInt8[np.ndarray, "h w"]:
        """The main object's alpha."""
        if self._network is None:
            self._network = load_network(fetch(REPO, FILE, report), self.sizes)
        square = Image.fromarray(rgb).resize((self.sizes.picture_px,) * 2, Image.Resampling.BILINEAR)
        picture = ((torch.from_numpy(np.array(square)) / 255 - _MEAN) / _DEVIATION).permute(2, 0, 1)[None]
        try:
            alpha = _predict(self._network, picture, self.device)
        except RuntimeError as error:
            if not is_out_of_gpu_memory(error):
                raise
            alpha = _predict(self._network, picture, _CPU)
        return np.array(Image.fromarray(alpha).resize(rgb.shape[1::-1], Image.Resampling.BILINEAR))


def load_network(path: Path, sizes: Sizes) -> BiRefNet:
    with torch.device("meta"):
        network = BiRefNet(sizes)
    try:
        stored = load_file(path)
        # The file also holds heads that only training uses, and counters.
        used = [name for name, tensor in network.state_dict().items() if tensor.is_floating_point()]
        network.to_empty(device=_CPU).load_state_dict({name: stored[name] for name in used}, strict=False)
    except (SafetensorError, KeyError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise OrbitmeshError(f"{path} is damaged, or does not hold BiRefNet's weights. {fetch_again(REPO)}") from error
    return network.eval().requires_grad_(False)


def _predict(network: BiRefNet, picture: torch.Tensor, device: torch.device) -> np.ndarray:
    try:
        logits = network.to(device)(picture.to(device))
    finally:
        network.to(_CPU)
    return (255 * logits[0, 0].sigmoid()).round().byte().cpu().numpy()
