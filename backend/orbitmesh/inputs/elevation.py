"""The elevation of a static orbit, from its frames alone.

Two cameras and a point of the object lie in one plane. Each candidate elevation places the cameras, and is scored by
how far two kinds of evidence stray from their planes: features matched between neighbouring frames, and the planes that
graze the silhouettes. Features decide for round objects, whose silhouettes fit any elevation, and silhouettes
for plain ones.

A path that rises and dips can pass for a level one at a wrong elevation. So the outlines are also fitted with a path
that may wave, and with more or less than one turn. The orbit is static only if those explain them no better.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from orbitmesh_protocol.options import ELEVATION_DEG, check_number
from orbitmesh_protocol.orbit import DEFAULT_ELEVATION_DEG, FOV_DEG, FRAMES, camera_to_world

from .picture import on_white, shrink

_SIZE = 288
_MATCH_PX, _OUTLINE_PX = 0.4, 1.0  # typical errors in SV3D's frames at that size
_CLOCKWISE_MARGIN = 0.5  # SV3D turns counter-clockwise, so the other way must fit clearly better
# The outlines' mean error as a share of the frame: under 0.005 in SV3D's static orbits, over 0.017 in others.
_MAX_MISFIT = 0.012
_HARMONICS = 3  # of a waving path's elevation
_WAVE_STARTS_DEG = ((0, 0), (20, 0), (-20, 0), (0, 20), (0, -20))  # the first harmonic's sine and cosine
_MIN_WAVE_DEG = 2.5  # RMS; fits to SV3D's static orbits reach 0.8
_OTHER_TURNS = (0.5, 0.75, 1.5, 2, 3)
# Another path is believed if it leaves less than this share of the level turn's error. For SV3D's static orbits it
# leaves over 0.8, and where the elevation swings by 10 degrees, about 0.2.
_RIVAL_SHARE = 0.6
_RIVAL_MARGIN_PX = 0.4  # and gains this much: round objects fit every path, to within their noise
_OUTLINE_DIRECTIONS = 96


@dataclass(frozen=True)
class StaticFit:
    elevation_deg: float
    clockwise: bool
    misfit: float  # the outlines' mean error, as a share of the frame
    is_static: bool  # whether the outlines agree with any such orbit


def static_cameras(elevation_deg: float, count: int, clockwise: bool = False) -> np.ndarray:
    """`count` evenly spaced poses that end at azimuth 0."""
    check_number("elevation", elevation_deg, ELEVATION_DEG, whole=False)
    return camera_to_world([elevation_deg] * count, (-360 if clockwise else 360) * np.arange(1, count + 1) / count)


def pixel_rays(pixels: np.ndarray, size: int, fov_deg: float) -> np.ndarray:
    plane = ((pixels + 0.5) / size * 2 - 1) * np.tan(np.radians(fov_deg / 2)) * [1, -1]
    return np.concatenate([plane, -np.ones_like(plane[..., :1])], -1)


def plane_angles(rays: tuple[np.ndarray, np.ndarray], poses: tuple[np.ndarray, np.ndarray]) -> list[np.ndarray]:
    """For the two cameras [..., 4, 4] of a pair, the angle of their rays [..., n, 3] about the line that joins them."""
    first, second = (pose[..., :3, 3] for pose in poses)
    inward = -(first + second)
    axes = np.stack([np.cross(second - first, inward), inward], -1)
    axes /= np.linalg.norm(axes, axis=-2, keepdims=True).clip(1e-12)
    projected = (seen @ (pose[..., :3, :3].swapaxes(-1, -2) @ axes) for seen, pose in zip(rays, poses, strict=True))
    return [np.arctan2(p[..., 0], p[..., 1]) for p in projected]


def _grazing_errors(outlines: np.ndarray, elevations_deg: np.ndarray, azimuths_deg: np.ndarray) -> np.ndarray:
    """In radians, by how much pairs of views disagree about the two epipolar planes that graze the object."""
    count = len(outlines)
    poses, errors = camera_to_world(elevations_deg, azimuths_deg), []
    for gap in sorted({max(round(count * views / FRAMES), 1) for views in (2, 4, 6)}):
        here, there = plane_angles((outlines, np.roll(outlines, -gap, 0)), (poses, np.roll(poses, -gap, 0)))
        errors += [here.max(1) - there.max(1), here.min(1) - there.min(1)]
    return np.concatenate(errors)


def _fit_path(outlines: np.ndarray, azimuths_deg: np.ndarray, harmonics: int, focal: float) -> tuple[float, float]:
    """The mean error in pixels of the smooth path that best explains the outlines, and its RMS swing in degrees."""
    phases = np.radians(azimuths_deg)
    waves = (wave(cycles * phases) for cycles in range(1, harmonics + 1) for wave in (np.sin, np.cos))
    basis = np.column_stack([np.ones_like(phases), *waves])

    def errors_px(terms: np.ndarray) -> np.ndarray:
        return _grazing_errors(outlines, (basis @ terms).clip(*ELEVATION_DEG), azimuths_deg) * focal

    from scipy.optimize import least_squares  # slow to import, and views with cameras never come here

    starts = [[DEFAULT_ELEVATION_DEG, *wave, *[0, 0] * (harmonics - 1)] for wave in _WAVE_STARTS_DEG]
    fits = [
        least_squares(errors_px, start, loss="soft_l1", f_scale=_OUTLINE_PX, ftol=1e-2)
        for start in (starts if harmonics else [[DEFAULT_ELEVATION_DEG]])
    ]
    best = min(fits, key=lambda fit: fit.cost)
    return float(np.abs(best.fun).mean()), float((basis @ best.x).std())


def _rival_error_px(outlines: np.ndarray, focal: float) -> float:
    """The least error of the paths that are plainly not one level turn, either way round."""
    some = np.unique(np.linspace(0, len(outlines), FRAMES, endpoint=False).astype(int))
    errors = []
    for azimuths in (360 * some / len(outlines), -360 * some / len(outlines)):
        error_px, swing_deg = _fit_path(outlines[some], azimuths, min(_HARMONICS, len(some) // 6), focal)
        errors += [error_px] if swing_deg > _MIN_WAVE_DEG else []
        errors += [_fit_path(outlines[some], turns * azimuths, 0, focal)[0] for turns in _OTHER_TURNS]
    return min(errors)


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


def outline(alpha: np.ndarray) -> np.ndarray:
    """The silhouette's extreme pixels [directions, 2] in evenly spread directions."""
    points = cv2.findNonZero(alpha // 128)
    corners = cv2.convexHull(points).reshape(-1, 2) if points is not None else np.zeros((1, 2))
    angles = np.linspace(0, 2 * np.pi, _OUTLINE_DIRECTIONS, endpoint=False)
    return corners[(corners @ [np.cos(angles), np.sin(angles)]).argmax(0)]


def fit_static_orbit(rgba: np.ndarray, fov_deg: float = FOV_DEG) -> StaticFit:
    """The evenly spaced, level turn that best explains matted frames [views, size, size, 4]."""
    count, stride = len(rgba), max(round(len(rgba) / FRAMES), 1)
    matches = _matches(rgba[::stride])
    start, end = (pixel_rays(pixels, min(rgba.shape[1], _SIZE), fov_deg) for pixels in matches)
    outlines = pixel_rays(np.stack([outline(frame[..., 3]) for frame in rgba]), rgba.shape[1], fov_deg)
    focal = min(rgba.shape[1], _SIZE) / 2 / np.tan(np.radians(fov_deg / 2))

    def grazing_px(elevation_deg: float, step_deg: float) -> np.ndarray:
        return _grazing_errors(outlines, np.full(count, elevation_deg), step_deg * np.arange(count)) * focal

    def cost(elevation_deg: float, step_deg: float) -> float:
        before, after = camera_to_world([elevation_deg] * 2, [0, stride * step_deg])
        matched_px = np.subtract(*plane_angles((start, end), (before, after))) * focal
        # A handful of matches is mostly chance, so they count in full only when there are many.
        matched = np.log1p((matched_px / _MATCH_PX) ** 2).sum() / (len(matched_px) + 100)
        return float(matched + np.log1p((grazing_px(elevation_deg, step_deg) / _OUTLINE_PX) ** 2).mean())

    def search(step_deg: float) -> tuple[float, float]:
        _, rough = min((cost(e, step_deg), e) for e in range(ELEVATION_DEG[0], ELEVATION_DEG[1] + 1, 2))
        return min((cost(e, step_deg), e) for e in (rough + np.arange(-20, 21) / 10).clip(*ELEVATION_DEG))

    forward, backward = search(360 / count), search(-360 / count)
    clockwise = backward[0] < forward[0] - _CLOCKWISE_MARGIN
    elevation_deg = round(float((backward if clockwise else forward)[1]), 1)
    step_deg = (-360 if clockwise else 360) / count
    error_px = float(np.abs(grazing_px(elevation_deg, step_deg)).mean())
    misfit = error_px / min(rgba.shape[1], _SIZE)
    has_rival = _rival_error_px(outlines, focal) < min(_RIVAL_SHARE * error_px, error_px - _RIVAL_MARGIN_PX)
    return StaticFit(elevation_deg, clockwise, misfit, misfit < _MAX_MISFIT and not has_rival)
