from dataclasses import replace

import numpy as np
import pytest
import trimesh

from dense_shapes import colour_error, dense_box, surface, turned
from orbitmesh.asset.build import build_props
from orbitmesh.asset.formats import encode_files
from orbitmesh.asset.own_mesh import read_mesh
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions
from orbitmesh_protocol.prop import OwnMesh

CRATE = surface(*turned(dense_box(), 20))
OPTIONS = MeshOptions(triangles=500, texture_size=256)
# The crate as an artist would model it over the straightened prop: five quads, +Y up, with no base and no UVs.
RETOPOLOGY = "".join(
    f"v {x} {y} {z}\n" for y in (0, 0.8) for x, z in ((-0.5, 0.3), (0.5, 0.3), (0.5, -0.3), (-0.5, -0.3))
)
RETOPOLOGY += "f 1 2 6 5\nf 2 3 7 6\nf 3 4 8 7\nf 4 1 5 8\nf -4 -3 -2 -1\n"


@pytest.fixture
def retopology(tmp_path):
    (tmp_path / "mine.obj").write_text(RETOPOLOGY)
    return read_mesh(tmp_path / "mine.obj")


@pytest.fixture(scope="module")
def exported():
    return build_props(CRATE, replace(OPTIONS, lods=1, collision=1, height=2.0))


def test_an_open_mesh_of_quads_keeps_its_shape_and_gets_uvs_and_colours(retopology):
    (prop,) = build_props(CRATE, OPTIONS, onto=retopology)
    np.testing.assert_array_equal(prop.vertices[prop.faces], retopology.vertices[retopology.faces])
    assert prop.polygon_sizes.tolist() == [4] * 5 and np.abs(prop.normals).max(-1).min() > 0.999
    assert colour_error(prop).max() < 0.01 and colour_error(prop, (0.8, 0.1, 0.1)).max() < 0.01


@pytest.mark.parametrize("name", ["crate.glb", "crate.obj"])
def test_an_exported_prop_keeps_its_own_uvs_even_if_its_height_is_forgotten(exported, tmp_path, name):
    path = tmp_path / name
    mirrored = [replace(prop, uvs=prop.uvs[..., ::-1]) for prop in exported]
    path.write_bytes(encode_files(mirrored, path, "unity")[path])  # with its LOD and its hull in the same file
    prop, lod = build_props(CRATE, replace(OPTIONS, lods=1), onto=read_mesh(path))
    np.testing.assert_allclose(prop.vertices[prop.faces], exported[0].vertices[exported[0].faces], atol=1e-6)
    np.testing.assert_allclose(prop.uvs, mirrored[0].uvs, atol=1e-6)
    np.testing.assert_allclose(prop.normals, exported[0].normals, atol=1e-4)
    assert colour_error(prop).mean() < 0.005 and colour_error(lod).mean() < 0.005 and len(lod.faces) == 250


def test_uvs_in_another_tile_wrap_round(exported):
    mesh = OwnMesh(exported[0].vertices, exported[0].faces, exported[0].uvs + np.float32([-3, 1.5]))
    assert colour_error(build_props(CRATE, OPTIONS, onto=mesh)[0]).mean() < 0.005


def test_node_transforms_are_applied(tmp_path):
    box, scene = trimesh.creation.box((1, 2, 3)), trimesh.Scene()
    scene.add_geometry(box, transform=trimesh.transformations.scale_and_translate((-1, 1, 2), (0, 5, 0)))
    scene.export(tmp_path / "box.glb")
    mesh = read_mesh(tmp_path / "box.glb")
    solid = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    assert solid.bounds.tolist() == [[-0.5, -3, 4], [0.5, 3, 6]] and solid.volume == pytest.approx(12)


def test_a_concave_polygon_is_not_folded(tmp_path):
    (tmp_path / "ell.obj").write_text("v 2 0 0\nv 2 1 0\nv 1 1 0\nv 1 2 0\nv 0 2 0\nv 0 0 0\nf 1 2 3 4 5 6\n")
    mesh = read_mesh(tmp_path / "ell.obj")
    assert mesh.polygon_sizes.tolist() == [6] and trimesh.Trimesh(mesh.vertices, mesh.faces).area == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda mesh: {"vertices": mesh.vertices + np.float32([0.3, 0, 0])}, "does not lie on"),
        (lambda mesh: {"vertices": mesh.vertices * np.float32([1, 1.6, 1])}, "measures 1 x 0.96 x 0.8 m"),
        (lambda mesh: {"vertices": 0 * mesh.vertices}, "no area"),
        (lambda mesh: {"faces": mesh.faces[:, ::-1], "polygon_sizes": None}, "inside out"),
        (lambda mesh: {"faces": mesh.faces.repeat(300, 0), "polygon_sizes": None}, "3,000 loose parts"),
        (lambda mesh: {"uvs": np.zeros((10, 3, 2), np.float32)}, "UVs cover no area"),
        (lambda mesh: {"uvs": 50 * mesh.vertices[mesh.faces][..., :2]}, "repeat the texture"),
    ],
)
def test_a_mesh_that_cannot_be_baked_onto_is_told_why(retopology, change, cause):
    with pytest.raises(OrbitmeshError, match=cause):
        build_props(CRATE, OPTIONS, onto=replace(retopology, **change(retopology)))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.fbx", "", r"\.glb or \.obj"),
        ("a.obj", None, "No such file"),
        ("a.obj", "v 0 0 0\n", "no faces"),
        ("a.obj", "v 0 0 0\nf 1 2 3\n", "damaged"),
        ("a.obj", RETOPOLOGY.replace("0.8", "nan"), "finite"),
        ("a.glb", RETOPOLOGY, "damaged"),
        ("a.glb", "", "damaged"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused(tmp_path, name, text, cause):
    if text is not None:
        (tmp_path / name).write_text(text)
    with pytest.raises(OrbitmeshError, match=cause):
        read_mesh(tmp_path / name)
