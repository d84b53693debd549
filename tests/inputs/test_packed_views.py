import zlib

import numpy as np
import pytest

import known_prop
from orbitmesh.inputs.packed_views import pack_views, unpack_views
from orbitmesh.render.viewset import ViewSet
from orbitmesh_protocol.errors import OrbitmeshError

SINE = known_prop.views(size=96)


def test_packing_loses_nothing():
    views = unpack_views(pack_views(ViewSet(SINE.rgba, SINE.camera_to_world, 41.5)))
    assert np.array_equal(views.rgba, SINE.rgba) and np.array_equal(views.camera_to_world, SINE.camera_to_world)
    assert views.fov_deg == 41.5


def test_damaged_or_oversized_packs_are_refused():
    data = pack_views(SINE)
    bad_cameras = pack_views(ViewSet(SINE.rgba, SINE.camera_to_world * np.nan))
    overlong = data[: 18 + 21 * 4] + zlib.compress(bytes(10**7))
    oversized = data[:8] + b"\xff\xff" + data[10:]
    for damaged in (
        b"",
        data[:30],
        data[:-1],
        data + b"x",
        data[:4] + b"\3" + data[5:],
        bad_cameras,
        overlong,
        oversized,
    ):
        with pytest.raises(OrbitmeshError):
            unpack_views(damaged)
