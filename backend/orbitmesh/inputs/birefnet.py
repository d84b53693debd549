"""Cuts an object out of a busy picture with BiRefNet (MIT licence), through rembg."""

import numpy as np
from PIL import Image

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Notice, Report

# Named, because rembg's default model is not free for commercial use.
MODEL = "birefnet-general"


def segment(rgb: np.ndarray, reason: str, report: Report) -> np.ndarray:
    """The main object's alpha, uint8 [height, width]. The model is not kept, since its session holds gigabytes."""
    report(Notice(f"{reason}: cutting it out with BiRefNet, which is downloaded on first use (about 1 GB)."))
    try:
        import rembg

        session = rembg.new_session(MODEL)
    # The downloader and onnxruntime share no error class, and rembg exits when onnxruntime is missing.
    except (Exception, SystemExit) as error:
        raise OrbitmeshError(
            f"{reason}, and the model that cuts out such pictures ({MODEL}) could not be downloaded or loaded "
            f"({type(error).__name__}). Check the connection to github.com, or remove the background yourself "
            "and save the picture as a PNG."
        ) from error
    return np.array(session.predict(Image.fromarray(rgb))[0])
