"""Cuts an object out of a busy picture with BiRefNet (MIT licence), through rembg."""

import numpy as np
from PIL import Image

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Notice, Report

# Named, because rembg's default model is not free for commercial use.
MODEL = "birefnet-general"


def segment(rgb: np.ndarray, report: Report) -> np.ndarray:
    """The main object's alpha, uint8 [height, width]. The model is not kept: its session holds gigabytes."""
    report(
        Notice(
            "The picture has no transparency or plain backdrop: cutting it out with BiRefNet (a 1 GB download, once)."
        )
    )
    try:
        import rembg

        session = rembg.new_session(MODEL)
    # The downloader and onnxruntime share no error class, and rembg exits when onnxruntime is missing.
    except (Exception, SystemExit) as error:
        raise OrbitmeshError(
            f"The picture has no transparency or plain backdrop, and the model that cuts out such pictures ({MODEL}) "
            f"could not be downloaded or loaded ({type(error).__name__}). "
            "Check the connection to github.com, or remove the background yourself and save the picture as a PNG."
        ) from error
    return np.array(session.predict(Image.fromarray(rgb))[0])
