import contextlib
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.prop import JPEG_SIGNATURE, PNG_SIGNATURE, Hull, OwnMesh, Prop, fan_triangles, polygon_corners

FACES = np.array([[0, 1, 2], [2, 1, 0]])
TEXTURES = {"albedo": JPEG_SIGNATURE + b"a", "normal": PNG_SIGNATURE + b"n"}
PROP = Prop(np.eye(3), FACES, np.arange(12).reshape(2, 3, 2) / 16, TEXTURES)
QUAD = replace(
    PROP,
    vertices=np.eye(4, 3),
    faces=np.array([[0, 1, 2], [0, 2, 3]]),
    textures=TEXTURES | {"orm": PNG_SIGNATURE + b"o"},
    normals=np.stack([np.eye(3)] * 2),
    polygon_sizes=np.array([4]),
    hulls=(Hull(np.eye(3), FACES), Hull(2 * np.eye(3), FACES)),
    placement=np.diag([2, 2, 2, 1]),
)
VERSION_1 = (Path(__file__).parent / "data" / "version_1.prop").read_bytes()  # PROP, as release 0.1.0 wrote it


@pytest.mark.parametrize(("prop", "data"), [(PROP, PROP.to_bytes()), (QUAD, QUAD.to_bytes()), (PROP, VERSION_1)])
def test_stored_props_come_back(prop, data):
    back = Prop.from_bytes(data)
    assert (back.vertices.dtype, back.faces.dtype, back.uvs.dtype) == (np.float32, np.int32, np.float32)
    np.testing.assert_equal(asdict(back), asdict(prop))
    assert (back.albedo, back.normal_map) == (TEXTURES["albedo"], TEXTURES["normal"])


@pytest.mark.parametrize("mesh", [OwnMesh(np.eye(3), FACES), OwnMesh(QUAD.vertices, QUAD.faces, QUAD.uvs)])
def test_an_own_mesh_comes_back(mesh):
    np.testing.assert_equal(asdict(OwnMesh.from_bytes(mesh.to_bytes())), asdict(mesh))


def test_polygons_are_fans_of_triangles():
    sizes = np.array([3, 5, 4])
    fans = fan_triangles(sizes)
    assert fans.tolist() == [[0, 1, 2], [3, 4, 5], [3, 5, 6], [3, 6, 7], [8, 9, 10], [8, 10, 11]]
    assert fans.ravel()[polygon_corners(sizes)].tolist() == list(range(12))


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
        ({"textures": {"albedo": b"GIF89a"}}, "colour texture"),
        ({"textures": TEXTURES | {"normal": JPEG_SIGNATURE}}, "normal map"),
        ({"textures": TEXTURES | {"../a": PNG_SIGNATURE}}, "not a word"),
        ({"polygon_sizes": np.array([4])}, "polygons"),
        ({"polygon_sizes": np.array([3])}, "polygons"),
        ({"hulls": (Hull(np.eye(3), FACES + 1),)}, "does not exist"),
    ],
)
def test_a_bad_prop_is_refused(change, cause):
    with pytest.raises(OrbitmeshError, match=cause):
        Prop.from_bytes(replace(PROP, **change).to_bytes())


def test_another_version_is_named():
    data = PROP.to_bytes()
    with pytest.raises(OrbitmeshError, match="format 9"):
        Prop.from_bytes(data[:6] + b"\x09" + data[7:])


@pytest.mark.parametrize("data", [QUAD.to_bytes(), VERSION_1], ids=["now", "version 1"])
def test_damaged_bytes_are_refused_or_still_safe(data):
    for at in range(len(data)):
        with pytest.raises(OrbitmeshError):
            Prop.from_bytes(data[:at])
        with contextlib.suppress(OrbitmeshError):
            prop = Prop.from_bytes(data[:at] + b"\xff" + data[at + 1 :])
            assert prop.faces.min() >= 0 and np.isfinite(prop.vertices[prop.faces]).all()
