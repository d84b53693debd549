"""Finds the one turn in frames that show some views more than once."""

import numpy as np

from .frames import VIEWS
from .picture import on_white, shrink

_COMPARED_PX = 64
_SAME_VIEW = 0.3  # two frames are one view if they differ by less than this share of a step's usual change


class Repeats:
    """Which of the frames [views, height, width, 4] show the same view."""

    def __init__(self, frames: np.ndarray) -> None:
        self._small = np.stack([on_white(shrink(frame, _COMPARED_PX)) for frame in frames]).astype(np.int16)
        self._tolerance = _SAME_VIEW * np.median(self._differences(slice(1, None), slice(-1)))

    def _differences(self, first: slice | np.ndarray, second: slice | np.ndarray) -> np.ndarray:
        return np.abs(self._small[first] - self._small[second]).mean((1, 2, 3))

    def _same(self, first: np.ndarray, second: np.ndarray) -> bool:
        # One pair settles most candidates.
        return all((self._differences(first[:n], second[:n]) < self._tolerance).all() for n in (1, len(first)))

    def outward(self) -> int:
        """How many frames come before the clip starts to play backwards; all of them if it never does."""
        count = len(self._small)
        for length in range(max((count + 1) // 2, VIEWS[0]), count - 1):
            back = np.arange(length, count)
            # The turning frame may be shown once or twice.
            for mirrored in (2 * length - 2 - back, 2 * length - 1 - back):
                if mirrored[-1] >= 0 and self._same(back, mirrored):
                    return length
        return count

    def closes(self, count: int) -> bool:
        """Whether the first `count` frames end with the view that they start with."""
        return self._same(np.array([0]), np.array([count - 1]))

    def period(self, count: int) -> int:
        """After how many of the first `count` frames the views come round again; `count` if they do not."""
        for length in range(VIEWS[0], count):
            if self._same(np.arange(length, count), np.arange(count - length)):
                return length
        return count
