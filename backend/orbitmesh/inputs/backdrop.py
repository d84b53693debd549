"""Separates one picture from a plain backdrop of any colour, with a soft outline."""

from copy import copy
from dataclasses import dataclass

import cv2
import numpy as np

from .bites import bitten_parts, is_pale_object
from .morphology import disc

_LUMA = np.array([[0.299, 0.587, 0.114]], np.float32)
LEAST_FLOOR = 3.5  # SV3D's white wanders between 252 and 255
_HAZE = 8  # SV3D's decoder, JPEG and H.264 leave up to this many more levels in the backdrop beside an edge
_RINGING = 0.06  # and overshoot on either side of it by this share of its contrast
_MAX_BLUR_PX = 5
_MAX_PATCHES = 500
_BACKDROP, _OBJECT = 1, 2
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


@dataclass(frozen=True)
class Backdrop:
    colour: np.ndarray  # float32 [3]
    floor: float  # contrast up to this many levels is noise


@dataclass(frozen=True, eq=False)
class Patch:
    """An area of the backdrop's colour that the object surrounds: a gap, a highlight or paint."""

    rows: np.ndarray
    columns: np.ndarray
    crisp: bool  # flat inside and sharply bounded, as a gap is; highlights fade out
    clear: bool  # more than a speck, and mostly as flat as the backdrop itself
    stark: bool  # dark on all sides, unlike a bright spot on a white part


