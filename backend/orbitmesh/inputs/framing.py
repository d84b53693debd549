"""Cuts the object out of a picture and frames it as SV3D expects."""

import math

import cv2
import numpy as np
from PIL import Image

from orbitmesh_protocol.orbit import DISTANCE, FOV_DEG

from ..events import Report, ignore
from .cutout import MAX_DETAIL_PX, Segment, cut_out
from .picture import check_visible, shrink
from .pieces import isolate

MAX_RATIO = 0.85  # SV3D's published inputs span 0.69 to 0.88 of the frame
_SPRITE_PX, _ENLARGED_PX = 32, 256  # a picture this small is pixel art, whose every pixel is a square


def frame_picture(rgba: np.ndarray, size: int, report: Report = ignore, ratio: float | None = None) -> np.ndarray:
    """uint8 [size, size, 4]: the object alone, centred, its longer side spanning `ratio` of the frame.

    By default the ratio is chosen so that the object stays in view from every side.
    """
    return frame_with_detail(rgba, size, report, ratio)[0]


def frame_with_detail(
    rgba: np.ndarray, size: int, report: Report = ignore, ratio: float | None = None, segment: Segment | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """As `frame_picture`, and the same frame in the picture's own pixels if those are more, up to `MAX_DETAIL_PX`."""
    check_visible(rgba)
    zoom = _ENLARGED_PX // max(rgba.shape[:2]) if max(rgba.shape[:2]) <= _SPRITE_PX else 1
    if zoom > 1:
        rgba = rgba.repeat(zoom, 0).repeat(zoom, 1)
    cutout = shrink(isolate(cut_out(rgba, segment, report), report), max(4 * size, MAX_DETAIL_PX))
    height, width = cutout.shape[:2]
    side = int(max(width, height) / (ratio or _safe_ratio(cutout[..., 3])))
    square = Image.new("RGBA", (side, side))
    square.paste(Image.fromarray(cutout), (side // 2 - width // 2, side // 2 - height // 2))
    detail_px = min(side // zoom, MAX_DETAIL_PX)
    return _resized(square, size), _resized(square, detail_px) if detail_px > size else None


def _resized(square: Image.Image, size: int) -> np.ndarray:
    framed = np.array(square.resize((size, size), Image.Resampling.LANCZOS))
    framed[framed[..., 3] == 0] = 0
    return framed


def _safe_ratio(alpha: np.ndarray) -> float:
    """The share of the frame at which the object fits in the ball that every camera sees whole.

    Its depth is unknown, so it is taken to be as deep as it is wide with the silhouette at the front, like a box seen
    face-on. That gives 0.65 for a cube, and more for round or slender things.
    """
    height, width = alpha.shape
    corners = cv2.convexHull(cv2.findNonZero(alpha)).reshape(-1, 2) + 0.5 - [width / 2, height / 2]
    half_fov = math.radians(FOV_DEG / 2)
    scale = 0.98 * DISTANCE * math.sin(half_fov) / math.hypot(np.linalg.norm(corners, axis=1).max(), width / 2)
    ratio = scale * max(width, height) / 2 / ((DISTANCE - scale * width / 2) * math.tan(half_fov))
    return min(ratio, MAX_RATIO)
