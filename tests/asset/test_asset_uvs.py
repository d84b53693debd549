import numpy as np
import pytest
import trimesh
from scipy.spatial import cKDTree

from dense_shapes import ball, bumpy, colour_error, grid, march, sound_mesh, surface, table
from orbitmesh.asset.build import build_props
from orbitmesh.asset.uv.unwrap import unwrap
from orbitmesh_protocol.options import MeshOptions

P = grid(48)
SHAPES = {
    "table": table(P),
    "bumpy ball": bumpy(P),
    "ring": np.hypot(ball(P[..., :2], 0.38, (0, 0)), P[..., 2]) - 0.12,
    "rod": ball(P * (1, 9, 9), 0.55),
}


def flat_mesh(uvs):
    return trimesh.Trimesh(np.pad(uvs.reshape(-1, 2), ((0, 0), (0, 1))), np.arange(uvs.size // 2).reshape(-1, 3))


@pytest.fixture(scope="module", params=SHAPES)
def levels(request):
    return build_props(surface(*march(SHAPES[request.param])), MeshOptions(triangles=3000, texture_size=512, lods=2))


def test_charts_are_few_full_even_and_unmirrored(levels):
    prop = levels[0]
    spans, flat = np.diff(prop.uvs.astype(float), axis=1), flat_mesh(prop.uvs)
    scales = np.linalg.svd(np.linalg.pinv(spans) @ np.diff(prop.vertices[prop.faces], axis=1), compute_uv=False)
    mesh = sound_mesh(prop)
    assert (np.linalg.det(spans) > 0).all() and flat.body_count <= 30 and flat.area > 0.6
    assert mesh.area_faces[scales[:, 0] > 1.5 * scales[:, 1]].sum() < 0.02 * mesh.area
    side, seen = np.sqrt(scales.prod(1)), mesh.triangles_center[:, 2] > 0.02
    assert np.quantile(side[seen], 0.98) < 1.5 * np.quantile(side[seen], 0.02)


def test_charts_keep_their_distance(levels):
    flat = flat_mesh(levels[0].uvs)
    above = np.column_stack([np.random.default_rng(0).uniform(size=(10_000, 2)), np.ones(10_000)])
    covered = flat.ray.intersects_any(above, np.broadcast_to([0, 0, -1.0], above.shape)).mean()
    assert covered == pytest.approx(flat.area, abs=0.015)
    chart = trimesh.graph.connected_component_labels(flat.edges, len(flat.vertices))
    close = cKDTree(flat.vertices).query_pairs(4 / 1024, output_type="ndarray")
    assert (chart[close[:, 0]] == chart[close[:, 1]]).all()
    assert 1.5 / 1024 < levels[0].uvs.min() < levels[0].uvs.max() < 1 - 1.5 / 1024


def test_levels_of_detail_show_the_same_textures_in_the_same_places(levels):
    for prop, budget in zip(levels, (3000, 1500, 750), strict=True):
        assert prop.textures == levels[0].textures and 0.98 * budget <= len(sound_mesh(prop).faces) <= budget
        assert (np.linalg.det(np.diff(prop.uvs, axis=1)) > 0).all()
        assert colour_error(prop).mean() < 0.01 and colour_error(prop, (0.5, 0.5, 0)).max() < 0.1


def test_loose_and_degenerate_triangles_are_unwrapped_too():
    vertices = np.random.default_rng(0).random((180, 3))
    vertices[1], vertices[5] = vertices[0], vertices[3:5].mean(0)
    uvs = unwrap(vertices, np.arange(180).reshape(-1, 3), np.arange(60), 64, lambda: None)
    assert uvs.min() >= 0 and uvs.max() <= 1 and (np.linalg.det(np.diff(uvs[2:], axis=1)) > 0).all()
