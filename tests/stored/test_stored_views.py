"""Views as release 0.1.0 stored them. These files never change: every later release must open them whole."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from orbitmesh.inputs.packed_views import unpack_views
from orbitmesh.inputs.views import read_views, write_views
from orbitmesh_protocol.orbit import Orbit

FOLDER = Path(__file__).with_name("view_folder_v1")
PACKED = Path(__file__).with_name("packed_views_v1.bin")


def assert_whole(views):
    np.testing.assert_array_equal(views.rgba, [Image.open(FOLDER / f"0{view}.png") for view in range(5)])
    np.testing.assert_allclose(views.camera_to_world, Orbit.named("sine", 10).camera_to_world()[4::4], atol=1e-12)
    assert views.fov_deg == pytest.approx(33.8)
    assert [view for view in range(5) if views.is_reference(view)] == [4] and not views.skipped


def test_a_version_1_folder_opens():
    assert_whole(read_views(FOLDER))


def test_version_1_packed_views_open():
    assert_whole(unpack_views(PACKED.read_bytes()))


def test_a_version_1_folder_can_be_written_over_with_its_own_views(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "views")
    write_views(read_views(folder), folder)
    assert_whole(read_views(folder))
