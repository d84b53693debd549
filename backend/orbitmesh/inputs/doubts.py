"""When colour alone can be trusted with a single picture, and its best guess when it cannot."""

import cv2
import numpy as np

from .backdrop import Key, Patch, border_of, contrast_with
from .morphology import disc
from .pieces import Pieces

_MAX_FADED = 0.1  # of the outline
_MAX_CUT_OFF = 0.1  # of the picture's border
_NEUTRAL = 16  # levels between the channels of a colour that counts as grey
_INK = 110  # the brightest channel of a drawn line or a pupil
_LINE_WIDTH = 0.03  # of the object's size, at most
_DRAWING = 0.6  # a line drawing's ink and colour cover less than this share of it
_LATTICE = 6  # so many like patches are a pattern of gaps, not glints

FADES = "The object casts a shadow or fades into its backdrop"
SHADOW = "The grey at the object's foot may be its shadow"
CUT_OFF = "The object runs off the picture's edge, or stands on a floor of another colour"
PATCHES = "The areas in the object that have the backdrop's colour may be gaps or paint"


def judge(key: Key) -> tuple[list[Patch], list[str]]:
    """The patches that are taken as solid, and what is in doubt, each as a sentence."""
    if not key.object.any():
        return [], []
    key = key.within(Pieces(255 * key.mask(key.patches)).mask())
    solid, sure = _sort_patches(key)
    doubts = {
        FADES: key.faded_share() > _MAX_FADED,
        SHADOW: _grey_foot(key),
        CUT_OFF: _runs_off(key.mask([])),
        PATCHES: not sure,
    }
    return solid, [doubt for doubt, holds in doubts.items() if holds]


def _runs_off(mask: np.ndarray) -> bool:
    """A picture that is cropped to its object is touched on every side."""
    cropped = all(side.any() for side in (mask[:2], mask[-2:], mask[:, :2], mask[:, -2:]))
    return not cropped and border_of(mask[..., None]).mean() > _MAX_CUT_OFF


def _grey_foot(key: Key) -> bool:
    """A shadow has the backdrop's hue, lies low, and differs from the rest of the outline in hue or sharpness."""
    _, top, _, height = cv2.boundingRect(key.object)
    inner = cv2.erode(key.object, disc(key.blur))
    rows, columns = np.nonzero(inner > cv2.erode(inner, disc(1)))
    low = rows > top + 0.8 * height
    if low.all() or not low.any():
        return False
    colours, backdrop = key.rgb[rows, columns].astype(np.float32), key.backdrop.colour
    light = colours @ backdrop / max(backdrop @ backdrop, 1)
    shaded = (light < 1) & (np.abs(colours - light[:, None] * backdrop).max(1) < _NEUTRAL / 2)
    soft = key.contrast[rows, columns] < 0.6 * cv2.dilate(key.contrast, disc(3))[rows, columns]
    return any(trait[low].mean() > trait[~low].mean() + 0.35 for trait in (shaded, shaded & soft))


def _sort_patches(key: Key) -> tuple[list[Patch], bool]:
    """The solid ones, and whether every patch is plainly a highlight or plainly a gap."""
    crisp = [patch for patch in key.patches if patch.crisp]
    if not key.patches or np.ptp(key.backdrop.colour) > _NEUTRAL:  # paint seldom matches a coloured backdrop
        return key.highlights, True
    mask, whole = key.mask([]), key.mask(key.patches)
    depth = cv2.distanceTransform(np.pad(whole, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    rgb = np.zeros((*key.shape, 3), np.uint8)
    rgb[key.box] = key.rgb
    line_px = max(round(_LINE_WIDTH * max(cv2.boundingRect(whole)[2:]) / 2), 2)
    thin = mask > cv2.morphologyEx(mask, cv2.MORPH_OPEN, disc(line_px))
    ink = thin & (rgb.max(-1) < _INK) & (np.ptp(rgb, axis=-1) < _NEUTRAL)
    lines = cv2.dilate(ink.view(np.uint8), disc(key.blur + 1))

    drawing = np.count_nonzero(mask) < _DRAWING * np.count_nonzero(whole)

    solid = [patch for patch in key.patches if not patch.crisp]
    sure = not any(patch.clear for patch in solid)
    specks = sum(not patch.clear for patch in crisp)
    for patch in crisp:
        window = tuple(slice(max(pixels.min() - 8, 0), pixels.max() + 9) for pixels in (patch.rows, patch.columns))
        area = np.zeros(mask[window].shape, np.uint8)
        area[patch.rows - window[0].start, patch.columns - window[1].start] = 1
        rim = (cv2.dilate(area, disc(1)) > area) & (mask[window] > 0)
        width = 2 * cv2.distanceTransform(area, cv2.DIST_L2, 3).max()
        wall = depth[patch.rows, patch.columns].min()
        drawn = (drawing and lines[window][rim].mean() > 0.6) or _has_pupil(area, mask[window], rgb[window])
        glint = patch in key.highlights and specks < _LATTICE
        if drawn or glint:
            solid.append(patch)
        # A handle's gap is wide, and lies just inside the outline. A glint is too small to matter.
        sure &= not drawn and (glint or (patch.clear and wall <= width))
    return solid, sure


def _has_pupil(area: np.ndarray, mask: np.ndarray, rgb: np.ndarray) -> bool:
    """Whether the patch holds or wraps round something that is unlike its surroundings, as the white of an eye does."""
    hull = cv2.fillConvexPoly(np.zeros_like(area), cv2.convexHull(cv2.findNonZero(area)), 1)
    held = cv2.erode(hull & mask, disc(1)) > 0
    if held.sum() < 0.01 * hull.sum():
        return False
    if cv2.connectedComponents(1 - np.pad(area, 1))[0] > 2:
        return True
    around = (cv2.dilate(hull, disc(6)) > cv2.dilate(hull, disc(3))) & (mask > 0)
    colour = np.median(rgb[held], 0)
    return bool(colour.max() < _INK and around.any() and np.percentile(contrast_with(rgb, colour)[around], 35) > 40)
