"""Finds the views that agree least with the rest, in a fraction of a second and with no mesh.

The outlines vote on a coarse visual hull, so that a few wrong ones do not carve it. Each view is then scored by how
much of it lies outside the hull, by how much it cuts from what the others show, and by how its colours differ from
those that nearby views see at the same points.
"""

import math
from dataclasses import replace

import cv2
import numpy as np

from ..events import Notice, Report, Suspects
from ..render.viewset import ViewSet
from .matte import focus_point

_SIDE_PX, _GRID = 64, 80
_SOLID = 64  # alpha; low, so that a thin leg survives the shrinking
_REACH = 1.15  # of the grid, in half frames: a long object's ends lie further out than they look
_OUTVOTED = 0.1  # the share of the views that may miss a point of the hull
_MOST_MARKED = 0.25  # of the views; more than that are no exceptions
_FEWEST_VIEWS = 8
_NEIGHBOURS = 6
_SUPPORTERS = 2  # neighbours that must see a colour, since two views side by side may be wrong in the same way
_DEPTH_SLACK = 4  # cells
_SHADING_LEVELS = 8  # by which a colour may change with the camera
_MOST_LEVELS = 80  # that one pixel counts for, so that a bright detail which the hull misplaces is no fault
# A view is marked if its error is this many times the median, and above it by this much.
_OUTLINE_RATIO, _OUTLINE_MARGIN = 2.0, 0.04  # as a share of its area
_COLOUR_RATIO, _COLOUR_MARGIN = 2.5, 2.5  # in 8-bit levels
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
    small, excess = _shrunk(views), np.full(len(views.rgba), np.inf)
    most = int(_MOST_MARKED * len(kept)) if len(kept) >= _FEWEST_VIEWS else 0
    suspects: list[int] = []
    # One at a time: a wrong view makes its neighbours look wrong, and so does the gap that it leaves. Each view
    # therefore keeps its lowest score.
    while len(suspects) < most:
        outline, colour = _disagreement(small.subset(kept))
        scores = _excess(outline, _OUTLINE_RATIO, _OUTLINE_MARGIN), _excess(colour, _COLOUR_RATIO, _COLOUR_MARGIN)
        excess[kept] = np.minimum(excess[kept], np.maximum(*scores))
        if excess[kept].max() <= 1:
            break
        suspects.append(kept.pop(excess[kept].argmax()))
    return tuple(view for view in suspects if not views.is_reference(view))


def _shrunk(views: ViewSet) -> ViewSet:
    premultiplied = (cv2.cvtColor(view, cv2.COLOR_RGBA2mRGBA) for view in views.rgba)
    small = (cv2.resize(view, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_AREA) for view in premultiplied)
    return replace(views, rgba=np.stack([cv2.cvtColor(view, cv2.COLOR_mRGBA2RGBA) for view in small]))


def _excess(errors: np.ndarray, ratio: float, margin: float) -> np.ndarray:
    return errors / (ratio * np.median(errors) + margin)


def _disagreement(views: ViewSet) -> tuple[np.ndarray, np.ndarray]:
    """For each view: its outline's error as a share of the object's area, and its colours' in 8-bit levels."""
    scene, count = _Scene(views), len(views.rgba)
    points = scene.hull()
    if not len(points):
        return np.zeros(count), np.zeros(count)
    sights = [scene.sight(view, points) for view in range(count)]
    depth_maps = [depths for depths, _ in sights]
    outside = [(scene.masks[view] > _widened(np.isfinite(depth_maps[view]))).sum() for view in range(count)]
    outline = (outside + scene.blame(points)) / max(np.median(scene.masks.sum((1, 2))), 1)
    return outline, np.array(
        [scene.colour_error(view, visible, depth_maps) for view, (_, visible) in enumerate(sights)]
    )


def _widened(mask: np.ndarray) -> np.ndarray:
    return cv2.dilate(mask.reshape(_SIDE_PX, _SIDE_PX).view(np.uint8), _NEAR)


class _Scene:
    """Shrunk views, and their cameras about the point that they face."""

    def __init__(self, views: ViewSet) -> None:
        self.masks = (views.rgba[..., 3] > _SOLID).view(np.uint8)
        self.colours = views.rgba[..., :3].astype(np.float32)
        # A point may have slid by a pixel, so its colour need only lie among those around it.
        self.darkest = [cv2.erode(view, _NEAR) for view in np.where(self.masks[..., None], self.colours, 255)]
        self.lightest = [cv2.dilate(view, _NEAR) for view in np.where(self.masks[..., None], self.colours, 0)]
        poses, half_fov = views.camera_to_world, math.radians(views.fov_deg / 2)
        self.rotations = poses[:, :3, :3].astype(np.float32)
        self.positions = (poses[:, :3, 3] - focus_point(poses)).astype(np.float32)
        self.focal = _SIDE_PX / 2 / math.tan(half_fov)
        self.radius = float(np.median(np.linalg.norm(self.positions, axis=1))) * math.tan(half_fov) * _REACH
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

    def blame(self, points: np.ndarray) -> np.ndarray:
        """For each view, how many of the other views' pixels show nothing because it misses those points of the hull.

        Missing them is no fault in itself: only the view that sees a flat side edge-on knows where that side ends.
        """
        pixels = [self.project(view, points)[0].astype(np.int16) for view in range(len(self.masks))]
        missed = np.stack([mask.ravel()[own] == 0 for mask, own in zip(self.masks, pixels, strict=True)])
        unanimous, blame = ~missed.any(0), np.zeros(len(missed))
        for mask, own in zip(self.masks, pixels, strict=True):
            explained = _widened(np.bincount(own[unanimous], minlength=mask.size) > 0)
            wanted = (mask > explained).ravel()[own]
            blame += missed[:, wanted] @ (1 / np.bincount(own[wanted], minlength=1)[own[wanted]])
        return blame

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
            low, high = (bound[other].reshape(-1, 3)[pixels] for bound in (self.darkest, self.lightest))
            errors.append(np.where(seen, np.maximum(low - own, own - high).max(1), np.inf))
        supported = np.sort(errors, axis=0)[_SUPPORTERS - 1]
        judged = supported[np.isfinite(supported)]
        return float((judged - _SHADING_LEVELS).clip(0, _MOST_LEVELS).mean()) if len(judged) else 0.0
