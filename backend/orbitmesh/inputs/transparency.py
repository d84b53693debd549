"""What a picture's own alpha holds besides the object: a faded layer, a shadow or glow, or an inverted mask."""

import cv2
import numpy as np

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Notice, Report
from .backdrop import border_of, with_alpha
from .morphology import disc
from .picture import FAINT

INVISIBLE = 4
_SOLID = 0.98  # of the layer's opacity
_EDGE_PX = 2  # antialiasing reaches this far
_LEAST_HALO = 0.02  # of the object's area
_LEAST_BREADTH = 0.01  # of the object's size; anything narrower is a soft outline or a wire
_SAME_COLOUR = 64  # levels, in any channel
_PLAIN = 8


def opacity(alpha: np.ndarray) -> int:
    """The layer's opacity: the highest alpha that more than a few stray pixels reach."""
    at_least = np.cumsum(cv2.calcHist([alpha], [0], None, [256], [0, 256]).ravel()[:FAINT:-1], dtype=float)
    return 255 - int(np.argmax(at_least > 0.01 * at_least[-1]))


def without_halo(rgba: np.ndarray) -> np.ndarray | None:
    """The object without the shadow or glow that shares its alpha, or None if there is none.

    A halo is broad, translucent and of one colour, and is black or fades out. Glass ends in an edge instead, and a
    feathered outline goes on from the object's own colour.
    """
    alpha = np.ascontiguousarray(rgba[..., 3])
    full = opacity(alpha)
    solid = (alpha >= _SOLID * full).view(np.uint8)
    beyond = (alpha > FAINT) & (cv2.dilate(solid, disc(_EDGE_PX)) == 0)
    least = _LEAST_HALO * np.count_nonzero(solid)
    if np.count_nonzero(beyond) <= least:
        return None
    breadth = max(round(_LEAST_BREADTH * max(cv2.boundingRect(solid)[2:])), 5) | 1
    broad = cv2.morphologyEx(beyond.view(np.uint8), cv2.MORPH_OPEN, np.ones((breadth, breadth), np.uint8))
    if np.count_nonzero(broad) <= least:
        return None
    broad = cv2.dilate(broad, np.ones((3 * breadth, 3 * breadth), np.uint8)) & beyond  # with its tapering ends
    # A pane that the object surrounds says nothing about the outside.
    outskirts = (broad & cv2.dilate((alpha <= FAINT).view(np.uint8), disc(_EDGE_PX))) > 0
    if not outskirts.any():
        return None
    colour = np.median(rgba[outskirts][:, :3], 0)
    alike = cv2.inRange(rgba[..., :3], colour - _SAME_COLOUR, colour + _SAME_COLOUR) > 0
    halo = (broad > 0) & alike
    if np.count_nonzero(halo) <= least:
        return None
    fades = np.median(alpha[outskirts]) < 0.6 * np.percentile(alpha[halo], 95)
    # Where the two meet, an object stands out from its halo in colour or in alpha.
    meeting = cv2.dilate(halo.view(np.uint8), disc(2 * _EDGE_PX + 1)) > 0
    inner, outer = meeting & (cv2.erode(solid, disc(1)) > 0), halo & (cv2.dilate(solid, disc(_EDGE_PX + 1)) > 0)
    feathered = inner.any() and outer.any() and alike[inner].mean() > 0.3 and np.median(alpha[outer]) > 0.5 * full
    if not (fades or colour.max() < _SAME_COLOUR) or (feathered and _surrounds(halo, solid)):
        return None
    # The object lies over the halo, whose alpha at the object's edge is taken from just outside.
    under = np.minimum(cv2.dilate(alpha * halo, disc(_EDGE_PX + 1)), _SOLID * full - 1)
    coverage = np.clip((alpha - under) / (full - under), 0, 1).astype(np.float32)
    coverage[solid > 0] = 1
    coverage[alike & (cv2.dilate(solid, disc(1)) == 0) & (cv2.dilate(under, disc(_EDGE_PX)) > 0)] = 0
    coverage[alpha <= FAINT] = 0
    return with_alpha(rgba[..., :3], coverage)


def _surrounds(halo: np.ndarray, solid: np.ndarray) -> bool:
    """Whether it is about as wide all the way round, unlike a shadow, which falls to one side."""
    distances = cv2.distanceTransform(1 - solid, cv2.DIST_L2, 3)
    return bool(np.percentile(distances[halo], 99) < 0.1 * np.sqrt(np.count_nonzero(solid)) + 2 * _EDGE_PX)


def right_side_out(rgba: np.ndarray, report: Report) -> np.ndarray:
    """Mends a mask that hides the object and shows its plain backdrop."""
    alpha = rgba[..., 3]
    shown = alpha > alpha.max() // 2
    if border_of(shown[..., None]).mean() < 0.9:
        return rgba
    colour = np.median(border_of(rgba[..., :3]), (0, 1))
    plain = cv2.inRange(rgba[..., :3], colour - _PLAIN, colour + _PLAIN) > 0
    hidden = rgba[~shown][:, :3]
    if plain[shown].mean() < 0.9:  # a window cropped to its frame looks the same
        report(
            Notice("The picture is opaque round its edges and transparent inside. Check that its mask is not inverted.")
        )
        return rgba
    if plain[~shown].mean() > 0.9 or np.median(hidden.max(1)) <= INVISIBLE:  # most programs erase what is hidden
        raise OrbitmeshError(
            "The picture's mask is inverted: the backdrop is opaque, and the object transparent. Invert the mask and "
            "save it again. If the opaque part is the object, leave a transparent margin round it."
        )
    report(Notice("The picture's mask was inverted, and has been turned round."))
    return with_alpha(rgba[..., :3], 1 - alpha / np.float32(alpha.max()))
