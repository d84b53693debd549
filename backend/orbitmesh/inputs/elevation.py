"""The elevation of a static orbit, from its frames alone.

Two cameras and a point of the object lie in one plane. Each candidate elevation places the cameras, and is scored by
how far two kinds of evidence stray from their planes: points tracked between neighbouring frames, and the planes that
graze the silhouettes. Tracks decide for round objects, whose silhouettes fit any elevation; silhouettes for plain ones.
"""

import cv2
import numpy as np

from orbitmesh_protocol.options import ELEVATION_DEG
from orbitmesh_protocol.orbit import FOV_DEG, camera_to_world

from .picture import on_white, shrink

_SIZE = 288
_MAX_VIEWS = 42
_TRACK_PX, _OUTLINE_PX = 0.3, 1.0  # typical errors in SV3D's frames at that size


def static_cameras(elevation_deg: float, count: int) -> np.ndarray:
    """`count` evenly spaced poses that end at azimuth 0."""
    return camera_to_world([elevation_deg] * count, 360 * np.arange(1, count + 1) / count)


def _rays(pixels: np.ndarray, size: int, fov_deg: float) -> np.ndarray:
    plane = ((pixels + 0.5) / size * 2 - 1) * np.tan(np.radians(fov_deg / 2)) * [1, -1]
    return np.concatenate([plane, -np.ones_like(plane[..., :1])], -1)


def _plane_angles(rays: tuple[np.ndarray, np.ndarray], elevation_deg: float, turn_deg: float) -> list[np.ndarray]:
    """For each of two cameras `turn_deg` apart, the angle of its rays about the line that joins them."""
    poses = camera_to_world([elevation_deg] * 2, [-turn_deg / 2, turn_deg / 2])
    inward = -poses[:, :3, 3].mean(0)
    inward /= np.linalg.norm(inward)
    axes = np.stack([np.cross([1, 0, 0], inward), inward], 1)
    projected = (seen @ (pose[:3, :3].T @ axes) for seen, pose in zip(rays, poses, strict=True))
    return [np.arctan2(p[..., 0], p[..., 1]) for p in projected]


def _tracks(rgba: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Pixels [n, 2] in one frame and `stride` frames on, for corners that can be followed there and back."""
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow.setFinestScale(1)
    starts, ends = [np.empty((0, 2))], [np.empty((0, 2))]
    for view in range(0, len(rgba), stride):
        pair = [shrink(rgba[index % len(rgba)], _SIZE) for index in (view, view + stride)]
        first, second = (cv2.cvtColor(on_white(frame), cv2.COLOR_RGB2GRAY) for frame in pair)
        # An outline slides over the surface as the camera moves, so it cannot be tracked.
        inside = cv2.erode(pair[0][..., 3] // 128, np.ones((7, 7), np.uint8))
        start = cv2.goodFeaturesToTrack(first, 150, 0.005, 4, mask=inside)
        if start is None or min(first.shape) < 32:
            continue
        x, y = start[:, 0].astype(int).T
        guess = start + flow.calc(first, second, None)[y, x, None]
        options = {"winSize": (9, 9), "maxLevel": 0, "flags": cv2.OPTFLOW_USE_INITIAL_FLOW}
        end, found, _ = cv2.calcOpticalFlowPyrLK(first, second, start, guess, **options)
        back, returned, _ = cv2.calcOpticalFlowPyrLK(second, first, end, start.copy(), **options)
        good = (found & returned)[:, 0].astype(bool) & (np.linalg.norm(back - start, axis=2)[:, 0] < 0.5)
        starts.append(start[good, 0])
        ends.append(end[good, 0])
    return np.concatenate(starts), np.concatenate(ends)


def _outline(alpha: np.ndarray) -> np.ndarray:
    """The silhouette's extreme pixels [96, 2] in evenly spread directions."""
    points = cv2.findNonZero(alpha // 128)
    corners = cv2.convexHull(points).reshape(-1, 2) if points is not None else np.zeros((1, 2))
    angles = np.linspace(0, 2 * np.pi, 96, endpoint=False)
    return corners[(corners @ [np.cos(angles), np.sin(angles)]).argmax(0)]


def estimate_elevation(rgba: np.ndarray, fov_deg: float = FOV_DEG) -> float:
    """Degrees above the horizon of one evenly spaced, counter-clockwise turn of matted frames."""
    count, size = len(rgba), min(rgba.shape[1], _SIZE)
    stride = max(round(count / 21), 1)
    start, end = (_rays(pixels, size, fov_deg) for pixels in _tracks(rgba, stride))
    outlines = _rays(np.stack([_outline(frame[..., 3]) for frame in rgba]), rgba.shape[1], fov_deg)
    focal = _SIZE / 2 / np.tan(np.radians(fov_deg / 2))
    gaps = sorted({max(round(count * turn / 21), 1) for turn in (2, 4, 6)})

    def cost(elevation_deg: float) -> float:
        tracked = np.subtract(*_plane_angles((start, end), elevation_deg, 360 * stride / count))
        grazing = []
        for gap in gaps:
            here, there = _plane_angles((outlines, np.roll(outlines, -gap, 0)), elevation_deg, 360 * gap / count)
            grazing += [here.max(1) - there.max(1), here.min(1) - there.min(1)]
        errors = (tracked * focal / _TRACK_PX, np.concatenate(grazing) * focal / _OUTLINE_PX)
        return sum(float(np.log1p(error**2).mean()) for error in errors if error.size)

    best = min(np.arange(ELEVATION_DEG[0], ELEVATION_DEG[1] + 1, 2.0), key=cost)
    return round(float(min((best + np.arange(-20, 21) / 10).clip(*ELEVATION_DEG), key=cost)), 1)
