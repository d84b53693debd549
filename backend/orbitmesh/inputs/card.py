"""A picture within a picture: between black bars, in a screenshot's window, or on a card with rounded corners."""

from dataclasses import dataclass

import cv2
import numpy as np

from .backdrop import LEAST_FLOOR, contrast_with, is_pale
from .morphology import disc

_STANDS_OUT = 10  # levels
_RECTANGULAR = 0.9  # the least share of its box that a card fills
_EDGE_TO_EDGE, _LEAST_SPAN = 0.97, 0.6  # of the picture, one way or the other
_SEAM_PX = 4  # antialiasing and a codec's ringing


@dataclass(frozen=True, eq=False)
class Card:
    face: np.ndarray  # uint8 [height, width]: 1 on the card
    colour: np.ndarray
    certain: bool  # False where it could be a pale, flat object with a design on it

    def extended(self, rgb: np.ndarray) -> np.ndarray:
        """The picture, at any size, with the card's colour all round the card."""
        face = cv2.resize(self.face, rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        return np.where(face[..., None] > 0, rgb, self.colour.astype(np.uint8))


def find_card(rgb: np.ndarray, shown: np.ndarray | None = None) -> Card | None:
    """A plain rectangle with one object on it. It is what `shown` marks, or else what differs from the corners."""
    transparent = None if shown is None else ~shown
    if shown is None:
        corners = rgb[[0, -1]][:, [0, -1]]
        margin = np.median(corners, (0, 1))
        if contrast_with(corners, margin).max() > _STANDS_OUT:
            return None
        shown = contrast_with(rgb, margin) > _STANDS_OUT
    outlines, _ = cv2.findContours(shown.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not outlines:
        return None
    outline = max(outlines, key=cv2.contourArea)
    _, _, width, height = cv2.boundingRect(outline)
    span = max(width / rgb.shape[1], height / rgb.shape[0])
    if span < _LEAST_SPAN or cv2.contourArea(outline) < _RECTANGULAR * width * height:
        return None
    face = cv2.fillConvexPoly(np.zeros(shown.shape, np.uint8), cv2.convexHull(outline), 1)
    face = cv2.erode(face, disc(_SEAM_PX), borderValue=0)
    if transparent is not None and transparent[face > 0].any():  # a cut-out with holes is no card
        return None
    rim = face > cv2.erode(face, disc(2))
    if not rim.any():
        return None
    colour = np.median(rgb[rim], 0)
    contrast = contrast_with(rgb, colour)
    if np.percentile(contrast[rim], 85) > LEAST_FLOOR or not (span >= _EDGE_TO_EDGE or is_pale(colour)):
        return None
    marked = (face > 0) & (contrast > _STANDS_OUT)
    _, _, boxes, _ = cv2.connectedComponentsWithStats(marked.view(np.uint8))
    if len(boxes) < 2:
        return None
    areas = boxes[1:, cv2.CC_STAT_AREA]
    extent = boxes[1 + areas.argmax(), 2:4].max()
    one_object = areas.max() > 0.6 * areas.sum() and extent > 0.2 * min(width, height)
    return Card(face, colour, span >= _EDGE_TO_EDGE) if one_object else None
