"""Gives the input view its picture at full size, framed exactly as the view is."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Notice, Report, ignore
from ..render.viewset import ViewSet
from .frames import MAX_PICTURE_PX
from .framing import frame_picture
from .matte import matte_orbit
from .picture import check_visible, decode_picture, has_cutout, on_white, read_file, shrink

_COMPARED_PX = 128  # small enough that a codec's or an autoencoder's errors average out
_MIN_OVERLAP = 0.9  # of two outlines that count as the same
_MAX_COLOUR_ERROR = 10  # mean, in 8-bit levels
_CLEARLY_BETTER = 0.6  # another view is the true match if its error is under this share of the input view's
_NOISE_LEVELS = 1.0  # errors below this tell nothing apart
_MAX_REFINEMENT = 0.03  # how far registration may move the outline's box, as a share of the frame
_EDGE = np.ones((5, 5), np.uint8)


def attach_picture(views: ViewSet, path: Path | str, report: Report = ignore) -> ViewSet:
    """The views with this file as the input view's full-size picture.

    The file shows the same frame as the input view, or is the unframed original, which is then cut out and framed.
    """
    try:
        rgba = decode_picture(read_file(Path(path)), str(path))
    except OSError as error:
        raise OrbitmeshError(f"Cannot read {path}: {error.strerror}.") from None
    check_visible(rgba, str(path))
    last = len(views.rgba) - 1
    picture = _as_framed(rgba, views.rgba[last])
    if picture is None:
        cutout = frame_picture(rgba, min(max(rgba.shape), MAX_PICTURE_PX), report)
        picture = _registered(cutout, views.rgba[last])
        _check_match(cutout, views, str(path))
    else:
        _check_match(picture, views, str(path))
    if len(picture) <= views.rgba.shape[1]:
        report(Notice(f"{path} is no larger than the input view, so it adds no detail."))
        return views
    return replace(views, references=views.references | {last}, pictures={**views.pictures, last: picture})


def _resized(pixels: np.ndarray, side: int) -> np.ndarray:
    return np.array(Image.fromarray(pixels).resize((side, side), Image.Resampling.HAMMING))


def _as_framed(rgba: np.ndarray, view: np.ndarray) -> np.ndarray | None:
    """The picture with a matte, if it shows the view's own frame."""
    if rgba.shape[0] != rgba.shape[1]:
        return None
    rgba = shrink(rgba, MAX_PICTURE_PX)
    picture = rgba if has_cutout(rgba) else _matted_like(rgba, view)
    if not _agrees(picture, view):
        return None
    # An original that happens to be framed nearly alike would be blurred by the pixel or two that it is off.
    box_error = np.abs(_box(picture) - _box(view)).max() * len(view)
    return picture if box_error < len(_EDGE) / 2 else None


def _matted_like(opaque: np.ndarray, view: np.ndarray) -> np.ndarray:
    """The view says what is object and what is gap. A plain backdrop, if there is one, gives the finer edge."""
    keyed = matte_orbit(opaque[None], None)[0]
    alpha = np.ascontiguousarray(view[..., 3])
    if not has_cutout(keyed):
        return np.dstack([opaque[..., :3], _resized(alpha, len(opaque))])
    inside = _resized(cv2.erode(alpha, _EDGE), len(opaque)) == 255
    outside = _resized(cv2.dilate(alpha, _EDGE), len(opaque)) == 0
    keyed[inside] = opaque[inside]
    keyed[outside] = 0
    return keyed


