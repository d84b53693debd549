import os
from pathlib import Path

import bpy
import pytest
from extension import add_crate, settings

pytestmark = pytest.mark.usefixtures("light")


def export(folder, engine="unity", kind=None, **options):
    settings().engine = engine
    settings().export_format = kind or settings().export_format
    assert bpy.ops.orbitmesh.export(directory=str(folder), **options) == {"FINISHED"}
    return sorted(path.name for path in folder.iterdir())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def state():
    kinds = ("objects", "meshes", "materials", "images", "collections")
    blocks = {block.session_uid: block.name for kind in kinds for block in getattr(bpy.data, kind)}
    return blocks | {"selected": bpy.context.selected_objects, "active": bpy.context.active_object}


def test_every_engine_and_format_leaves_the_scene_as_it_was():
    """read_back.py looks at the files."""
    bpy.ops.orbitmesh.add_orbit()
    crate = add_crate()
    crate.location, crate.rotation_euler.z, crate.scale = (5, 6, 7), 1, (-2, 2, 2)
    bpy.data.images["known_albedo"].pixels[:3] = 0, 1, 0  # unsaved paint
    before = state()
    for engine, kind in [("unity", None), ("unreal", None), ("godot", None), ("none", "obj")]:
        export(Path(os.environ["SENT"], engine), engine, kind)
        assert state() == before


def test_exporting_again_replaces_only_our_own_unchanged_files(tmp_path):
    crate = add_crate()
    (tmp_path / "notes.txt").write_text("mine")
    assert {"known_LOD1.glb", "known_LOD2.glb"} < set(export(tmp_path, "none"))
    (tmp_path / "known_LOD1.glb").write_text("made by hand")
    before = contents(tmp_path)
    with pytest.raises(RuntimeError, match=r"known_LOD1\.glb is already in that folder"):
        export(tmp_path, "none")
    assert contents(tmp_path) == before

    bpy.data.batch_remove(crate.children)
    crate.scale.z = 2
    assert export(tmp_path, "none") == ["known.glb", "known_LOD1.glb", "notes.txt"]
    assert contents(tmp_path)["known.glb"] != before["known.glb"]
    (tmp_path / "known.glb").write_text("edited")
    export(tmp_path, "none", force=True)
    assert contents(tmp_path)["known.glb"].startswith(b"glTF")


def test_several_props_get_their_own_files_whatever_they_are_called(tmp_path):
    first, second = add_crate(lods=0), add_crate(lods=1)
    first.name, second.name = "Crate", "crate"
    with pytest.raises(RuntimeError, match="would both write"):
        export(tmp_path / "out")
    first.name = "../a b"
    files = export(tmp_path / "out")
    assert len(files) == 8 and "crate.fbx" in files and [path.name for path in tmp_path.iterdir()] == ["out"]
    second.name = "x" * (60 if bpy.app.version < (5, 0) else 252)
    before = state()
    with pytest.raises(RuntimeError, match="too long"):
        export(tmp_path / "out")
    assert state() == before
