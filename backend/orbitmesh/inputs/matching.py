"""Finds the framing at which a picture agrees with views from other cameras, or says why it cannot agree.

The two planes through a pair of cameras that graze the object touch its outline in both views. That fixes a picture's
size and its place across the line between the cameras. What it leaves open stays as in the most similar view.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Notice, Report
from .elevation import outline, pixel_rays, plane_angles
from .outlines import colour_error, mirrored, overlap, thumbnail

_MAX_WEDGE_DEG = 100  # between the grazing planes; in a wider one, the cameras' line nearly meets the object
_OUTLINE_NOISE = 0.003  # radians, about two pixels at SV3D's size
_GUESS_WEIGHT = 0.02
_WITNESS_DEG = 26  # a view this near to a camera, or to its opposite, has about the same outline
# Overlaps with the best such view. Nine props' true backs have 0.95 or more with their mirrored fronts.
_ANOTHER_OUTLINE, _DOUBTFUL_OUTLINE = 0.84, 0.92
_SAME_OUTLINE, _SAME_COLOUR = 0.98, 12  # of two pictures from one side; the second is in 8-bit levels
_OTHER_SIDE_DEG = 45
_CLEARLY_WORSE = 0.08  # of overlap
_CLEARLY_OTHER_COLOUR = 2  # times the error
_NOISE_LEVELS = 3


@dataclass(frozen=True, eq=False)
class Seen:
    """An object with alpha, and the camera that saw it, which faces the origin."""

    rgba: np.ndarray
    pose: np.ndarray  # [4, 4]

    @property
    def azimuth_deg(self) -> float:
        return round(math.degrees(math.atan2(self.pose[0, 2], -self.pose[1, 2]))) % 360

    def angle_deg(self, other: "Seen") -> float:
        return math.degrees(math.acos(np.clip(self.pose[:3, 2] @ other.pose[:3, 2], -1, 1)))


@dataclass(frozen=True)
class Framing:
    """Where a cropped picture lies in a frame, in shares of the frame."""

    ratio: float  # of its longer side
    centre: tuple[float, float] = (0.5, 0.5)

    def reach(self, cutout: np.ndarray) -> float:
        """The share of the frame, about its middle, that the picture needs."""
        sides = self.ratio * np.array(cutout.shape[1::-1]) / max(cutout.shape[:2])
        return float((2 * np.abs(np.subtract(self.centre, 0.5)) + sides).max())


def match_framing(pictures: Sequence[Seen], views: Sequence[Seen], fov_deg: float) -> list[Framing]:
    """`pictures` are cropped to their boxes, and `views` are framed."""
    from scipy.optimize import least_squares  # slow to import

    everyone = [*pictures, *views]
    shapes = [_centred_outline(picture.rgba) for picture in pictures]
    fixed = [pixel_rays(outline(view.rgba[..., 3]), len(view.rgba), fov_deg) for view in views]
    guess = np.array([_guess(picture, views) for picture in pictures])

    def rays(framings: np.ndarray) -> list[np.ndarray]:
        points = (centre + ratio * shape for (ratio, *centre), shape in zip(framings, shapes, strict=True))
        return [*(pixel_rays(each - 0.5, 1, fov_deg) for each in points), *fixed]

    def wedges(rays: list[np.ndarray], first: int, second: int) -> np.ndarray:
        angles = plane_angles((rays[first], rays[second]), (everyone[first].pose, everyone[second].pose))
        return np.array([(each.min(), each.max()) for each in angles])

    guessed = rays(guess)
    pairs = {  # each with the lever that turns an angle about the cameras' line into one in their pictures
        (first, second): math.cos(math.radians(pictures[first].angle_deg(everyone[second])) / 2)
        for first in range(len(pictures))
        for second in range(first + 1, len(everyone))
        if 0 < np.diff(wedges(guessed, first, second)).max() < math.radians(_MAX_WEDGE_DEG)
    }

    def errors(flat: np.ndarray) -> np.ndarray:
        now = rays(flat.reshape(guess.shape))
        grazing = [lever * np.subtract(*wedges(now, *pair)) for pair, lever in pairs.items()]
        return np.concatenate([*grazing, _GUESS_WEIGHT * (flat - guess.ravel())])

    least = np.broadcast_to([guess[:, 0].min() / 4, -np.inf, -np.inf], guess.shape).ravel()
    fit = least_squares(errors, guess.ravel(), bounds=(least, np.inf), loss="soft_l1", f_scale=_OUTLINE_NOISE)
    return [Framing(ratio, (x, y)) for ratio, x, y in fit.x.reshape(guess.shape).tolist()]


def _centred_outline(cutout: np.ndarray) -> np.ndarray:
    """About the picture's middle, in shares of its longer side."""
    return (outline(cutout[..., 3]) + 0.5 - np.array(cutout.shape[1::-1]) / 2) / max(cutout.shape[:2])


def _guess(picture: Seen, views: Sequence[Seen]) -> tuple[float, float, float]:
    """A ratio and a centre, from the view that is most nearly in line with the picture."""
    view = max(views, key=lambda view: abs(picture.angle_deg(view) - 90))
    x, y, width, height = np.array(cv2.boundingRect(view.rgba[..., 3] // 128)) / len(view.rgba)
    own_height, own_width = np.array(picture.rgba.shape[:2]) / max(picture.rgba.shape[:2])
    in_line = math.cos(math.radians(picture.angle_deg(view)))
    ratio = (height + in_line**2 * width) / (own_height + in_line**2 * own_width)
    return ratio, 0.5 + in_line * (x + width / 2 - 0.5), y + height / 2


def check_fit(picture: Seen, views: Sequence[Seen], name: str, report: Report) -> None:
    """Refuses a picture whose outline the views rule out at its camera, and tells of one that they make unlikely."""
    own, others = thumbnail(picture.rgba), {view: thumbnail(view.rgba) for view in views}
    near = [small for view, small in others.items() if picture.angle_deg(view) < _WITNESS_DEG]
    opposite = [mirrored(small) for view, small in others.items() if picture.angle_deg(view) > 180 - _WITNESS_DEG]
    fit = max((overlap(own, small) for small in near + opposite), default=None)
    twins = {
        view: error
        for view, small in others.items()
        if picture.angle_deg(view) > _OTHER_SIDE_DEG
        and overlap(own, small) > _SAME_OUTLINE
        and (error := colour_error(own, small)) < _SAME_COLOUR
    }
    if twins:
        twin = min(twins, key=twins.__getitem__)
        cause = f"{name} looks like the wrong side: it matches the view from {twin.azimuth_deg:g} degrees."
        if fit is not None and fit < overlap(own, others[twin]) - _CLEARLY_WORSE:
            raise OrbitmeshError(f"{cause} Give it that azimuth, or give a picture of the other side.")
        error_here = min((colour_error(own, small) for small in near), default=2 * _NOISE_LEVELS)
        if error_here > _CLEARLY_OTHER_COLOUR * twins[twin] + _NOISE_LEVELS:
            report(Notice(f"{cause} It is used where you put it."))
    if fit is not None and fit < _DOUBTFUL_OUTLINE:
        cause = f"{name} has another outline than the object has from there (they overlap by {fit:.0%}), so it"
        if fit < _ANOTHER_OUTLINE:
            raise OrbitmeshError(
                f"{cause} shows another object or the wrong side. Check it, and its place on the path."
            )
        report(Notice(f"{cause} may show another object or the wrong side. It is used all the same."))
