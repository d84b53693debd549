"""Finds the one object among a cut-out's pieces, which may also be dust, a caption or several views on a sheet."""

import cv2
import numpy as np

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Notice, Report
from .picture import BLANK, FAINT
from .transparency import INVISIBLE, opacity

MIN_OBJECT_PX = 4

# Areas are shares of the largest piece's, and distances of its longer side.
_DUST_AREA, _MARK_AREA, PEER_AREA = 2e-4, 0.1, 0.15
_NEAR = 0.08
PEER_HEIGHT = 0.75  # views of one object are about equally tall


def isolate(rgba: np.ndarray, report: Report) -> np.ndarray:
    """The object cropped to its box, at full opacity."""
    x, y, width, height = cv2.boundingRect(rgba[..., 3])
    rgba = rgba[y : y + height, x : x + width]
    pieces = pieces_of(rgba)
    if (count := pieces.objects()) > 1:
        raise OrbitmeshError(
            f"The picture shows several objects, or several views of one: {count} stand apart. Crop it to one."
        )
    if pieces.marks.any():
        report(Notice("Left out small marks that lie apart from the object, such as a caption."))
    alpha = pieces.kept_alpha()
    x, y, width, height = cv2.boundingRect(alpha)
    if max(width, height) < MIN_OBJECT_PX:
        raise OrbitmeshError(f"The picture is blank but for a speck under {MIN_OBJECT_PX} pixels. Choose another.")
    box = np.s_[y : y + height, x : x + width]
    return np.dstack([rgba[box][..., :3], alpha[box]])


def pieces_of(rgba: np.ndarray) -> "Pieces":
    """At full opacity."""
    alpha = np.ascontiguousarray(rgba[..., 3])
    if not alpha.size or alpha.max() <= FAINT:
        raise OrbitmeshError(f"The picture {BLANK}")
    return Pieces(cv2.convertScaleAbs(alpha, alpha=255 / opacity(alpha)))


class Pieces:
    """The connected parts of an alpha channel that is not blank."""

    def __init__(self, alpha: np.ndarray) -> None:
        self.alpha = alpha
        count, self._labels, stats, _ = cv2.connectedComponentsWithStats((alpha > FAINT).view(np.uint8))
        areas = stats[:, cv2.CC_STAT_AREA] * (np.bincount(self._labels[alpha > 127], minlength=count) > 0)
        self._main, self._areas = areas.argmax(), areas / areas.max()
        self._low, self._high = stats[:, :2], stats[:, :2] + stats[:, 2:4]
        self._kept, reach = self._areas > _MARK_AREA, _NEAR * stats[self._main, 2:4].max()
        self.marks = (self._areas > _DUST_AREA) & ~self._kept
        # Small pieces belong to the object if they are near it, or near others that are, like the beads on a string.
        while (near := self.marks & self._overlapping(self._kept, reach).all(1)).any():
            self._kept |= near
            self.marks &= ~near

    def _overlapping(self, pieces: np.ndarray | list, margin: float = 0) -> np.ndarray:
        """bool [pieces, 2]: whether each shares columns, and rows, with the box round these."""
        return (self._low < self._high[pieces].max(0) + margin) & (self._high > self._low[pieces].min(0) - margin)

    def mask(self) -> np.ndarray:
        """uint8: 1 on all but dust and marks."""
        return self._kept.view(np.uint8)[self._labels]

    def kept_alpha(self) -> np.ndarray:
        """Without dust and marks."""
        return self.alpha * (self.alpha > INVISIBLE) * cv2.dilate(self.mask(), np.ones((5, 5), np.uint8))

    def objects(self) -> int:
        """How many like pieces stand apart. One piece above another is more often a lid or a floating part."""
        heights, overlapping = (self._high - self._low)[:, 1], self._overlapping([self._main])
        shorter, taller = np.minimum(heights, heights[self._main]), np.maximum(heights, heights[self._main])
        peers = (shorter > PEER_HEIGHT * taller) & (self._areas > PEER_AREA) & ~overlapping.all(1)
        return 1 + int(peers.sum()) if (peers & overlapping[:, 1]).any() else 1
