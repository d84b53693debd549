"""Models of the real shapes with random weights, so that a job can be timed with no network."""

import math
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import diffusers
import numpy as np
import torch
from safetensors.torch import save_file

from orbitmesh.inputs.normals import MarigoldNormals
from orbitmesh.inputs.picture import on_white
from orbitmesh.reconstruct.perceptual import BLOCKS, VGG_FILE, VGG_REPO, Perceptual
from orbitmesh.render.viewset import ViewSet
from orbitmesh.runtime import weights
from orbitmesh.sv3d.checkpoint import Sizes
from orbitmesh.sv3d.memory import Plan
from orbitmesh.sv3d.model import SV3D
from orbitmesh.sv3d.networks import Networks

NARROW = Sizes(unet_width=64, vae_width=32, clip_width=160, clip_layers=2, context_width=96)
MARIGOLD_PX = 768
_POOL = 2**26  # more numbers than the largest tensor has


class RandomWeights:
    """Weights that keep activations near unit size, and that are the same in float16 and float32.

    Each is a stretch of one pool of normal numbers, which is much quicker than drawing 2.3 billion.
    """

    def __init__(self) -> None:
        self.pool = torch.randn(_POOL, generator=torch.Generator().manual_seed(0))

    def __call__(self, name: str, shape: torch.Size) -> torch.Tensor:
        start = zlib.crc32(name.encode()) % (_POOL - shape.numel())
        normal = self.pool[start : start + shape.numel()].view(shape)
        if len(shape) > 1:
            return (normal / math.sqrt(shape[1:].numel())).half()
        return (0.1 * normal + name.endswith("weight")).half()


def random_networks(plan: Plan, sizes: Sizes) -> Networks:
    networks = Networks(sizes)
    networks.fill(RandomWeights(), plan)
    return networks


def random_sv3d(plan: Plan, sizes: Sizes) -> SV3D:
    return SV3D.from_networks(random_networks(plan, sizes), plan)


@dataclass(frozen=True)
class TimedViews:
    """Runs SV3D for its cost, then answers with true views, because random weights draw noise."""

    model: SV3D
    truth: ViewSet
    size: int  # at which the model runs
    variant = "sv3d_p"

    def sample(self, image, orbit, **settings):
        self.model.sample(image[: self.size, : self.size], orbit, **settings)
        return np.stack([on_white(frame) for frame in self.truth.rgba])

    @property
    def plan(self):
        return self.model.plan

    def use_less_memory(self):
        return self.model.use_less_memory()

    def distiller(self, image):
        return self.model.distiller(image)


def vgg() -> tuple[Perceptual, str]:
    """With the real weights if they are on disk, and which it has."""
    if path := weights.cached(VGG_REPO, VGG_FILE):
        return Perceptual(path), "real"
    tensors, inputs = {}, 3
    for block, width in zip(BLOCKS, (64, 128, 256, 512, 512), strict=True):
        for layer in block:
            tensors[f"features.{layer}.weight"] = torch.nn.init.kaiming_normal_(torch.empty(width, inputs, 3, 3))
            tensors[f"features.{layer}.bias"], inputs = torch.zeros(width), width
    with tempfile.TemporaryDirectory() as folder:
        save_file(tensors, path := Path(folder, VGG_FILE))
        return Perceptual(path), "random"


def marigold_networks(tiny: bool) -> tuple[diffusers.UNet2DConditionModel, diffusers.AutoencoderKL]:
    """Stable Diffusion 2's UNet and VAE. The text encoder only ever reads one empty prompt, so it is left out."""
    width = 32 if tiny else 320
    unet = diffusers.UNet2DConditionModel(
        in_channels=8,
        block_out_channels=(width, 2 * width, 4 * width, 4 * width),
        attention_head_dim=1 if tiny else (5, 10, 20, 20),
        cross_attention_dim=1024,
        use_linear_projection=True,
    )
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(32,) * 4 if tiny else (128, 256, 512, 512),
        layers_per_block=2,
    )
    return unet, vae


def marigold(device: torch.device, tiny: bool) -> MarigoldNormals:
    dtype = torch.float32 if tiny else torch.float16
    with device:
        unet, vae = marigold_networks(tiny)
    scheduler = diffusers.DDIMScheduler(prediction_type="v_prediction", timestep_spacing="trailing")
    pipeline = diffusers.MarigoldNormalsPipeline(
        unet.type(dtype),
        vae.type(dtype),
        scheduler,
        None,
        None,
        "normals",
        True,
        4,
        default_processing_resolution=64 if tiny else MARIGOLD_PX,
    )
    pipeline.empty_text_embedding = torch.zeros(1, 2, 1024)
    return MarigoldNormals(pipeline.to("cpu", silence_dtype_warnings=True), device)
