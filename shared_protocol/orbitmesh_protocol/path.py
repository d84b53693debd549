"""Turns a line drawn round a centre into the orbit that SV3D flies, and says where that orbit lies in the scene."""

from dataclasses import dataclass

import numpy as np

from .errors import OrbitmeshError
from .options import ELEVATION_DEG
from .orbit import DISTANCE, FRAMES, Orbit, camera_to_world

# The steepest climb between neighbouring views in SV3D's own dynamic orbits: four sines of 10 degrees, in phase.
MAX_CLIMB_DEG = 30.0
# Nearer to the centre than this share of the path's reach, or to the vertical than this, a camera has no bearing.
CLEARANCE = 0.03
POLE_DEG = 1.0
_STROKE_STEP = 0.3 * DISTANCE  # between a stroke's control points: about as many as there are cameras


@dataclass(frozen=True)
class CameraPath:
    """An orbit and its place in the scene. Every camera is as far from the centre as the path's start."""

    orbit: Orbit
    centre: tuple[float, float, float]
    heading_deg: float = 0.0  # the start's azimuth in the scene
    distance: float = DISTANCE
    filled: tuple[bool, ...] = (False,) * FRAMES  # views whose elevation is ours, not the line's

    def orbit_to_scene(self) -> np.ndarray:
        """A turn about Z, a uniform scale and a move, [4, 4]. It never mirrors."""
        cos, sin = np.cos(np.radians(self.heading_deg)), np.sin(np.radians(self.heading_deg))
        matrix = np.eye(4)
        matrix[:3, :3] = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) * self.distance / DISTANCE
        matrix[:3, 3] = self.centre
        return matrix

    def cameras(self) -> np.ndarray:
        """Poses in the scene, [21, 4, 4], scaled like the orbit. The last is the picture's."""
        return self.orbit_to_scene() @ self.orbit.camera_to_world()


def read_path(points: np.ndarray, centre: np.ndarray, closed: bool) -> CameraPath:
    """Puts 21 cameras at even azimuths, each at the elevation where the line `points` [n, 3] first gets there.

    So neither the direction of drawing nor a second pass matters. Azimuths that the line never reaches are bridged.
    """
    line = np.asarray(points, float).reshape(-1, 3) - np.asarray(centre, float)
    if not np.isfinite(line).all():
        raise OrbitmeshError("The path has a point with no valid position. Delete that point, or add a new orbit.")
    if len(line) < 2 or not np.ptp(line, axis=0).any():
        raise OrbitmeshError("The path has no length. Draw a line round the centre, or add an orbit.")
    if closed:
        line = np.concatenate([line, line[:1]])
    _check_clearance(line)

    heading = _azimuths_deg(line[0])
    turned = np.unwrap(_azimuths_deg(line) - heading, period=360)
    azimuths = 360 * np.arange(1, FRAMES + 1) / FRAMES
    drawn = np.array([_first_crossing(line, turned, heading, azimuth) for azimuth in azimuths[:-1]])
    drawn = np.append(drawn, _elevations_deg(line[0]))

    # The gap runs from the furthest that the line gets one way round to the furthest it gets the other way.
    ends = [turned.argmax(), turned.argmin()]
    (gap_start, gap_end), (leave, rejoin) = turned[ends] + (0, 360), _elevations_deg(line[ends])
    across = (azimuths - gap_start) / max(gap_end - gap_start, 1e-9)
    bridged = np.where(np.isnan(drawn), leave + (rejoin - leave) * (1 - np.cos(np.pi * across)) / 2, drawn)

    elevations = np.clip(_ease(np.clip(bridged, *ELEVATION_DEG)), *ELEVATION_DEG)
    filled = ~np.isclose(elevations, drawn, rtol=0, atol=0.5)
    x, y, z = map(float, centre)
    distance = float(np.linalg.norm(line[0]))
    return CameraPath(Orbit(elevations, azimuths), (x, y, z), float(heading), distance, tuple(filled.tolist()))


