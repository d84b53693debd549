"""Cuts the object out of a picture and frames it as SV3D expects."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.orbit import DISTANCE, FOV_DEG

from ..events import Notice, Report, ignore
from .backdrop import Key, find_backdrop, with_alpha
from .picture import BLANK, FAINT, check_visible, has_cutout, shrink

MAX_RATIO = 0.85  # SV3D's published inputs span 0.69 to 0.88 of the frame
MIN_OBJECT_PX = 8
MAX_DETAIL_PX = 2048

# uint8 RGB -> the main object's uint8 alpha. Raises OrbitmeshError if the model cannot be had.
Segment = Callable[[np.ndarray, Report], np.ndarray]

_WORKING_PX = 1024
_MAX_FADED = 0.1
_INVISIBLE = 4
_RECTANGLE = (
    "The picture's transparency outlines a rectangle, and all of that is taken as the object. "
    "If it is only a margin round a backdrop, crop it off."
)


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
    own_alpha = has_cutout(rgba)
    cutout = _isolate(rgba if own_alpha else _cut_out(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), segment, report))
    cutout = shrink(cutout, max(4 * size, MAX_DETAIL_PX))
    if own_alpha and not has_cutout(cutout):  # a door seen face-on looks the same, so only the artist can tell
        report(Notice(_RECTANGLE))
    height, width = cutout.shape[:2]
    side = int(max(width, height) / (ratio or _safe_ratio(cutout[..., 3])))
    square = Image.new("RGBA", (side, side))
    square.paste(Image.fromarray(cutout), (side // 2 - width // 2, side // 2 - height // 2))
    detail_px = min(side, MAX_DETAIL_PX)
    return _resized(square, size), _resized(square, detail_px) if detail_px > size else None


def _resized(square: Image.Image, size: int) -> np.ndarray:
    framed = np.array(square.resize((size, size), Image.Resampling.LANCZOS))
    framed[framed[..., 3] == 0] = 0
    return framed


def _cut_out(rgb: np.ndarray, segment: Segment | None, report: Report) -> np.ndarray:
    small = shrink(rgb, _WORKING_PX)
    backdrop = find_backdrop(small)
    if backdrop is None:
        return _segmented(rgb, "The picture has neither transparency nor a plain backdrop", segment, report)
    key, crop = Key(small, backdrop), rgb
    if small is not rgb and key.object.any():
        # A small object in a large photograph is keyed again from its own pixels, so that it keeps its detail.
        x, y, width, height = cv2.boundingRect(key.mask([]))
        box = np.array([y - 8, y + height + 8, x - 8, x + width + 8]).clip(0) * max(rgb.shape) // _WORKING_PX
        crop = rgb[box[0] : box[1], box[2] : box[3]]
        key = Key(shrink(crop, _WORKING_PX), backdrop)
    if key.faded_share() > _MAX_FADED:
        try:
            return _segmented(rgb, "The object casts a shadow or fades into its backdrop", segment, report)
        except OrbitmeshError as error:
            report(Notice(f"{error} Going by colour alone, which keeps shadows: check the cut-out."))
    return _with_detail(key.rgba(key.highlights), shrink(crop, MAX_DETAIL_PX))


def _with_detail(keyed: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """A cut-out made at a smaller size, filled with the larger picture's pixels."""
    if keyed.shape[:2] == rgb.shape[:2]:
        return keyed
    rgba = np.array(Image.fromarray(keyed).resize(rgb.shape[1::-1], Image.Resampling.BILINEAR))
    inside = cv2.erode(rgba[..., 3], np.ones((3, 3), np.uint8)) == 255
    np.copyto(rgba[..., :3], rgb, where=inside[..., None])
    return rgba


def _segmented(rgb: np.ndarray, reason: str, segment: Segment | None, report: Report) -> np.ndarray:
    from .birefnet.model import Matting  # it needs torch, which most pictures do not

    report(Notice(f"{reason}: cutting it out with BiRefNet."))
    rgb = shrink(rgb, 2 * MAX_DETAIL_PX)
    try:
        alpha = (segment or Matting())(rgb, report)
    except OrbitmeshError as error:
        raise OrbitmeshError(
            f"{reason}, and BiRefNet, which cuts out such pictures, is not at hand. {error} "
            "Or remove the background yourself, and save the picture as a PNG."
        ) from error
    return with_alpha(rgb, alpha.astype(np.float32) / 255)


def _isolate(rgba: np.ndarray) -> np.ndarray:
    """The object cropped to its box, at full opacity, without dust."""
    x, y, width, height = cv2.boundingRect(rgba[..., 3])
    rgba = rgba[y : y + height, x : x + width]
    alpha = np.ascontiguousarray(rgba[..., 3])
    if alpha.size and alpha.max() > FAINT:
        alpha = _without_dust(cv2.convertScaleAbs(alpha, alpha=255 / _opacity(alpha)))
        x, y, width, height = cv2.boundingRect(alpha)
    if max(width, height) < MIN_OBJECT_PX or alpha.max() <= FAINT:
        raise OrbitmeshError(f"The picture {BLANK}")
    box = np.s_[y : y + height, x : x + width]
    return np.dstack([rgba[box][..., :3], alpha[box]])


def _opacity(alpha: np.ndarray) -> int:
    """The layer's opacity: the highest alpha that more than a few stray pixels reach."""
    at_least = np.cumsum(cv2.calcHist([alpha], [0], None, [256], [0, 256]).ravel()[:FAINT:-1], dtype=float)
    return 255 - int(np.argmax(at_least > 0.01 * at_least[-1]))


def _without_dust(alpha: np.ndarray) -> np.ndarray:
    count, labels, stats, _ = cv2.connectedComponentsWithStats((alpha > FAINT).view(np.uint8))
    areas = stats[:, cv2.CC_STAT_AREA] * (np.arange(count) > 0)
    solid = np.bincount(labels[alpha > 127], minlength=count)
    keep = (areas > 2e-4 * areas.max()) & (solid > 0)
    return alpha * (alpha > _INVISIBLE) * cv2.dilate(keep.view(np.uint8)[labels], np.ones((5, 5), np.uint8))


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
