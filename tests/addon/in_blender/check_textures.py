"""Textures are files for Blender's own exporters, and packed in every saved .blend file."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import bpy
import pytest
from extension import MODULE, add_crate, part, settings

pytestmark = pytest.mark.usefixtures("light")


def albedo():
    return bpy.data.images["known_albedo"]


def lose_the_files():
    for image in bpy.data.images:
        if image.name.startswith("known_"):
            shutil.rmtree(part("images").file_path(image).parent)


@pytest.mark.parametrize("mode", ["AUTO", "COPY", "embedded"])
def test_blenders_own_exporters(mode, tmp_path):
    """read_back.py looks at what they wrote."""
    settings().texture_size = "512"  # files that no other check deletes
    add_crate(lods=0)
    if mode == "COPY":
        bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
        bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    folder = Path(os.environ["SENT"], f"own {mode}")
    folder.mkdir()
    options = {"path_mode": "COPY", "embed_textures": True} if mode == "embedded" else {"path_mode": mode}
    bpy.ops.export_scene.fbx(filepath=str(folder / "scene.fbx"), **options)
    if mode != "embedded":
        bpy.ops.wm.obj_export(filepath=str(folder / "scene.obj"), **options)


@pytest.mark.parametrize("fate", ["unchanged", "painted", "painted and saved", "file deleted", "add-on disabled"])
def test_a_saved_file_opens_with_its_textures_on_another_machine(fate, tmp_path):
    add_crate()
    red = 10 / 255
    assert albedo().pixels[0] == pytest.approx(red)
    if fate.startswith("painted"):
        albedo().pixels[0] = red = 1
    if fate == "painted and saved":
        albedo().save()
    if fate == "file deleted":
        part("images").file_path(albedo()).unlink()
    if fate == "add-on disabled":
        bpy.ops.preferences.addon_disable(module=MODULE)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    if fate == "add-on disabled":
        bpy.ops.preferences.addon_enable(module=MODULE)
    assert albedo().pixels[0] == pytest.approx(red)
    lose_the_files()
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    assert albedo().pixels[0] == pytest.approx(red) and part("images").file_path(albedo()).is_file()
    assert bpy.data.images["known_roughness"].pixels[0] == pytest.approx(140 / 255)


def test_paint_in_one_file_does_not_reach_an_earlier_copy(tmp_path):
    add_crate()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "earlier.blend"))
    albedo().pixels[0] = 1
    albedo().save()
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "earlier.blend"))
    assert albedo().pixels[0] == pytest.approx(10 / 255)


def test_two_blenders_on_copies_of_one_file_have_textures_of_their_own(tmp_path):
    add_crate()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    first, files = part("images").file_path(albedo()), part("texture_files")
    files.release()
    with closing(sqlite3.connect(first.parents[1] / "0.lock", isolation_level=None)) as first_blender:
        first_blender.execute("BEGIN EXCLUSIVE")
        bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
        before = first.read_bytes()
        albedo().pixels[0] = 1
        albedo().save()
        assert first.read_bytes() == before != part("images").file_path(albedo()).read_bytes()
    files.release()
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    assert part("images").file_path(albedo()) == first


def test_only_textures_that_are_long_unused_and_unpainted_are_pruned():
    add_crate()
    roles = ("albedo", "normal", "roughness", "metalness")
    painted, old, in_use, recent = (part("images").file_path(bpy.data.images[f"known_{role}"]) for role in roles)
    albedo().pixels[0] = 1
    albedo().save()
    bpy.data.batch_remove([image for image in bpy.data.images if image.name != "known_roughness"])
    for file in (painted, old, in_use):
        os.utime(file.parent, (0, 0))
    list(part("texture_files").prune())
    assert [file.exists() for file in (painted, old, in_use, recent)] == [True, False, True, True]


@pytest.mark.skipif(bpy.app.version < (4, 3), reason="Blender does not say when it has appended something")
def test_an_appended_props_textures_become_files(tmp_path):
    add_crate(lods=0)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "library.blend"))
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.wm.append(directory=str(tmp_path / "library.blend" / "Object"), filename="known")
    assert not albedo().packed_file and not part("baking").edits(bpy.data.objects["known"])


def test_a_texture_that_the_artist_moves_elsewhere_is_left_alone(tmp_path):
    add_crate()
    albedo().filepath = shutil.copy(albedo().filepath, str(tmp_path / "mine.png"))
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"), relative_remap=False)
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    assert part("images").file_path(albedo()) == tmp_path / "mine.png" and not albedo().packed_file


def test_saved_paint_outlasts_an_undo_of_something_else(tmp_path):
    add_crate()
    albedo().pixels[0] = 1
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    assert albedo().pixels[0] == 1
    bpy.ops.object.empty_add()
    bpy.ops.ed.undo_push(message="Add Empty")
    bpy.ops.ed.undo()
    bpy.ops.wm.save_mainfile()
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    assert albedo().pixels[0] == 1
