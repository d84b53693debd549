import contextlib
from dataclasses import replace

import numpy as np
import pytest

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.prop import JPEG_SIGNATURE, PNG_SIGNATURE, Prop

FACES = np.array([[0, 1, 2], [2, 1, 0]])
PROP = Prop(np.eye(3), FACES, np.arange(12).reshape(2, 3, 2) / 16, JPEG_SIGNATURE + b"a", PNG_SIGNATURE + b"n")


@pytest.mark.parametrize("prop", [PROP, replace(PROP, normal_map=None)])
def test_round_trip(prop):
    back = Prop.from_bytes(prop.to_bytes())
    for name, dtype in ("vertices", np.float32), ("faces", np.int32), ("uvs", np.float32):
        assert getattr(back, name).dtype == dtype
        np.testing.assert_array_equal(getattr(back, name), getattr(prop, name))
    assert (back.albedo, back.normal_map) == (prop.albedo, prop.normal_map)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"faces": FACES + 1}, "does not exist"),
        ({"faces": FACES - 1}, "does not exist"),
        ({"faces": FACES // 2}, "twice"),
        ({"faces": FACES[:0]}, "0 triangles"),
        ({"vertices": np.full((3, 3), np.nan)}, "finite"),
        ({"uvs": np.full((2, 3, 2), np.inf)}, "finite"),
        ({"uvs": PROP.uvs[:1]}, "length"),
        ({"albedo": b"GIF89a"}, "colour texture"),
        ({"normal_map": JPEG_SIGNATURE}, "normal map"),
    ],
)
def test_a_bad_prop_is_refused(change, cause):
    with pytest.raises(OrbitmeshError, match=cause):
        Prop.from_bytes(replace(PROP, **change).to_bytes())


def test_another_version_is_named():
    data = PROP.to_bytes()
    with pytest.raises(OrbitmeshError, match="format 9"):
        Prop.from_bytes(data[:6] + b"\x09" + data[7:])


def test_damaged_bytes_are_refused_or_still_safe():
    data = PROP.to_bytes()
    for at in range(len(data)):
        with pytest.raises(OrbitmeshError):
            Prop.from_bytes(data[:at])
        with contextlib.suppress(OrbitmeshError):
            prop = Prop.from_bytes(data[:at] + b"\xff" + data[at + 1 :])
            assert prop.faces.min() >= 0 and np.isfinite(prop.vertices[prop.faces]).all()
