"""Finds the turn that squares a prop to the axes, from its planes or else from its mirror plane."""

import numpy as np
from scipy.optimize import minimize
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from .arrays import dot

_UPRIGHT = np.sin(np.radians(15))  # the most that a wall's normal rises or falls
_WALL_TOLERANCE = np.radians(8)
_CLEAR_SHARE = 0.4  # of the walls face one of four directions within that tolerance; on a cylinder it is 0.18
_EXACT, _AGREEMENT = np.radians(0.1), np.radians(2)
_MIN_WALL_SHARE = 0.08  # of the whole surface
_MIN_TILT, _MAX_TILT = np.radians(2), np.radians(8)  # less is within what reconstruction gets wrong
_BASE_TILT, _BASE_HEIGHT = np.radians(1), 0.002  # the height is a share of the longest side
_BASE_SHARE = 0.001  # of the surface, which four thin feet reach
_MIRROR_STEP = np.radians(5)
_MIRROR_PROBES = 300
_MIRROR_REACH = 0.03  # of the longest side; a probe further from its mirror image counts as this far
_MIRROR_ERROR = 0.01  # the mean of that distance, for a clear mirror plane
_MIRROR_CONTRAST = 0.5  # against other directions; a vase is alike in all of them, and has no turn to undo
_MIRROR_NOISE = 0.001  # a difference that says nothing


def squaring_turn(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """A rotation [4, 4], from samples that cover the surface evenly. It is none if nothing says what is square."""
    turn = np.eye(4)
    walls = _wall_heading(normals)
    mirror = None if walls is not None and _are_exact(normals, walls) else _mirror_heading(points, normals)
    if walls is not None:
        if mirror is not None and abs(difference := float(_within_quarter(mirror - walls))) < _AGREEMENT:
            walls += difference / 2  # two measures of one heading
        rotation = _undoing(walls)
        turn[:3, :3] = (rotation if stands_flat(points, normals) else _levelled(rotation, normals)).as_matrix()
    elif mirror is not None:
        turn[:3, :3] = _undoing(mirror).as_matrix()
    return turn


def stands_flat(points: np.ndarray, normals: np.ndarray) -> bool:
    """Whether the lowest part of the surface is a level base."""
    low = points[:, 2] < points[:, 2].min() + _BASE_HEIGHT * np.ptp(points, axis=0).max()
    return bool((low & (normals[:, 2] < -np.cos(_BASE_TILT))).mean() > _BASE_SHARE)


def _within_quarter(angles: np.ndarray | float) -> np.ndarray:
    """The angles' distances from the nearest multiple of a right angle."""
    return np.mod(angles + np.pi / 4, np.pi / 2) - np.pi / 4


def _undoing(heading: float) -> Rotation:
    """The least turn about the vertical, so that the pictured side stays in front."""
    return Rotation.from_rotvec([0, 0, -_within_quarter(heading)])


def _wall_heading(normals: np.ndarray) -> float | None:
    walls = normals[abs(normals[:, 2]) < _UPRIGHT]
    headings, candidates = np.arctan2(walls[:, 1], walls[:, 0]), np.radians(np.arange(90))
    offsets = _within_quarter(headings - candidates[:, None])
    support = (1 - (offsets / _WALL_TOLERANCE) ** 2).clip(0).sum(1)
    offsets = offsets[support.argmax()]
    if (abs(offsets) < _WALL_TOLERANCE).sum() < max(_CLEAR_SHARE * len(walls), _MIN_WALL_SHARE * len(normals)):
        return None
    return float(candidates[support.argmax()] + np.median(offsets[abs(offsets) < 2 * _WALL_TOLERANCE]))


def _are_exact(normals: np.ndarray, heading: float) -> bool:
    """Whether the walls are true planes, whose heading nothing could improve."""
    offsets = _within_quarter(np.arctan2(normals[:, 1], normals[:, 0]) - heading)[abs(normals[:, 2]) < _UPRIGHT]
    return bool((abs(offsets) < _EXACT).mean() > _CLEAR_SHARE)


def _levelled(rotation: Rotation, normals: np.ndarray) -> Rotation:
    """Also takes out a slight lean, such as a wrong elevation leaves, if that squares clearly more of the surface."""

    def axes_within(candidate: Rotation, tolerance: float) -> np.ndarray:
        turned = candidate.apply(normals)
        return np.sign(turned) * (abs(turned) > np.cos(tolerance))

    level = rotation
    for tolerance in _MAX_TILT, _MAX_TILT / 2, _MAX_TILT / 4:
        axes = axes_within(level, tolerance)
        # The last three pairs hold a turn that the planes leave free, as a lone wall does.
        level = Rotation.align_vectors(np.vstack([axes, np.eye(3)]), np.vstack([normals, rotation.as_matrix()]))[0]
    before, after = (axes_within(candidate, _BASE_TILT).any(1).mean() for candidate in (rotation, level))
    leans = _MIN_TILT < (level * rotation.inv()).magnitude() < _MAX_TILT
    return level if leans and after > before + _MIN_WALL_SHARE else rotation


def _mirror_heading(points: np.ndarray, normals: np.ndarray) -> float | None:
    points = (points - points.mean(0)) / np.ptp(points, axis=0).max()
    tree, probes = cKDTree(points), points[np.random.default_rng(0).permutation(len(points))[:_MIRROR_PROBES]]

    def error(plane: tuple[float, float]) -> float:
        heading, offset = plane
        across = np.array([np.cos(heading), np.sin(heading), 0])
        mirrored = probes - 2 * (probes @ across - offset)[:, None] * across
        nearest = tree.query(mirrored, distance_upper_bound=_MIRROR_REACH)[1]
        found = nearest < len(points)
        heights = abs(dot(mirrored[found] - points[nearest[found]], normals[nearest[found]]))
        return (heights.sum() + _MIRROR_REACH * (~found).sum()) / len(probes)

    headings = np.arange(0, np.pi, _MIRROR_STEP)
    errors = np.array([error((heading, 0)) for heading in headings])
    simplex = np.array([[0, 0], [_MIRROR_STEP / 2, 0], [0, _MIRROR_ERROR]]) + np.array([headings[errors.argmin()], 0])
    best = minimize(error, simplex[0], method="Nelder-Mead", options={"initial_simplex": simplex, "maxfev": 40})
    return (
        float(best.x[0])
        if best.fun < min(_MIRROR_ERROR, _MIRROR_CONTRAST * np.median(errors) - _MIRROR_NOISE)
        else None
    )
