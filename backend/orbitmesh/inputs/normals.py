"""Surface normals guessed from each view alone, by Marigold-Normals."""

from typing import Any

import numpy as np
import torch

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Report, ignore
from ..runtime.weights import fetch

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
        import diffusers
        import transformers

        # Their loading bars would break into ours.
        diffusers.utils.logging.disable_progress_bar()
        transformers.utils.logging.disable_progress_bar()
        dtype = torch.float16 if device.type == "cuda" else torch.float32
        try:
            pipeline = diffusers.MarigoldNormalsPipeline.from_pretrained(folder, variant="fp16", dtype=dtype)
        except Exception as error:  # Each of the five components fails in its own way.
            raise OrbitmeshError(
                f"Could not load Marigold-Normals ({error}). "
                f"Run `hf cache rm model/{REPO}` to have it downloaded again, or use a quality below best."
            ) from error
        return cls(pipeline, device)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """uint8 [views, h, w, 3] to float32 unit normals of the same shape: x right, y up, z towards the viewer.

        These are Marigold's own axes, as `MarigoldImageProcessor.visualize_normals` documents them.
        """
        pixels = torch.from_numpy(frames.transpose(0, 3, 1, 2) / np.float32(255))
        try:
            self.pipeline.to(self.device)
            normals = self.pipeline(pixels, generator=torch.Generator().manual_seed(0), output_type="pt").prediction
        finally:
            self.pipeline.to("cpu", silence_dtype_warnings=True)
        return torch.nn.functional.normalize(normals.float(), dim=1).permute(0, 2, 3, 1).cpu().numpy()
