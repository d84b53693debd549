import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

from orbitmesh.asset.formats import encode_files, file_names
from orbitmesh_protocol.options import ENGINES, MeshOptions
from orbitmesh_protocol.prop import Prop


def pixels(data):
    return np.asarray(Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("engine", [None, *ENGINES])
@pytest.mark.parametrize("name", ["a.glb", "my prop.v2.OBJ"])
def test_the_files_are_known_before_the_work(props_with_hulls, engine, name):
    path = Path("out", name)
    names = file_names(path, MeshOptions(lods=1, collision=2, engine=engine))
    assert names == list(encode_files(props_with_hulls, path, engine)) and names[0] == path


@pytest.mark.parametrize(
    ("engine", "meshes", "beside"),
    [
        (None, "a", "a_LOD1.glb a_collision.glb"),
        ("unity", "a_LOD0 a_LOD1 a_collision_00 a_collision_01", "a_albedo.png a_normal.png a_mask.png"),
        ("unreal", "a UCX_a_00 UCX_a_01", "a_LOD1.glb a_albedo.png a_normal_dx.png a_orm.png"),
        ("godot", "a a_00-convcolonly a_01-convcolonly", "a_LOD1.glb a_albedo.png a_normal.png a_orm.png"),
    ],
)
def test_each_engine_gets_its_names(props_with_hulls, engine, meshes, beside):
    files = encode_files(props_with_hulls, Path("a.glb"), engine)
    assert [path.name for path in files][1:] == beside.split()
    assert set(trimesh.load_scene(io.BytesIO(files[Path("a.glb")]), "glb").graph.nodes_geometry) == set(meshes.split())


def test_textures_are_packed_for_the_engine(bumpy_props):
    normal, orm = (pixels(bumpy_props[0].textures[role]) for role in ("normal", "orm"))
    mask = pixels(encode_files(bumpy_props, Path("a.glb"), "unity")[Path("a_mask.png")])
    np.testing.assert_array_equal(mask[..., [0, 1, 3]], np.dstack([orm[..., 2], orm[..., 0], 255 - orm[..., 1]]))
    files = encode_files(bumpy_props, Path("a.obj"), "unreal")
    np.testing.assert_array_equal(pixels(files[Path("a_normal_dx.png")]), normal * [1, -1, 1] + [0, 255, 0])
    assert b"norm a_normal_dx.png" in files[Path("a.mtl")]


def test_levels_share_one_material_unless_they_were_stored_with_their_own(bumpy_props):
    assert b"mtllib a.mtl" in encode_files(bumpy_props, Path("a.obj"))[Path("a_LOD1.obj")]
    own = replace(bumpy_props[1], textures={"albedo": bumpy_props[0].normal_map})
    files = encode_files([bumpy_props[0], own], Path("a.obj"), "unity")
    assert b"mtllib a_LOD1.mtl" in files[Path("a_LOD1.obj")] and files[Path("a_LOD1_albedo.png")] == own.albedo


def test_quads_survive_into_obj(bumpy_props):
    faces, textures = np.array([[0, 1, 2], [0, 2, 3], [3, 2, 1]]), bumpy_props[0].textures
    prop = Prop(np.eye(4, 3), faces, np.eye(4, 2)[faces], textures, polygon_sizes=np.array([4, 3]))
    lines = [line.split() for line in encode_files([prop], Path("a.obj"))[Path("a.obj")].decode().splitlines()]
    assert ["".join(corner[0] for corner in line[1:]) for line in lines if line[0] == "f"] == ["1234", "432"]