def _box(rgba: np.ndarray) -> np.ndarray:
    """The object's left, top, right and bottom, as shares of the frame."""
    x, y, width, height = cv2.boundingRect(rgba[..., 3] // 128)
    return np.array([x, y, x + width, y + height]) / len(rgba)


def _placement(cutout: np.ndarray, view: np.ndarray) -> tuple[float, np.ndarray]:
    """The scale and shift, in shares of the frame, that lay the cut-out's box on the view's."""
    own, wanted = _box(cutout).reshape(2, 2), _box(view).reshape(2, 2)
    scale = float(np.ptp(wanted, axis=0).sum() / np.ptp(own, axis=0).sum())
    return scale, wanted.mean(0) - scale * own.mean(0)


def _placed(cutout: np.ndarray, scale: float, shift: np.ndarray, side: int) -> np.ndarray:
    zoom = scale * side / len(cutout)
    matrix = np.column_stack([zoom * np.eye(2), shift * side + (zoom - 1) / 2])  # OpenCV counts from pixel centres
    warped = cv2.warpAffine(cv2.cvtColor(cutout, cv2.COLOR_RGBA2mRGBA), matrix, (side, side), flags=cv2.INTER_CUBIC)
    warped[..., :3] = np.minimum(warped[..., :3], warped[..., 3:])
    return cv2.cvtColor(warped, cv2.COLOR_mRGBA2RGBA)


def _registered(cutout: np.ndarray, view: np.ndarray) -> np.ndarray:
    """The cut-out in the view's frame, at its own resolution: by their boxes, then to a fraction of a pixel."""
    scale, shift = _placement(cutout, view)
    side = min(round(len(cutout) / scale), MAX_PICTURE_PX)
    cutout = shrink(cutout, round(side * scale))
    zoom, nudge = _residual(_resized(_placed(cutout, scale, shift, side), len(view)), view)
    return _placed(cutout, zoom * scale, zoom * shift + nudge, side)


def _residual(placed: np.ndarray, view: np.ndarray) -> tuple[float, np.ndarray]:
    """The scale and shift still wanted, by enhanced correlation. No change where that finds no nearby optimum."""
    greys = [
        cv2.cvtColor(on_white(rgba), cv2.COLOR_RGB2GRAY) - rgba[..., 3].astype(np.float32) for rgba in (placed, view)
    ]
    try:
        _, affine = cv2.findTransformECC(greys[0], greys[1], np.eye(2, 3, dtype=np.float32), cv2.MOTION_AFFINE)
    except cv2.error:
        return 1.0, np.zeros(2)
    centre = _box(view).reshape(2, 2).mean(0)
    moved = (affine @ [*(centre * len(view) - 0.5), 1] + 0.5) / len(view)
    zoom = float(np.trace(affine)) / 2
    if max(abs(zoom - 1), *np.abs(moved - centre)) > _MAX_REFINEMENT:
        return 1.0, np.zeros(2)
    return zoom, moved - zoom * centre


def _difference(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The outlines' intersection over union, and the mean colour error where either shows the object."""
    first, second = _resized(first, _COMPARED_PX), _resized(second, _COMPARED_PX)
    either, both = np.maximum(first[..., 3], second[..., 3]), np.minimum(first[..., 3], second[..., 3])
    error = np.abs(on_white(first).astype(int) - on_white(second)).mean(-1)
    area = max(int(either.sum()), 1)
    return both.sum() / area, float((error * either).sum() / area)


def _agrees(first: np.ndarray, second: np.ndarray) -> bool:
    overlap, error = _difference(first, second)
    return overlap >= _MIN_OVERLAP and error <= _MAX_COLOUR_ERROR


def _check_match(cutout: np.ndarray, views: ViewSet, name: str) -> None:
    """Refuses a picture that shows something other than the input view, and says what it does show."""
    last = len(views.rgba) - 1
    small = shrink(cutout, views.rgba.shape[1])

    def difference(picture: np.ndarray, view: np.ndarray, exactly: bool = False) -> tuple[float, float]:
        placed = _registered(picture, view) if exactly else _placed(picture, *_placement(picture, view), len(view))
        return _difference(placed, view)

    overlap, error = difference(small, views.rgba[last], exactly=True)
    rivals = {f"shows view {view}": (small, views.rgba[view]) for view in range(last) if view not in views.skipped}
    rivals["shows its mirror image"] = (np.ascontiguousarray(small[:, ::-1]), views.rgba[last])
    errors = {cause: difference(*pair)[1] for cause, pair in rivals.items()}
    cause = min(errors, key=errors.__getitem__)
    if errors[cause] >= min(_CLEARLY_BETTER * (error - _NOISE_LEVELS), _MAX_COLOUR_ERROR):
        if overlap < _MIN_OVERLAP:
            cause = f"has another outline (they overlap by {overlap:.0%}), so it shows another object or side"
        elif error > _MAX_COLOUR_ERROR:
            cause = f"has the same outline but other colours, by {error:.0f} levels on average"
        else:
            return
    raise OrbitmeshError(
        f"{name} is not a picture of the input view, view {last}: it {cause}. "
        "Give the picture that the views were made from."
    )
