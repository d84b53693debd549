"""Surface normals guessed from each view alone, by Marigold-Normals."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Progress, Report, ignore
from ..runtime.failures import is_out_of_memory
from ..runtime.weights import fetch, fetch_again

REPO = "prs-eth/marigold-normals-v1-1"
# The half-precision weights only: the repository holds several copies of each network.
FILES = (
    "model_index.json",
    "scheduler/scheduler_config.json",
    "tokenizer/merges.txt",
    "tokenizer/special_tokens_map.json",
    "tokenizer/tokenizer_config.json",
    "tokenizer/vocab.json",
    "text_encoder/config.json",
    "text_encoder/model.fp16.safetensors",
    "vae/config.json",
    "vae/diffusion_pytorch_model.fp16.safetensors",
    "unet/config.json",
    "unet/diffusion_pytorch_model.fp16.safetensors",
)


class MarigoldNormals:
    """It is called once a job, so its 2.6 GB stay in main memory between calls."""

    def __init__(self, pipeline: Any, device: torch.device) -> None:
        self.pipeline, self.device = pipeline, device
        pipeline.set_progress_bar_config(disable=True)

    @classmethod
    def load(cls, device: torch.device, report: Report = ignore) -> "MarigoldNormals":
        paths = [fetch(REPO, name, report) for name in FILES]
        folder = paths[0].parent
        report(Progress("load", 0, 1))
        import diffusers
        import transformers

        # Their loading bars would break into ours.
        diffusers.utils.logging.disable_progress_bar()
        transformers.utils.logging.disable_progress_bar()
        dtype = torch.float16 if device.type == "cuda" else torch.float32
        try:
            pipeline = diffusers.MarigoldNormalsPipeline.from_pretrained(folder, variant="fp16", dtype=dtype)
        except Exception as error:  # Each of the five components fails in its own way.
            if is_out_of_memory(error):
                raise
            raise OrbitmeshError(f"Could not load Marigold-Normals ({error}). {fetch_again(REPO)}") from error
        report(Progress("load", 1, 1))
        return cls(pipeline, device)

    def __call__(self, frames: np.ndarray, view_done: Callable[[], None] = lambda: None) -> np.ndarray:
        """uint8 [views, h, w, 3] to float32 unit normals of the same shape: x right, y up, z towards the viewer.

        These are Marigold's own axes, as `MarigoldImageProcessor.visualize_normals` documents them.
        """
        pixels = torch.from_numpy(frames.transpose(0, 3, 1, 2) / np.float32(255))
        generator, normals = torch.Generator().manual_seed(0), []
        try:
            self.pipeline.to(self.device)
            for view in pixels.split(1):
                normals.append(self.pipeline(view, generator=generator, output_type="pt").prediction)
                view_done()
        finally:
            self.pipeline.to("cpu", silence_dtype_warnings=True)
        return torch.nn.functional.normalize(torch.cat(normals).float(), dim=1).permute(0, 2, 3, 1).cpu().numpy()
