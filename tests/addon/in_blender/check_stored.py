"""The add-on's data in each of its formats, as Blender 4.2 stored it. Every later release must open it whole."""

import json
import shutil
from pathlib import Path

import bpy
import numpy as np
import pytest
from extension import land, meshes, part, preferences, settings

from orbitmesh_protocol.messages import Job, JobSpec
from orbitmesh_protocol.options import MeshOptions
from orbitmesh_protocol.prop import Prop

STORED = Path(__file__).parents[2] / "stored" / "addon_v1"
CHOSEN = {"quality": "best", "seed": 77, "triangles": 4321, "lods": 1, "height": 2.5, "origin": "center"}


@pytest.fixture
def chest():
    bpy.ops.wm.open_mainfile(filepath=str(STORED / "chest.blend"))
    return bpy.data.objects["chest"]


def test_the_settings_and_the_picture_open(chest):
    options = settings().mesh_options()
    assert options == MeshOptions(texture_size=512, **CHOSEN)
    picture = part("reference_image").picture_bytes(settings().image)
    assert part("thumbnails").file_pixels(picture)[0, 0].tolist() == [1, 0, 0, 1]


def test_the_path_gives_the_cameras_that_it_gave_then(chest):
    path = part("camera_path").for_job(bpy.context)
    assert path.centre == pytest.approx((1, 2, 3.25))
    np.testing.assert_allclose(path.orbit.elevations_deg, chest["orbitmesh"]["elevations_deg"], atol=0.01)


def test_the_prop_keeps_its_record_levels_and_textures_and_can_be_exported(chest, tmp_path):
    record = chest["orbitmesh"].to_dict()
    assert record.items() >= (CHOSEN | {"job": "ab" * 16, "picture": "chest.png", "steps": 50}).items()
    levels = part("props").levels(chest)
    colours = [part("materials").texture_nodes(level.active_material)["albedo"].image.pixels[:3] for level in levels]
    assert colours == [(0, 1, 0), (0, 0, 1)]
    bpy.ops.wm.obj_export(filepath=str(tmp_path / "own.obj"), path_mode="COPY")
    assert (tmp_path / "chest_albedo.png").is_file() and (tmp_path / "chest_normal.png").is_file()
    chest.select_set(True)
    settings().engine = "unity"
    bpy.ops.orbitmesh.export(directory=str(tmp_path / "unity"))
    textures = {f"{stem}_{role}.png" for stem in ("chest", "chest_1") for role in ("albedo", "normal")}
    assert {path.name for path in (tmp_path / "unity").iterdir()} == {"chest.fbx", *textures}


def test_a_prop_that_has_no_master_is_left_alone_and_says_what_to_do(light):
    bpy.ops.wm.open_mainfile(filepath=str(STORED / "chest.blend"))
    bpy.data.objects["chest"].select_set(True)
    for button in (bpy.ops.orbitmesh.update, bpy.ops.orbitmesh.bake_onto, bpy.ops.orbitmesh.dense_surface):
        with pytest.raises(RuntimeError, match="Build Again"):
            button()


def test_a_job_that_waits_on_a_backend_gets_the_height_and_origin_in_its_note():
    options = MeshOptions(origin="orbit")
    spec = JobSpec(views_of="cd" * 16, mesh_options=options, name="chest", note=(STORED / "note.json").read_text())
    textures = {"albedo": part("images").encode_png(np.zeros((1, 1, 3), np.uint8))}
    prop = Prop(np.eye(3, dtype="f"), np.int32([[0, 1, 2]]), np.zeros((1, 3, 2), "f"), textures)
    land(Job("ab" * 16, spec), prop)
    (chest,) = meshes()
    assert [vertex.co.z for vertex in chest.data.vertices] == [-1.25, -1.25, 1.25]
    assert tuple(chest.location) == pytest.approx((1, 2, 3.25))
    assert [chest["orbitmesh"][name] for name in ("height", "origin", "sampler")] == [2.5, "center", "euler"]


def test_format_2_keeps_its_pictures_and_knows_which_prop_was_edited():
    bpy.ops.wm.open_mainfile(filepath=str(STORED.with_name("addon_v2") / "rings.blend"))
    edits = {obj.name: part("baking").edits(obj) for obj in meshes()}
    assert edits == {"as built": "", "applied": "", "edited": "its mesh has been edited"}
    assert part("stamps").placement(bpy.data.objects["applied"]) == pytest.approx(np.diag([2, 2, 2, 1]), abs=1e-5)
    assert [(each.side, each.view, each.image.name) for each in settings().more_pictures] == [("camera", 4, "side")]
    assert bpy.data.objects["edited"]["orbitmesh"]["job"] == "ab" * 16 and settings().views_path == "//turn.mp4"


def test_the_saved_address_opens():
    stored = part("preferences")
    shutil.copyfile(STORED / "backend.json", stored.user_folder() / "backend.json")
    stored.address_line.cache_clear()
    try:
        assert stored.address_line() == json.loads((STORED / "backend.json").read_bytes())["address"]
        assert preferences().address == "orbitmesh://•••@127.0.0.1:7499"
    finally:
        preferences().address = ""
