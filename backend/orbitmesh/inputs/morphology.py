"""Round neighbourhoods for masks."""

import cv2
import numpy as np


def disc(radius: int) -> np.ndarray:
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return (x * x + y * y <= radius * (radius + 1)).astype(np.uint8)


def within(mask: np.ndarray, radius: int) -> np.ndarray:
    """A dilation of a uint8 mask of 0 and 1, whose time does not grow with the radius."""
    return (cv2.distanceTransform(1 - mask, cv2.DIST_L2, 5) <= radius).view(np.uint8)
