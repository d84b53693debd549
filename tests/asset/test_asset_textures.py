import io
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from blender_envs import UnavailableError, blender_python
from dense_shapes import ball, bumpy_normals, colour_error, grid, march, rainbow, surface, table, texture_at
from orbitmesh.asset.build import build_preview, build_props
from orbitmesh.asset.export import write_props
from orbitmesh.asset.formats import encode_files
from orbitmesh.asset.tangents import tangent_space
from orbitmesh_protocol.options import MeshOptions

CENTRE, EDGE, CORNER = (1 / 3, 1 / 3, 1 / 3), (0.5, 0.5, 0), (1, 0, 0)


@pytest.mark.parametrize("weights", [CENTRE, EDGE, CORNER])
def test_colours_are_right_up_to_the_seams(bumpy_surface, weights):
    (prop,) = build_props(bumpy_surface, MeshOptions(triangles=8000, texture_size=512, origin="orbit"))
    errors = colour_error(prop, weights)
    assert errors.mean() < 0.005 and errors.max() < 0.04


def test_occlusion_roughness_and_metalness_are_packed_as_gltf_does(bumpy_props):
    points, orm = texture_at(bumpy_props[0], CENTRE, "orm")
    assert np.abs(orm[:, [1, 2, 0]] - rainbow(torch.from_numpy(points)).numpy()).mean() < 0.01


@pytest.mark.parametrize("size", [64, 100])
def test_gutters_hold_the_surface_colour(bumpy_surface, size):
    grey = surface(bumpy_surface.vertices, bumpy_surface.faces, lambda points: torch.full_like(points, 0.216))
    (prop,) = build_props(grey, MeshOptions(triangles=500, texture_size=size))
    np.testing.assert_array_equal(Image.open(io.BytesIO(prop.albedo)), np.full((size, size, 3), 128))


def test_each_side_of_a_thin_wall_keeps_its_own_colour():
    def sides(points):
        return (points.norm(dim=1, keepdim=True) > 0.5).float().expand(-1, 3)

    p = grid(72)
    dense = surface(*march(np.maximum(np.abs(ball(p, 0.5)) - 0.015, p[..., 2])), sides)
    (prop,) = build_props(dense, MeshOptions(triangles=500, texture_size=256, origin="orbit"))
    points, colours = texture_at(prop, CENTRE)
    outer = (trimesh.Trimesh(prop.vertices, prop.faces).face_normals * points).sum(1) > 0
    assert np.abs(colours[:, 0] - outer)[points[:, 2] < -0.05].max() < 0.05


def test_a_preview_has_the_colours(bumpy_surface):
    preview = build_preview(bumpy_surface, MeshOptions(origin="orbit"))
    assert colour_error(preview, CENTRE).max() < 0.02


@pytest.fixture
def blender():
    try:
        return blender_python("4.2")
    except UnavailableError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("topology", ["triangles", "quads"])
def test_blender_finds_the_tangent_space_that_was_baked_in_at_sharp_edges(blender, tmp_path, topology):
    options, path = MeshOptions(triangles=2000, texture_size=64, topology=topology), tmp_path / "table.obj"
    (prop,) = build_props(surface(*march(table(grid(48)))), options)
    path.write_bytes(encode_files([prop], path)[path])
    subprocess.run([blender, Path(__file__).with_name("blender_tangents.py"), path], check=True, timeout=120)
    wedges = tangent_space(prop.vertices, prop.faces, prop.uvs, prop.normals)
    normals, tangents = (
        values[wedges.of_corner.ravel()[prop.polygons()[1]]] for values in (wedges.normals, wedges.tangents)
    )
    ours = np.stack([normals, tangents[:, :3], tangents[:, 3:] * np.cross(normals, tangents[:, :3])], 1)
    errors = np.degrees(np.arccos((ours * np.load(f"{path}.npy")).sum(-1).clip(-1, 1)))
    assert len(np.unique(normals, axis=0)) > 1.05 * len(prop.vertices)
    assert errors.mean() < 0.2 and np.percentile(errors, 99) < 2


def test_the_normal_map_is_right_in_cycles(blender, bumpy_props, tmp_path):
    files = [tmp_path / "小 屋.glb", tmp_path / "小 屋.obj"]
    for path in files:
        write_props(bumpy_props[:1], path)
    script = Path(__file__).with_name("cycles_normals.py")
    subprocess.run([blender, script, *files], check=True, timeout=120)
    for path in files:
        positions, mapped, plain = np.load(f"{path}.npy")
        truth = bumpy_normals(positions.astype(float))
        with_map, without = (np.degrees(np.arccos((truth * n).sum(1).clip(-1, 1))) for n in (mapped, plain))
        assert len(truth) > 3000 and without.mean() > 6
        assert with_map.mean() < 2 and np.percentile(with_map, 99) < 5
