"""The elevation of a static orbit, from its frames alone.

Two cameras and a point of the object lie in one plane. Each candidate elevation places the cameras, and is scored by
how far two kinds of evidence stray from their planes: features matched between neighbouring frames, and the planes that
graze the silhouettes. Features decide for round objects, whose silhouettes fit any elevation, and silhouettes
for plain ones.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from orbitmesh_protocol.options import ELEVATION_DEG, check_number
from orbitmesh_protocol.orbit import FOV_DEG, FRAMES, camera_to_world

from .picture import on_white, shrink

_SIZE = 288
_MATCH_PX, _OUTLINE_PX = 0.4, 1.0  # typical errors in SV3D's frames at that size
_CLOCKWISE_MARGIN = 0.5  # SV3D turns counter-clockwise, so the other way must fit clearly better
# The outlines' mean error as a share of the frame: under 0.005 in SV3D's static orbits, over 0.017 in others.
_MAX_MISFIT = 0.012


@dataclass(frozen=True)
class StaticFit:
    elevation_deg: float
    clockwise: bool
    is_static: bool  # whether the outlines agree with any such orbit


def static_cameras(elevation_deg: float, count: int, clockwise: bool = False) -> np.ndarray:
    """`count` evenly spaced poses that end at azimuth 0."""
    check_number("elevation", elevation_deg, ELEVATION_DEG, whole=False)
    return camera_to_world([elevation_deg] * count, (-360 if clockwise else 360) * np.arange(1, count + 1) / count)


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


def _matches(rgba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pixels [n, 2] of the same features in one frame and the next. Optical flow would lock onto a round outline."""
    sift = cv2.SIFT.create(400, contrastThreshold=0.01, enable_precise_upscale=True)
    features = []
    for frame in (shrink(frame, _SIZE) for frame in rgba):
        # An outline slides over the surface as the camera moves, so it cannot be followed.
        inside = cv2.erode(frame[..., 3] // 128, np.ones((5, 5), np.uint8))
        features.append(sift.detectAndCompute(cv2.cvtColor(on_white(frame), cv2.COLOR_RGB2GRAY), inside))
    pairs = []
    for (starts, first), (ends, second) in zip(features, features[1:] + features[:1], strict=True):
        if min(len(starts), len(ends)) > 1:
            nearest = cv2.BFMatcher().knnMatch(first, second, k=2)
            sure = (best for best, other in nearest if best.distance < 0.7 * other.distance)
            pairs += [(starts[match.queryIdx].pt, ends[match.trainIdx].pt) for match in sure]
    start, end = np.reshape(pairs, (-1, 2, 2)).swapaxes(0, 1)
    return start, end


def _outline(alpha: np.ndarray) -> np.ndarray:
    """The silhouette's extreme pixels [96, 2] in evenly spread directions."""
    points = cv2.findNonZero(alpha // 128)
    corners = cv2.convexHull(points).reshape(-1, 2) if points is not None else np.zeros((1, 2))
    angles = np.linspace(0, 2 * np.pi, 96, endpoint=False)
    return corners[(corners @ [np.cos(angles), np.sin(angles)]).argmax(0)]


def fit_static_orbit(rgba: np.ndarray, fov_deg: float = FOV_DEG) -> StaticFit:
    """The evenly spaced, level turn that best explains matted frames [views, size, size, 4]."""
    count, stride = len(rgba), max(round(len(rgba) / FRAMES), 1)
    matches = _matches(rgba[::stride])
    start, end = (_rays(pixels, min(rgba.shape[1], _SIZE), fov_deg) for pixels in matches)
    outlines = _rays(np.stack([_outline(frame[..., 3]) for frame in rgba]), rgba.shape[1], fov_deg)
    focal = min(rgba.shape[1], _SIZE) / 2 / np.tan(np.radians(fov_deg / 2))
    gaps = sorted({max(round(count * views / FRAMES), 1) for views in (2, 4, 6)})

    def grazing_px(elevation_deg: float, step_deg: float) -> np.ndarray:
        errors = []
        for gap in gaps:
            here, there = _plane_angles((outlines, np.roll(outlines, -gap, 0)), elevation_deg, gap * step_deg)
            errors += [here.max(1) - there.max(1), here.min(1) - there.min(1)]
        return np.concatenate(errors) * focal

    def cost(elevation_deg: float, step_deg: float) -> float:
        matched_px = np.subtract(*_plane_angles((start, end), elevation_deg, stride * step_deg)) * focal
        # A handful of matches is mostly chance, so they count in full only when there are many.
        matched = np.log1p((matched_px / _MATCH_PX) ** 2).sum() / (len(matched_px) + 100)
        return float(matched + np.log1p((grazing_px(elevation_deg, step_deg) / _OUTLINE_PX) ** 2).mean())

    def search(step_deg: float) -> tuple[float, float]:
        _, rough = min((cost(e, step_deg), e) for e in range(ELEVATION_DEG[0], ELEVATION_DEG[1] + 1, 2))
        return min((cost(e, step_deg), e) for e in (rough + np.arange(-20, 21) / 10).clip(*ELEVATION_DEG))

    forward, backward = search(360 / count), search(-360 / count)
    clockwise = backward[0] < forward[0] - _CLOCKWISE_MARGIN
    elevation_deg = round(float((backward if clockwise else forward)[1]), 1)
    misfit = np.abs(grazing_px(elevation_deg, (-360 if clockwise else 360) / count)).mean() / min(rgba.shape[1], _SIZE)
    return StaticFit(elevation_deg, clockwise, bool(misfit < _MAX_MISFIT))
