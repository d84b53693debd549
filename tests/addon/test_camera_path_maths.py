"""Lines of every shape against the orbit that they should give."""

import numpy as np
import pytest

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.orbit import FRAMES, Orbit, camera_to_world
from orbitmesh_protocol.path import MAX_CLIMB_DEG, read_path, suggest_centre

ORIGIN = np.zeros(3)


def line(azimuths, elevations, radius=2.0):
    azimuths, elevations = np.broadcast_arrays(azimuths, elevations)
    return camera_to_world(elevations, azimuths)[:, :3, 3] * np.reshape(radius, (-1, 1)) / 2


def scribble(random):
    """A shaky line that may stop short, overshoot or turn back."""
    count = random.randint(2, 300)
    azimuths = random.uniform(0, 360) + np.cumsum(random.normal(random.uniform(-6, 6), random.uniform(0, 12), count))
    elevations = np.clip(random.uniform(-60, 60) + np.cumsum(random.normal(0, 4, count)), -80, 80)
    return line(azimuths, elevations, random.uniform(0.8, 1.2, count) * 10 ** random.uniform(-2, 3))


def distance_to_bearing(points, position):
    """The least angle in degrees between a position and any point of the line."""
    dense = np.linspace(points[:-1], points[1:], 200).reshape(-1, 3)
    cosines = dense @ position / np.linalg.norm(dense, axis=1) / np.linalg.norm(position)
    return np.degrees(np.arccos(min(cosines.max(), 1)))


@pytest.mark.parametrize("direction", [1, -1])
def test_a_sine_drawn_either_way_round_is_the_sine_orbit(direction):
    azimuths = direction * np.arange(0, 360, 2)
    path = read_path(line(azimuths, 10 + 30 * np.sin(np.radians(azimuths))), ORIGIN, closed=True)
    np.testing.assert_allclose(path.orbit.camera_to_world(), Orbit.named("sine").camera_to_world(), atol=1e-3)
    assert not any(path.filled)


@pytest.mark.parametrize("seed", range(40))
def test_any_scribble_gives_a_smooth_orbit_that_follows_it(seed):
    random = np.random.RandomState(seed)
    points, centre = scribble(random), random.normal(0, 5, 3)
    path = read_path(points + centre, centre, closed=False)
    cameras = path.cameras()
    elevations = np.array(path.orbit.elevations_deg)

    np.testing.assert_allclose(cameras[-1, :3, 3], points[0] + centre, atol=1e-8)
    assert not path.filled[-1]
    assert (np.linalg.det(cameras) > 0).all()
    assert np.abs(elevations - np.roll(elevations, 1)).max() <= MAX_CLIMB_DEG + 1e-6
    for camera, filled in zip(cameras, path.filled, strict=True):
        assert filled or distance_to_bearing(points, camera[:3, 3] - centre) < 0.7


@pytest.mark.parametrize("seed", range(20))
def test_turning_and_scaling_keep_the_orbit_and_mirroring_reverses_it(seed):
    random = np.random.RandomState(seed)
    points, angle = scribble(random), random.uniform(0, 7)
    turn = np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
    first, moved, mirrored = (
        read_path(shape, ORIGIN, closed=False).orbit.elevations_deg
        for shape in (points, 3 * points @ turn, points * (-1, 1, 1))
    )
    np.testing.assert_allclose(moved, first, atol=1e-6)
    np.testing.assert_allclose(mirrored[-2::-1], first[:-1], atol=1e-6)


def test_the_missing_half_of_a_half_circle_is_bridged_and_marked():
    path = read_path(line(np.linspace(0, 180, 50), np.linspace(0, 40, 50)), ORIGIN, closed=False)
    assert path.filled == (False,) * 10 + (True,) * 10 + (False,)
    assert (np.diff(path.orbit.elevations_deg[10:]) < 0).all()
    assert path.orbit.elevations_deg[10] == pytest.approx(40, abs=1)


def test_a_second_lap_is_ignored():
    azimuths = np.arange(0, 720, 3)
    path = read_path(line(azimuths, np.where(azimuths < 360, 10, 50)), ORIGIN, closed=False)
    np.testing.assert_allclose(path.orbit.elevations_deg, [10] * FRAMES, atol=0.01)


def test_a_spiral_is_eased_back_to_its_start():
    path = read_path(line(np.linspace(0, 359, 200), np.linspace(0, 80, 200)), ORIGIN, closed=False)
    assert path.orbit.elevations_deg[-3:] == pytest.approx((60, 30, 0))
    assert path.filled[-3:] == (True, True, False)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([], "no length"),
        ([(1, 1, 0), (1, 1, 0)], "no length"),
        ([(0, -2, 0), (0, 2, 0)], "through its centre"),
        ([(0, 0, 2), (2, 0, 0)], "starts straight above"),
        ([(0, -2, 1), (0, 2, 1)], "passes straight over"),
        ([(0, -2, 1), (np.nan, 2, 1)], "no valid position"),
    ],
)
def test_an_impossible_line_is_refused_with_the_cause(points, message):
    with pytest.raises(OrbitmeshError, match=message):
        read_path(np.array(points), ORIGIN, closed=False)


def test_the_suggested_centre_is_the_origin_unless_the_line_was_drawn_elsewhere():
    arc = line(np.linspace(0, 200, 40), 0)
    np.testing.assert_array_equal(suggest_centre(arc + np.array([0.3, 0, 1]), ORIGIN), ORIGIN)
    np.testing.assert_allclose(suggest_centre(arc + np.array([9, 4, 1]), ORIGIN), (9, 4, 1), atol=1e-9)
    np.testing.assert_array_equal(suggest_centre(np.linspace((-1, -2, 0), (1, -2, 0), 9), ORIGIN), ORIGIN)
