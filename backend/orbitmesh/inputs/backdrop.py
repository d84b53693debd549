"""Separates one picture from a plain backdrop of any colour, with a soft outline."""

from dataclasses import dataclass

import cv2
import numpy as np

_LUMA = np.array([[0.299, 0.587, 0.114]], np.float32)
_MIN_FLOOR = 3.5  # SV3D's white wanders between 252 and 255
_RINGING = 0.07  # JPEG and H.264 ripple beside an edge, as a share of its contrast
_EDGE_PX = 2  # an outline fades over this distance at most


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


def _disc(radius: int) -> np.ndarray:
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return (x * x + y * y <= radius * (radius + 1)).astype(np.uint8)


def _contrast(rgb: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """Levels from the backdrop. Hue counts for less than brightness, since codecs smear it over several pixels."""
    offset = cv2.transform(rgb.astype(np.float32), np.column_stack([np.eye(3), -colour]))
    red, green, blue = cv2.split(np.abs(offset))
    return np.maximum(np.abs(cv2.transform(offset, _LUMA)), 0.4 * np.maximum(np.maximum(red, green), blue))


def find_backdrop(rgb: np.ndarray) -> Backdrop | None:
    """The one colour that most of the border has, if there is one. The object may cover part of the border."""
    depth = max(min(rgb.shape[:2]) // 100, 1)
    sides = (rgb[:depth], rgb[-depth:], rgb[:, :depth], rgb[:, -depth:])
    border = np.concatenate([side.reshape(-1, 1, 3) for side in sides])
    colour = np.median(border, (0, 1)).astype(np.float32)
    contrast = _contrast(border, colour)
    noise = float(np.percentile(contrast, 60))
    floor = max(_MIN_FLOOR, 3.5 * noise)
    # An object at the border stands well clear of the backdrop. A gradient or a vignette has every value in between.
    if noise > 4 or np.mean((contrast > floor) & (contrast < floor + 12)) > 0.06:
        return None
    return Backdrop(colour, floor)


class Key:
    """What stands out from the backdrop in one picture, and the patches that cannot be told by colour alone."""

    def __init__(self, rgb: np.ndarray, backdrop: Backdrop) -> None:
        self.rgb, self.backdrop = rgb, backdrop
        self.contrast = contrast = _contrast(rgb, backdrop.colour)
        ripple = _RINGING * cv2.dilate(contrast, np.ones((11, 11), np.uint8))
        # Ripples are narrow, so a broad faint area is a white part of the object even beside a dark one.
        broad = cv2.morphologyEx((contrast > backdrop.floor).view(np.uint8), cv2.MORPH_OPEN, _disc(2))
        self.mask = self._without_specks((contrast > backdrop.floor + ripple).view(np.uint8) | broad)
        self.patches = self._find_patches()

    def _without_specks(self, mask: np.ndarray) -> np.ndarray:
        count, labels = cv2.connectedComponents(mask)
        inside = mask > 0
        ink = np.bincount(labels[inside], self.contrast[inside], count)
        clear = np.bincount(labels[inside & (self.contrast > 3 * self.backdrop.floor)], minlength=count)
        return ((ink > 2e-4 * ink.max()) & (clear > 0)).view(np.uint8)[labels]

    def _find_patches(self) -> list[Patch]:
        # A white part's faint outline has breaks, so areas behind a narrow opening count as surrounded too.
        reach = max(max(self.mask.shape) // 144, 1)
        padded = np.pad(self.mask, 2 * reach + 1)
        _, wide = cv2.connectedComponents(1 - cv2.dilate(padded, _disc(reach)), connectivity=4)
        outside = cv2.dilate((wide == wide[0, 0]).view(np.uint8), _disc(reach))
        inner = (slice(2 * reach + 1, -2 * reach - 1),) * 2
        count, labels, boxes, _ = cv2.connectedComponentsWithStats(1 - (outside | padded)[inner], connectivity=4)
        patches = []
        for label in 1 + np.argsort(-boxes[1:, cv2.CC_STAT_AREA])[:200]:
            x, y, width, height = boxes[label, :4]
            top, left = max(y - 8, 0), max(x - 8, 0)
            window = np.s_[top : y + height + 8, left : x + width + 8]
            area = labels[window] == label
            rows, columns = np.nonzero(area)
            patches.append(Patch(rows + top, columns + left, self._is_crisp(area, window)))
        return patches

    def _is_crisp(self, area: np.ndarray, window: tuple[slice, slice]) -> bool:
        contrast = self.contrast[window]
        rim = (cv2.dilate(area.view(np.uint8), _disc(1)) & self.mask[window]) > 0
        if not rim.any():
            return True
        near, far = (cv2.dilate(contrast, _disc(radius))[rim] for radius in (_EDGE_PX, 3 * _EDGE_PX))
        return bool(np.median(near / far) > 0.7 and np.median(near) > 6 * self.backdrop.floor)

    def rgba(self, solid: list[Patch]) -> np.ndarray:
        """The cut-out with the `solid` patches filled, and the backdrop's colour taken out of its edge."""
        mask = self.mask.copy()
        for patch in solid:
            mask[patch.rows, patch.columns] = 1
        core = cv2.erode(mask, _disc(_EDGE_PX))
        # An edge pixel is covered in the proportion of its contrast to that of the object just behind it.
        behind = np.maximum(cv2.dilate(self.contrast * mask, _disc(_EDGE_PX)), 1e-3)
        alpha = np.clip((self.contrast / behind - _RINGING) / (1 - 2 * _RINGING), 0, 1) * mask
        alpha[core > 0] = 1
        return with_alpha(self.rgb, alpha)


def with_alpha(rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """uint8 RGBA whose edge takes the colour of the covered pixels beside it, without the tint of the backdrop."""
    solid = cv2.erode((alpha > 0.99).view(np.uint8), np.ones((3, 3), np.uint8))
    edge = np.nonzero(cv2.dilate((alpha > 0).view(np.uint8), np.ones((3, 3), np.uint8)) > solid)
    trust = alpha**4 * (0.02 + solid.astype(np.float32))
    spread = cv2.GaussianBlur(np.dstack([rgb * trust[..., None], trust]), (7, 7), 1.0)[edge]
    rgba = np.dstack([rgb, np.rint(255 * alpha).astype(np.uint8)])
    rgba[(*edge, slice(3))] = np.rint(spread[:, :3] / np.maximum(spread[:, 3:], 1e-30)).clip(0, 255)
    return rgba
