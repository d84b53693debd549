"""Compares pictures of an object that are framed in different ways."""

import cv2
import numpy as np

from .picture import on_white

_SIDE_PX = 96
_HALF_PERIMETER_PX = 88  # of a thumbnail's box, so that even a stick fits
_BLUR_PX = 1.5
_SOLID = 0.3
_SLACK = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 9))  # mostly upright, as a change of elevation moves things


def thumbnail(rgba: np.ndarray) -> np.ndarray:
    """float32 [side, side, 4], 0 to 1, on white: the object centred and at a standard size, slightly blurred."""
    x, y, width, height = cv2.boundingRect(rgba[..., 3] // 128)
    canvas = np.tile(np.array([1, 1, 1, 0], np.float32), (_SIDE_PX, _SIDE_PX, 1))
    if width:
        box = rgba[y : y + height, x : x + width]
        scale = _HALF_PERIMETER_PX / (width + height)
        width, height = (2 * max(round(scale * side / 2), 1) for side in (width, height))
        small = cv2.resize(np.dstack([on_white(box), box[..., 3]]), (width, height), interpolation=cv2.INTER_AREA)
        left, top = (_SIDE_PX - width) // 2, (_SIDE_PX - height) // 2
        canvas[top : top + height, left : left + width] = small / 255
    return cv2.GaussianBlur(canvas, (0, 0), _BLUR_PX)


def overlap(first: np.ndarray, second: np.ndarray) -> float:
    """The share of two thumbnails' joint area that lies in both, or within a slightly different camera's reach."""
    one, other = ((each[..., 3] > _SOLID).view(np.uint8) for each in (first, second))
    astray = np.count_nonzero(one > cv2.dilate(other, _SLACK)) + np.count_nonzero(other > cv2.dilate(one, _SLACK))
    return 1 - int(astray) / max(int(np.count_nonzero(one | other)), 1)


def colour_error(first: np.ndarray, second: np.ndarray) -> float:
    """Between two thumbnails, in 8-bit levels, where either shows the object."""
    either = np.maximum(first[..., 3], second[..., 3])
    return float(255 * (np.abs(first - second)[..., :3].mean(-1) * either).sum() / max(either.sum(), 1))


def mirrored(picture: np.ndarray) -> np.ndarray:
    return picture[:, ::-1]
