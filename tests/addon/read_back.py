"""Reads what Blender exported with libraries that are neither ours nor Blender's: ufbx for FBX and OBJ, and trimesh.

A script, because ufbx's Python binding hands out nodes, meshes and textures without counting the reference.
So each one that it hands out is kept, and the script ends before Python would release them.
"""

import io
import os
import sys
from pathlib import Path

import numpy as np
import trimesh
import ufbx
from PIL import Image

from addon_pipelines import CRATE_TEXTURES

# The crate was scaled by 2, and its base is its origin. Y is up.
BOUNDS = [(-1, 0, -2), (1, 6, 2)]
SLOTS = {".fbx": ("DiffuseColor", "NormalMap", "ShininessExponent"), ".obj": ("Kd", "Bump", "Ns")}
LEVELS = ["known", "known_LOD1", "known_LOD2"]

_kept = []


def kept(elements):
    _kept.append(list(elements))
    return _kept[-1]


def load(path):
    """The file's scene, and its nodes that have a mesh."""
    (scene,) = kept([ufbx.load_file(str(path), load_external_files=True)])
    return scene, [node for node in kept(scene.nodes) if kept([node.mesh])[0]]


def halves(file):
    pixels = np.asarray(Image.open(file))
    return [tuple(np.atleast_1d(pixel).tolist()) for pixel in (pixels[0, -1], pixels[-1, -1])]


def slot(scene, name, path):
    """The upper and the lower half of the texture in a slot of the file's one material."""
    (material,) = kept(scene.materials)
    (texture,) = kept(entry.texture for entry in material.textures if entry.material_prop == name)
    if texture.content:
        return halves(io.BytesIO(texture.content))
    return halves(path.parent / Path(texture.relative_filename))


def blenders_own_exports(folder):
    files = sorted(folder.glob("own */scene.[fo][b][xj]"))
    assert len(files) == 5
    for path in files:
        (scene, _), (colour, normal, roughness) = load(path), SLOTS[path.suffix]
        assert slot(scene, colour, path) == CRATE_TEXTURES["albedo"], path
        assert slot(scene, normal, path) == CRATE_TEXTURES["normal"], path
        assert slot(scene, roughness, path) == [(60,), (140,)], path


def names(nodes):
    return [node.name for node in nodes]


def assert_is_the_crate(node):
    """In metres with Y up, with no transform left on it, its quads kept and its flat faces facing out."""
    (mesh,) = kept([node.mesh])
    points = np.array([(point.x, point.y, point.z) for point in mesh.vertices])
    np.testing.assert_allclose([points.min(0), points.max(0)], BOUNDS, atol=1e-5)
    matrix = node.geometry_to_world
    columns = [(column.x, column.y, column.z) for column in (matrix.c0, matrix.c1, matrix.c2, matrix.c3)]
    np.testing.assert_allclose(columns, np.eye(4, 3), atol=1e-5)
    assert [face.num_indices for face in mesh.faces] == [4] * 6
    quads = points[list(mesh.vertex_indices)].reshape(6, 4, 3)
    outwards = np.sign((quads.mean(1) - points.mean(0)).round(3))
    assert (np.sign(np.cross(quads[:, 1] - quads[:, 0], quads[:, 2] - quads[:, 0]).round(3)) == outwards).all()
    normals = np.array([(n.x, n.y, n.z) for n in mesh.vertex_normal.values])[list(mesh.vertex_normal.indices)]
    np.testing.assert_allclose(normals, outwards.repeat(4, 0), atol=1e-3)


def engine_exports(folder):
    def files(engine):
        return {path.name for path in (folder / engine).iterdir()}

    assert files("unity") == {"known.fbx", "known_albedo.png", "known_normal.png", "known_mask.png"}
    assert halves(folder / "unity" / "known_mask.png") == [(0, 250, 0, 195), (255, 180, 0, 115)]
    assert Image.open(folder / "unity" / "known_albedo.png").getpixel((0, 7))[:3] == (0, 255, 0)
    unity, unity_nodes = load(folder / "unity" / "known.fbx")
    assert sorted(names(unity_nodes)) == ["known_LOD0", *LEVELS[1:], "known_collision_00", "known_collision_01"]
    assert len(unity.nodes) == 6  # and the root: no camera path

    assert files("unreal") == {"known.fbx", "known_albedo.png", "known_normal_dx.png", "known_orm.png"}
    assert halves(folder / "unreal" / "known_orm.png") == CRATE_TEXTURES["orm"]
    unreal, unreal_nodes = load(folder / "unreal" / "known.fbx")
    assert sorted(names(unreal_nodes)) == ["UCX_known_00", "UCX_known_01", *LEVELS]
    (group,) = (node for node in kept(unreal.nodes) if node.attrib_type == ufbx.ElementType.LOD_GROUP)
    assert names(kept(group.children)) == LEVELS

    for engine, scene, greens in (("unity", unity, [100, 160]), ("unreal", unreal, [155, 95])):
        path = folder / engine / "known.fbx"
        assert scene.settings.unit_meters == 1 and scene.settings.axes.up == ufbx.CoordinateAxis.POSITIVE_Y
        assert [half[:3] for half in slot(scene, "DiffuseColor", path)] == CRATE_TEXTURES["albedo"]
        assert [half[1] for half in slot(scene, "NormalMap", path)] == greens
    levels = [node for node in unity_nodes + unreal_nodes if len(node.materials)]
    assert len(levels) == 6
    for node in levels:
        assert_is_the_crate(node)

    textures = {"known_albedo.png", "known_normal.png", "known_orm.png"}
    assert files("godot") == {f"{name}.glb" for name in LEVELS} | textures
    godot = trimesh.load(folder / "godot" / "known.glb")
    assert sorted(godot.graph.nodes_geometry) == ["known", "known_00-convcolonly", "known_01-convcolonly"]
    np.testing.assert_allclose(godot.bounds, BOUNDS, atol=1e-5)
    material = godot.geometry["known"].visual.material
    for packed in (material.metallicRoughnessTexture, material.occlusionTexture):
        assert packed.getpixel((0, 0))[:3] == CRATE_TEXTURES["orm"][0]
    assert material.baseColorTexture.getpixel((0, 7))[:3] == (0, 255, 0)

    stems = [*LEVELS, "known_collision"]
    assert files("none") == {f"{stem}.{kind}" for stem in stems for kind in ("obj", "mtl")} | textures
    path = folder / "none" / "known_LOD1.obj"
    plain, (node,) = load(path)
    assert slot(plain, "norm", path) == CRATE_TEXTURES["normal"]
    assert_is_the_crate(node)


if __name__ == "__main__":
    blenders_own_exports(Path(sys.argv[1]))
    engine_exports(Path(sys.argv[1]))
    os._exit(0)
