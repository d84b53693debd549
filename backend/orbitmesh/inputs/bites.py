"""Restores the lit rim of a white object on white, which shows only as a faint line, or as a notch with no edge."""

import cv2
import numpy as np

from .morphology import disc, within

_PALE = 40  # levels from the backdrop
_PALE_OBJECT = 0.14  # the least pale share of its inside; on a darker object, the same signs are a codec's haze
_STRONG_EDGE = 60  # levels, beside which a codec's ringing looks like a line
_REACH = 0.03  # of the frame: half the widest break in the outline that is bridged
_FAINT_WALL, _EDGELESS = 50, 0.3  # a notch is a bite if this share of its wall starts under so many levels, and deepens


def is_pale_object(contrast: np.ndarray, mask: np.ndarray) -> bool:
    inside = contrast[cv2.erode(mask, disc(4)) > 0]
    return bool(np.count_nonzero(inside < _PALE) > _PALE_OBJECT * inside.size)


def bitten_parts(
    rgb: np.ndarray, contrast: np.ndarray, mask: np.ndarray, floor: float, blur: int, frame_px: int
) -> np.ndarray:
    """bool: what the uint8 `mask` lacks. `floor` is the backdrop's noise, and `blur` the outline's width in pixels."""
    reach = max(round(_REACH * frame_px), 2)
    near, far = (cv2.dilate(contrast, disc(blur + more)) for more in (0, 4))
    lines = _faint_lines(rgb, floor, reach, (contrast > floor) & (near < _STRONG_EDGE) & (within(mask, reach) > mask))
    outlined = mask | lines

    closed = 1 - within(1 - within(np.pad(outlined, reach + 1), reach), reach)
    notched = closed[reach + 1 : -reach - 1, reach + 1 : -reach - 1] > outlined
    count, notches, stats, _ = cv2.connectedComponentsWithStats(notched.view(np.uint8), connectivity=4)
    walls = cv2.dilate(notches.astype(np.float32), np.ones((3, 3), np.uint8)).astype(int) * outlined
    edgeless = ((near < _FAINT_WALL) & (near < 0.6 * far)) | lines
    bites = np.bincount(walls[edgeless], minlength=count) > _EDGELESS * np.bincount(walls.ravel(), minlength=count)
    bites &= stats[:, cv2.CC_STAT_AREA] < 2 * reach**2  # an armpit is deeper
    bites[0] = False
    return lines | bites[notches]


def _faint_lines(rgb: np.ndarray, floor: float, reach: int, where: np.ndarray) -> np.ndarray:
    grey = cv2.GaussianBlur(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32), (3, 3), 0.6)
    furrows = (cv2.morphologyEx(grey, cv2.MORPH_BLACKHAT, disc(2)) > floor) & where
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(furrows.view(np.uint8))
    return (boxes[:, 2:4].max(1) > reach / 2)[labels] & furrows