def contrast_with(rgb: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """Levels from the backdrop. Hue counts for less than brightness, since codecs smear it over several pixels."""
    offset = cv2.transform(rgb.astype(np.float32), np.column_stack([np.eye(3), -colour]))
    red, green, blue = cv2.split(np.abs(offset))
    return np.maximum(np.abs(cv2.transform(offset, _LUMA)), 0.4 * np.maximum(np.maximum(red, green), blue))


def is_pale(colour: np.ndarray) -> bool:
    return bool(colour.min() > 230)


def border_of(pixels: np.ndarray) -> np.ndarray:
    """The outermost hundredth of [height, width, channels], as [count, 1, channels]."""
    depth = max(min(pixels.shape[:2]) // 100, 1)
    sides = (pixels[:depth], pixels[-depth:], pixels[:, :depth], pixels[:, -depth:])
    return np.concatenate([side.reshape(-1, 1, pixels.shape[2]) for side in sides])


def find_white_round_crop(rgb: np.ndarray) -> Backdrop | None:
    """White in the corners, where a plain object that is cropped to its box takes most of the border."""
    if min(rgb.shape[:2]) < 8:
        return None
    inset, white = rgb[2:-2, 2:-2], np.full(3, 255, np.float32)  # the outermost pixels may be antialiased
    border = border_of(inset)
    bare = contrast_with(border, white)[:, 0] < 2 * LEAST_FLOOR
    corners = np.count_nonzero(contrast_with(inset[[0, -1]][:, [0, -1]], white) < 2 * LEAST_FLOOR)
    if not corners or not 0.1 < bare.mean() < 0.6:
        return None
    colour = np.median(border[~bare], (0, 1))
    plain = np.percentile(contrast_with(border[~bare], colour), 60) < 2 * LEAST_FLOOR
    return Backdrop(white, 2 * LEAST_FLOOR) if plain and not is_pale(colour) else None


def find_backdrop(rgb: np.ndarray) -> Backdrop | None:
    """The one colour that most of the border has, if there is one. The object may cover part of the border."""
    border = border_of(rgb)
    colour = np.median(border, (0, 1)).astype(np.float32)
    contrast = contrast_with(border, colour)
    noise = float(np.percentile(contrast, 60))
    floor = max(LEAST_FLOOR, 3.5 * noise)
    # An object at the border stands well clear of the backdrop. A gradient or a vignette has every value in between.
    if noise > 4 or np.mean((contrast > floor) & (contrast < floor + 12)) > 0.06:
        return None
    # A closely cropped object may fill most of the border, but seldom its corners.
    if np.count_nonzero(contrast_with(rgb[[0, -1]][:, [0, -1]], colour) < 2 * floor) < 2:
        return None
    return Backdrop(colour, floor)


class Key:
    """What stands out from the backdrop in one picture, and the patches that cannot be told by colour alone."""

    def __init__(self, rgb: np.ndarray, backdrop: Backdrop) -> None:
        self.shape, self.backdrop, self.floor = rgb.shape[:2], backdrop, backdrop.floor
        low, high = (tuple((backdrop.colour + sign * backdrop.floor).tolist()) for sign in (-1, 1))
        x, y, width, height = cv2.boundingRect(cv2.bitwise_not(cv2.inRange(rgb, low, high)))
        # Everything below works inside this box, which halves the time on SV3D's frames.
        self.box = np.s_[max(y - 8, 0) : y + height + 8, max(x - 8, 0) : x + width + 8]
        self.rgb = rgb[self.box]
        self.contrast = contrast_with(self.rgb, backdrop.colour)
        self.object = self._without_specks((self.contrast > self.floor + self._haze()).view(np.uint8))
        self.blur = self._blur()
        self.object = self._without_specks(self._without_skirt(self.object | self._faint_parts()))
        self.patches = self._find_patches()
        if is_pale_object(self.contrast, self.mask([patch for patch in self.patches if not patch.crisp])[self.box]):
            self.object |= bitten_parts(self.rgb, self.contrast, self.object, self.floor, self.blur, max(self.shape))
            self.patches = self._find_patches()
        # The best guess from this picture alone. Only on white can a glint have the backdrop's colour.
        white = is_pale(backdrop.colour)
        self.highlights = [patch for patch in self.patches if not patch.crisp or (white and not patch.clear)]

    def _haze(self) -> np.ndarray:
        """The allowance for haze at each pixel. A clean render has none, and so keeps its faintest parts."""
        strongest = cv2.dilate(self.contrast, np.ones((21, 21), np.uint8))
        beside = self.contrast[(strongest > 10 * self.floor) & (self.contrast < self.floor)]
        haziness = min(np.count_nonzero(beside > 0.3) / max(0.15 * beside.size, 1), 1)
        return np.minimum(0.25 * strongest, np.maximum(_HAZE, _RINGING * strongest)) * haziness

    def _without_specks(self, mask: np.ndarray) -> np.ndarray:
        count, labels = cv2.connectedComponents(mask)
        inside = mask > 0
        ink = np.bincount(labels[inside], self.contrast[inside], count)
        clear = np.bincount(labels[self.contrast > min(8 * self.floor, self.contrast.max() / 2)], minlength=count)
        return ((ink > 2e-4 * ink.max()) & (clear > 0)).view(np.uint8)[labels]

    def _blur(self) -> int:
        """Pixels over which the outline fades: 1 in a sharp render, about 3 in an enlarged picture."""
        rim = self.object > cv2.erode(self.object, _CROSS)
        if not rim.any():
            return 1
        reached = [cv2.dilate(self.contrast, disc(1))[rim]]
        for radius in range(1, _MAX_BLUR_PX):
            reached.append(cv2.dilate(self.contrast, disc(radius + 1))[rim])
            if np.median(reached[-2] / reached[-1]) > 0.88:
                return radius
        return _MAX_BLUR_PX

    def _faint_parts(self) -> np.ndarray:
        """The object's pixels that are as faint as haze. Haze fades into the backdrop; a white part ends in a step."""
        flat = cv2.morphologyEx((self.contrast <= self.floor).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        slit = self.contrast < 0.08 * cv2.morphologyEx(self.contrast, cv2.MORPH_CLOSE, disc(self.blur + 3))
        plateau = cv2.erode((cv2.blur(self.contrast, (3, 3)) > self.floor + 3).view(np.uint8), disc(self.blur + 1))
        seeds = np.where(self.object | plateau, _OBJECT, flat * _BACKDROP).astype(np.int32)
        levels = cv2.convertScaleAbs(cv2.GaussianBlur(np.minimum(self.contrast, 30), (3, 3), 0.7), alpha=8)
        grown = (cv2.watershed(cv2.merge([levels] * 3), seeds) == _OBJECT).view(np.uint8)
        return cv2.medianBlur(grown, 5) & ~slit

    def _without_skirt(self, mask: np.ndarray) -> np.ndarray:
        """Around an object that is dark nearly all the way round, a faint fringe is haze and not a white part."""
        behind = cv2.dilate(self.contrast, disc(self.blur + 5))
        rim = mask > cv2.erode(mask, _CROSS)
        if not rim.any() or np.percentile(behind[rim], 5) < 60:
            return mask
        firm = mask & (self.contrast > np.minimum(0.15 * behind, 3 * _HAZE))
        peeled = mask
        for _ in range(2 * self.blur):
            peeled = firm | cv2.erode(peeled, _CROSS)
        # The outline's own fading pixels are as faint as haze, and come back.
        return mask & cv2.dilate(peeled, _CROSS)

    def _find_patches(self) -> list[Patch]:
        # A white part's faint outline has breaks, so areas behind a narrow opening count as surrounded too.
        reach = max(round(max(self.shape) / 200), 1)
        padded = np.pad(self.object, 2 * reach + 1)
        _, wide = cv2.connectedComponents(1 - cv2.dilate(padded, disc(reach)), connectivity=4)
        outside = cv2.dilate((wide == wide[0, 0]).view(np.uint8), disc(reach))
        inner = (slice(2 * reach + 1, -2 * reach - 1),) * 2
        _, labels, boxes, _ = cv2.connectedComponentsWithStats(1 - (outside | padded)[inner], connectivity=4)
        patches = []
        for label in 1 + np.argsort(-boxes[1:, cv2.CC_STAT_AREA])[:_MAX_PATCHES]:
            x, y, width, height = boxes[label, :4]
            top, left = max(y - 12, 0), max(x - 12, 0)
            window = np.s_[top : y + height + 12, left : x + width + 12]
            area = (labels[window] == label).view(np.uint8)
            around = cv2.dilate(area, _CROSS) > area
            rim = around & (self.object[window] > 0)
            if rim.sum() > 0.75 * around.sum():  # anything less is a mere notch in the outline
                patches.append(self._describe(area > 0, rim, window))
        return patches

    def _describe(self, area: np.ndarray, rim: np.ndarray, window: tuple[slice, slice]) -> Patch:
        contrast = self.contrast[window]
        rows, columns = np.nonzero(area)
        level = np.median(contrast[area])
        near, far = (cv2.dilate(contrast, disc(self.blur + more))[rim] for more in (0, 4))
        flat = level <= max(self.floor, 0.06 * np.percentile(near, 25))  # only dark surroundings leave haze in a gap
        crisp = flat and len(rows) > 3 and np.median(near / far) > 0.7
        clear = level <= self.floor and len(rows) > (max(self.shape) / 100) ** 2
        stark = len(rows) > 8 and np.percentile(far, 25) > 10 * max(level, 2 * self.floor)
        top, left = (outer.start + inner.start for outer, inner in zip(self.box, window, strict=True))
        return Patch(rows + top, columns + left, bool(crisp), bool(clear), bool(stark))

    def within(self, mask: np.ndarray) -> "Key":
        """The same key, blind to whatever is 0 in the mask."""
        part = copy(self)
        part.object = self.object & mask[self.box]
        part.patches = [patch for patch in self.patches if mask[patch.rows[0], patch.columns[0]]]
        return part

    def faded_share(self) -> float:
        """How much of the outline is no edge at all: a soft shadow, or a part in the backdrop's own colour."""
        mask = self.mask(self.highlights)[self.box]
        rim = mask > cv2.erode(mask, _CROSS)
        faded = cv2.dilate(self.contrast, disc(self.blur + 2))[rim] < self.floor + 2 * _HAZE
        return float(faded.sum() / max(faded.size, 1))

    def mask(self, solid: list[Patch]) -> np.ndarray:
        """uint8 [height, width]: 1 on the object, its fading edge and the `solid` patches."""
        mask = np.zeros(self.shape, np.uint8)
        mask[self.box] = self.object
        for patch in solid:
            mask[patch.rows, patch.columns] = 1
        return mask

    def rgba(self, solid: list[Patch]) -> np.ndarray:
        """The cut-out with the `solid` patches filled, and the backdrop's colour taken out of its edge."""
        mask = self.mask(solid)[self.box]
        # An edge pixel is covered in the proportion of its contrast to that of the object just behind it.
        near, far = (cv2.dilate(self.contrast, disc(self.blur + more)) for more in (0, 3))
        behind = np.maximum(near, 0.25 * far) + 1e-3
        covered = np.clip((self.contrast / behind - _RINGING) / (1 - 2 * _RINGING), 0, 1)
        # Coverage never falls on the way in, or the white just inside a thin grey outline would be lost.
        alpha = covered * mask
        for _ in range(self.blur - 1):
            inner = cv2.erode(mask, _CROSS)
            alpha = np.maximum(alpha, inner * cv2.dilate(alpha * (mask - inner), _CROSS))
            mask = inner
        alpha[cv2.erode(mask, np.ones((3, 3), np.uint8)) > 0] = 1
        rgba = np.zeros((*self.shape, 4), np.uint8)
        rgba[self.box] = with_alpha(self.rgb, alpha)
        return rgba


def with_alpha(rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """uint8 RGBA whose edge takes the colour of the covered pixels beside it, without the tint of the backdrop."""
    solid = cv2.erode((alpha > 0.99).view(np.uint8), np.ones((3, 3), np.uint8))
    edge = np.nonzero(cv2.dilate((alpha > 0).view(np.uint8), np.ones((3, 3), np.uint8)) > solid)
    trust = alpha**4 * (0.02 + solid.astype(np.float32))
    spread = cv2.GaussianBlur(np.dstack([rgb * trust[..., None], trust]), (7, 7), 1.0)[edge]
    rgba = np.dstack([rgb * solid[..., None], np.rint(255 * alpha).astype(np.uint8)])
    rgba[..., :3][edge] = np.rint(spread[:, :3] / np.maximum(spread[:, 3:], 1e-30)).clip(0, 255)
    return rgba
