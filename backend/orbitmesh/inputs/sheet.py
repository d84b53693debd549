"""Splits a model sheet: the front, a side and the back of one object, in a row."""

from itertools import pairwise

import numpy as np

from ..events import Notice, Report, ignore
from .outlines import mirrored, overlap, thumbnail
from .picture import shrink
from .pieces import PEER_AREA, PEER_HEIGHT, isolate

_BACK_OVERLAP = 0.9  # of opposite views' outlines, one of them mirrored
_USUAL_ORDER = 0.05  # of overlap and width together
_WORKING_PX, _BANDS = 48, 8
_SAME_COLOUR = 48  # in 8-bit levels, which allows for light and shade
_SHARED_COLOURS = 0.25  # the least share of a side whose colours the front has at the same height, and the back
_CLEAR_LEAN = 0.5  # levels; below this, nothing tells which way the side faces
_LEFT_DEG, _BACK_DEG, _RIGHT_DEG = 90.0, 180.0, 270.0  # a side is named by where the object's front points in it


def split_sheet(cutout: np.ndarray, report: Report) -> dict[float, np.ndarray] | None:
    """Each view cropped to its box, by azimuth, with the front first. None unless the cut-out is such a sheet."""
    parts = _columns(cutout)
    if len(parts) not in (3, 4):
        return None
    front, *others = (isolate(part, ignore) for part in parts)
    heights = [len(view) for view in (front, *others)]
    if min(heights) < PEER_HEIGHT * max(heights):
        return None
    # The back comes after the first side, unless another order fits clearly better.
    fits = [_opposite(front, view) - abs(view.shape[1] / front.shape[1] - 1) for view in others]
    fits[1] += _USUAL_ORDER
    back = others.pop(int(np.argmax(fits)))
    side, *other_side = others
    if min([_opposite(front, back), *(_opposite(side, view) for view in other_side)]) < _BACK_OVERLAP:
        return None
    from_front, from_back, across = _colour_distances(side, front, back)
    if min((from_front < _SAME_COLOUR).mean(), (from_back < _SAME_COLOUR).mean()) < _SHARED_COLOURS:
        return None
    lean = np.mean((from_back - from_front) * (across - across.mean()))  # towards the colours that only the front has
    side_deg, other_deg = (_RIGHT_DEG, _LEFT_DEG) if lean > _CLEAR_LEAN else (_LEFT_DEG, _RIGHT_DEG)
    report(
        Notice(
            f"Split the sheet into a front, a back and {'two sides' if other_side else 'a side'}. In the "
            f"{'first ' * len(other_side)}side the object is taken to face {'right' if lean > _CLEAR_LEAN else 'left'} "
            f"({side_deg:g} degrees). If that is wrong, crop the views apart and give each its place."
        )
    )
    return {0.0: front, side_deg: side, _BACK_DEG: back} | dict(zip([other_deg], other_side, strict=False))


def _columns(cutout: np.ndarray) -> list[np.ndarray]:
    """The picture cut at the widest gap between each two large pieces that stand side by side."""
    filled = np.count_nonzero(cutout[..., 3] > 127, axis=0)
    starts, ends = np.flatnonzero(np.diff(filled > 0, prepend=False, append=False)).reshape(-1, 2).T
    if not len(starts):
        return []
    areas, gaps = np.add.reduceat(filled, starts), starts[1:] - ends[:-1]
    large = np.flatnonzero(areas > PEER_AREA * areas.max())
    widest = [left + gaps[left:right].argmax() for left, right in pairwise(large)]
    return np.split(cutout, [ends[gap] + gaps[gap] // 2 for gap in widest], axis=1)


def _opposite(first: np.ndarray, second: np.ndarray) -> float:
    return overlap(thumbnail(first), mirrored(thumbnail(second)))


def _colour_distances(side: np.ndarray, front: np.ndarray, back: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each of the side's pixels: how far its colour is from any at its height in the front, and in the back,
    and where it lies across the side, from -1 to 1."""

    def pixels(view: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        small = shrink(view, _WORKING_PX)
        rows, columns = np.nonzero(small[..., 3] >= small[..., 3].max() // 2)
        return small[rows, columns, :3].astype(float), rows / len(small), (2 * columns + 1) / small.shape[1] - 1

    colours, heights, across = pixels(side)
    distances = []
    for other_colours, other_heights, _ in map(pixels, (front, back)):
        apart = np.abs(colours[:, None] - other_colours).max(-1)
        distances.append(np.where(np.abs(heights[:, None] - other_heights) < 1 / _BANDS, apart, 255).min(1))
    return *distances, across
