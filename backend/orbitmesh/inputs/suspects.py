"""Finds the views that agree least with the rest, in a fraction of a second and with no mesh.

The outlines vote on a coarse visual hull, so that a few wrong ones do not carve it. Each view is then scored by how
its outline differs from the hull's, and by how its colours differ from those that nearby views see at the same points.
"""

import math

import cv2
import numpy as np

from ..events import Notice, Report, Suspects
from ..render.viewset import ViewSet
from .matte import focus_point

_SIDE_PX, _GRID = 64, 72
_OUTVOTED = 0.1  # the share of the views that may miss a point of the hull
_MOST_MARKED = 0.25  # of the views; more than that are no exceptions
_FEWEST_VIEWS = 8
_NEIGHBOURS = 6
_SUPPORTERS = 2  # neighbours that must see a colour, since two views side by side may be wrong in the same way
_DEPTH_SLACK = 4  # cells
# A view is marked if its error is this many times the median, and above it by this much.
_OUTLINE_RATIO, _OUTLINE_MARGIN = 2.0, 0.03  # as a share of its area
_COLOUR_RATIO, _COLOUR_MARGIN = 2.0, 3.0  # in 8-bit levels
_NEAR = np.ones((3, 3), np.uint8)


def mark_suspects(views: ViewSet, report: Report) -> None:
    suspects = find_suspects(views)
    report(Suspects(suspects))
    if suspects:
        numbers = ", ".join(map(str, suspects))
        which = f"Views {numbers} agree" if suspects[1:] else f"View {numbers} agrees"
        report(Notice(f"{which} least with the rest. Skip or redraw any view that looks wrong."))


def find_suspects(views: ViewSet) -> tuple[int, ...]:
    """Worst first. References are trusted, and skipped views have no say."""
    kept = [view for view in range(len(views.rgba)) if view not in views.skipped]
    if len(kept) < _FEWEST_VIEWS:
        return ()
    outline, colour = disagreement(views.subset(kept))
    excess = np.maximum(
        _excess(outline, _OUTLINE_RATIO, _OUTLINE_MARGIN), _excess(colour, _COLOUR_RATIO, _COLOUR_MARGIN)
    )
    worst = [kept[index] for index in np.argsort(-excess) if excess[index] > 1 and not views.is_reference(kept[index])]
    return tuple(worst[: int(_MOST_MARKED * len(kept))])


def _excess(errors: np.ndarray, ratio: float, margin: float) -> np.ndarray:
    return errors / (ratio * np.median(errors) + margin)


def disagreement(views: ViewSet) -> tuple[np.ndarray, np.ndarray]:
    """For each view: the share of its outline that is wrong, and its colours' mean error in 8-bit levels."""
    scene = _Scene(views)
    points = scene.hull()
    if not len(points):
        return np.zeros(len(views.rgba)), np.zeros(len(views.rgba))
    sights = [scene.sight(view, points) for view in range(len(views.rgba))]
    outline, colour = [], []
    for view, (depths, visible) in enumerate(sights):
        outline.append(_outline_error(scene.masks[view], np.isfinite(depths).view(np.uint8)))
        colour.append(scene.colour_error(view, visible, [depths for depths, _ in sights]))
    return np.array(outline), np.array(colour)


def _outline_error(mask: np.ndarray, hull: np.ndarray) -> float:
    """Only what lies more than a pixel from the other outline counts."""
    extra, missing = mask > cv2.dilate(hull, _NEAR), hull > cv2.dilate(mask, _NEAR)
    return int(extra.sum() + missing.sum()) / max(int(hull.sum()), 1)


class _Scene:
    """The views at a small size, and their cameras about the point that they face."""

    def __init__(self, views: ViewSet) -> None:
        shrunk = [cv2.cvtColor(view, cv2.COLOR_RGBA2mRGBA) for view in views.rgba]
        small = np.stack([cv2.resize(view, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_AREA) for view in shrunk])
        alpha = small[..., 3:].astype(np.float32)
        self.masks = (small[..., 3] > 64).view(np.uint8)
        self.colours = 255 * small[..., :3].astype(np.float32) / np.maximum(alpha, 1)
        poses, half_fov = views.camera_to_world, math.radians(views.fov_deg / 2)
        self.rotations = poses[:, :3, :3].astype(np.float32)
        self.positions = (poses[:, :3, 3] - focus_point(poses)).astype(np.float32)
        self.focal = _SIDE_PX / 2 / math.tan(half_fov)
        self.radius = float(np.median(np.linalg.norm(self.positions, axis=1))) * math.sin(half_fov)
        self.slack = _DEPTH_SLACK * 2 * self.radius / _GRID

    def project(self, view: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's pixel, counted along the rows, and its depth. A point outside the frame falls on its edge."""
        x, y, z = self.rotations[view].T @ (points - self.positions[view]).T
        depth = np.maximum(-z, 1e-6)
        column, row = ((_SIDE_PX / 2 + self.focal * each / depth).clip(0, _SIDE_PX - 1).astype(int) for each in (x, -y))
        return row * _SIDE_PX + column, depth

    def hull(self) -> np.ndarray:
        span = np.linspace(-self.radius, self.radius, _GRID, dtype=np.float32)
        points = np.stack(np.meshgrid(span, span, span), -1).reshape(-1, 3)
        misses = np.zeros(len(points), np.int16)
        for view in np.random.default_rng(0).permutation(len(self.masks)):  # views far apart carve the most
            misses += 1 - self.masks[view].ravel()[self.project(view, points)[0]]
            inside = misses <= round(_OUTVOTED * len(self.masks))
            points, misses = points[inside], misses[inside]
        return points

    def sight(self, view: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The hull's depth map, and the point that each of the object's pixels shows."""
        pixels, depth = self.project(view, points)
        depths = np.full(_SIDE_PX**2, np.inf, np.float32)
        np.minimum.at(depths, pixels, depth)
        visible = (depth == depths[pixels]) & (self.masks[view].ravel()[pixels] > 0)
        return depths.reshape(_SIDE_PX, _SIDE_PX), points[visible]

    def colour_error(self, view: int, points: np.ndarray, depth_maps: list[np.ndarray]) -> float:
        own = self.colours[view].reshape(-1, 3)[self.project(view, points)[0]]
        errors = []
        for other in np.argsort(np.linalg.norm(self.positions - self.positions[view], axis=1))[1 : 1 + _NEIGHBOURS]:
            pixels, depth = self.project(other, points)
            seen = (depth < depth_maps[other].ravel()[pixels] + self.slack) & (self.masks[other].ravel()[pixels] > 0)
            errors.append(np.where(seen, np.abs(self.colours[other].reshape(-1, 3)[pixels] - own).max(1), np.inf))
        supported = np.sort(errors, axis=0)[_SUPPORTERS - 1]
        judged = supported[np.isfinite(supported)]
        return float(judged.mean()) if len(judged) else 0.0