def suggest_centre(points: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """`origin` if the line seems drawn round it; otherwise the middle of the circle that fits the line's plan."""
    if len(points) < 3 or not np.isfinite(points).all():
        return origin
    mean = points.mean(0)
    plan = (points - mean)[:, :2]
    fit, _, rank, _ = np.linalg.lstsq(np.c_[2 * plan, np.ones(len(plan))], (plan**2).sum(1), rcond=None)
    radius, middle = np.sqrt(fit[2] + fit[:2] @ fit[:2]), mean + np.append(fit[:2], 0)
    nearly_straight = rank < 3 or radius > 2 * np.ptp(plan, axis=0).max()
    drawn_round_origin = np.linalg.norm((origin - middle)[:2]) < radius / 2
    return origin if nearly_straight or drawn_round_origin else middle


def raise_points(points: np.ndarray, rise_deg: float) -> np.ndarray:
    """Points [n, 3] round the origin, each at its own azimuth and distance, but `rise_deg` higher."""
    elevations = np.clip(_elevations_deg(points) + rise_deg, *ELEVATION_DEG)
    return _on_sphere(elevations, _azimuths_deg(points)) * np.linalg.norm(points, axis=1, keepdims=True) / DISTANCE


def ring_radius(elevation_deg: float) -> float:
    """Where an elevation lies on the map that a stroke is drawn on.

    The map is the cameras' sphere seen from above, in the azimuthal equidistant projection: the zenith is in the
    middle, a level camera is at its true distance, and further out is below the horizon.
    """
    return DISTANCE * (1 - elevation_deg / 90)


def lift_stroke(stroke: np.ndarray) -> tuple[np.ndarray, bool]:
    """Evenly spaced points on the cameras' sphere, from a stroke [n, 2] on that map, and whether they make a loop."""
    travelled = np.append(0, np.linalg.norm(np.diff(stroke, axis=0), axis=1).cumsum())
    if travelled[-1] < _STROKE_STEP:
        raise OrbitmeshError("The stroke is too short. Hold the button down and draw one line round the centre.")
    stops = np.linspace(0, travelled[-1], round(travelled[-1] / _STROKE_STEP) + 1)
    plan = np.stack([np.interp(stops, travelled, axis) for axis in stroke.T], 1)
    closed = len(plan) > 4 and bool(np.linalg.norm(plan[-1] - plan[0]) < _STROKE_STEP / 2)
    plan = plan[:-1] if closed else plan
    elevations = np.clip(90 * (1 - np.linalg.norm(plan, axis=1) / DISTANCE), *ELEVATION_DEG)
    return _on_sphere(elevations, _azimuths_deg(plan)), closed


def _on_sphere(elevations_deg: np.ndarray, azimuths_deg: np.ndarray) -> np.ndarray:
    return camera_to_world(elevations_deg, azimuths_deg)[:, :3, 3]


def _azimuths_deg(points: np.ndarray) -> np.ndarray:
    return np.degrees(np.arctan2(points[..., 0], -points[..., 1]))


def _elevations_deg(points: np.ndarray) -> np.ndarray:
    return np.degrees(np.arctan2(points[..., 2], np.hypot(points[..., 0], points[..., 1])))


def _nearest_points(line: np.ndarray, axes: slice) -> np.ndarray:
    """The point of each segment that is nearest to the origin, measured along `axes` only."""
    steps = np.diff(line, axis=0)
    along = -(line[:-1] * steps)[:, axes].sum(1) / np.maximum((steps[:, axes] ** 2).sum(1), 1e-300)
    return line[:-1] + np.clip(along, 0, 1)[:, None] * steps


def _check_clearance(line: np.ndarray) -> None:
    nearest = np.linalg.norm(_nearest_points(line, slice(3)), axis=1).min()
    if nearest < CLEARANCE * np.linalg.norm(line, axis=1).max():
        raise OrbitmeshError("The path runs through its centre. Move the centre, or bend the path round it.")
    if abs(_elevations_deg(line[0])) > ELEVATION_DEG[1]:
        raise OrbitmeshError("The path starts straight above or below its centre. Move its first point outwards.")
    if np.abs(_elevations_deg(_nearest_points(line, slice(2)))).max() > 90 - POLE_DEG:
        raise OrbitmeshError("The path passes straight over or under its centre. Tilt it so that it goes round.")


def _first_crossing(line: np.ndarray, turned: np.ndarray, heading: np.ndarray, azimuth: float) -> float:
    """The elevation at which the line first has this azimuth, or NaN if it never does."""
    crossings = np.flatnonzero(np.diff(np.floor((turned - azimuth) / 360)))
    if not len(crossings):
        return np.nan
    segment = line[crossings[0] : crossings[0] + 2]
    bearing = np.radians(heading + azimuth)
    before, after = np.abs(segment[:, :2] @ (np.cos(bearing), np.sin(bearing)))
    return float(_elevations_deg(segment[0] + (segment[1] - segment[0]) * before / max(before + after, 1e-300)))


def _ease(elevations: np.ndarray) -> np.ndarray:
    """Spreads any jump, such as a spiral's way home, over its neighbours. The picture's own view stays put."""
    views = np.arange(FRAMES)
    apart = np.abs(views[:, None] - views)
    climb = MAX_CLIMB_DEG * np.minimum(apart, FRAMES - apart)
    reachable = np.clip(elevations, elevations[-1] - climb[-1], elevations[-1] + climb[-1])
    return ((reachable + climb).min(1) + (reachable - climb).max(1)) / 2
