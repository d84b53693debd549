import json

import numpy as np
import pytest

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.orbit import KINDS, Orbit, camera_to_world

ORBIT = Orbit.named("dynamic", 15, seed=3)
EVEN = [360 * view / 21 for view in range(1, 22)]


def written(encoding="utf-8", **changes):
    fields = {"elevations_deg": ORBIT.elevations_deg, "azimuths_deg": ORBIT.azimuths_deg} | changes
    return json.dumps(fields, indent=1).replace("\n", "\r\n").encode(encoding)


def test_cameras_follow_the_conventions():
    front, right, above = camera_to_world([0, 0, 90], [0, 90, 0])
    assert np.allclose([front[:3, 3], right[:3, 3], above[:3, 3]], [[0, -2, 0], [2, 0, 0], [0, 0, 2]])
    assert np.allclose(front[:3, :3], [[1, 0, 0], [0, 0, -1], [0, 1, 0]])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("elevation_deg", [-85, 10, 70])
def test_named_orbits_end_at_the_picture(kind, elevation_deg):
    orbit = Orbit.named(kind, elevation_deg)
    assert (orbit.elevations_deg[-1], orbit.azimuths_deg[-1]) == pytest.approx((elevation_deg, 0))
    assert max(map(abs, orbit.elevations_deg)) <= 85
    assert (np.ptp(orbit.elevations_deg) == 0) == (kind == "static")


def test_a_seed_repeats_a_dynamic_orbit():
    assert Orbit.named("dynamic", 15, seed=3) == ORBIT != Orbit.named("dynamic", 15, seed=4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_encodings(encoding):
    assert Orbit.from_json(written(encoding)) == ORBIT


@pytest.mark.parametrize("text", [b'{"elevations_deg": 20}', b'{"elevations_deg": [20.0]}'])
def test_one_elevation_and_no_azimuths_is_a_static_orbit(text):
    assert Orbit.from_json(text) == Orbit.named("static", 20)


@pytest.mark.parametrize("turn", [lambda a: a + 90, lambda a: a - 360, lambda a: (a + 180) % 360 - 180])
def test_azimuths_are_relative_to_the_last(turn):
    assert Orbit.from_json(written(azimuths_deg=list(map(turn, EVEN)))).azimuths_deg == pytest.approx([*EVEN[:-1], 0])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"elevations_deg": [10,\n20 30]}', "line 2"),
        (b'{\n// level\n"elevations_deg": 10}', "line 2, column 1 has '// level'.*no comments"),
        (b'{"elevations_deg": [10,]}', "no comma before a closing bracket"),
        (b"[10, 20]", "object in braces"),
        (b"{}", "no elevations"),
        (b'{"elevations_deg": 1, "elevations_deg": 2}', "twice"),
        (written(azimuth=EVEN), 'unknown key, "azimuth"'),
        (written(elevations_deg=[10] * 20 + ["10"]), 'Value 21 of "elevations_deg".*without quotes'),
        (written(elevations_deg="1" * 21), "without quotes"),
        (written(elevations_deg=True), "is true"),
        (written(azimuths_deg=None), "is null"),
        (written(elevations_deg=[10] * 20), "there are 20"),
        (written(elevations_deg=[10, float("nan")] + [10] * 19), "Value 2 .* is nan"),
        (written(elevations_deg=10**400), "numbers"),
        (written(elevations_deg=100), "from -90 to 90"),
        (written(azimuths_deg=EVEN[::-1]), "must rise"),
        (written(azimuths_deg=np.radians(EVEN).tolist()), "radians"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_orbit_file_is_refused_by_its_cause(data, message):
    with pytest.raises(OrbitmeshError, match=message):
        Orbit.from_json(data)
