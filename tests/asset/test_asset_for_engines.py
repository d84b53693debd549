"""What makes a mesh fit for an engine: creases, square axes, no crossings, quads and collision hulls."""

import numpy as np
import pytest
import trimesh
from scipy import ndimage

from dense_shapes import ball, colour_error, dense_box, grid, march, sound_mesh, surface, table, texture_at, turned
from orbitmesh.asset import quads
from orbitmesh.asset.arrays import overlapping_boxes
from orbitmesh.asset.build import build_preview, build_props
from orbitmesh.asset.crossings import crossing_pairs, untangle
from orbitmesh.events import Notice
from orbitmesh_protocol.options import MeshOptions
from orbitmesh_protocol.prop import Prop

P = grid(40)
TABLE = march(table(grid(48)))


def build(mesh, **options):
    """The prop, having been stored, and the notices."""
    events = []
    props = build_props(surface(*mesh), MeshOptions(**{"triangles": 500, "texture_size": 64} | options), events.append)
    return Prop.from_bytes(props[0].to_bytes()), " ".join(event.text for event in events if isinstance(event, Notice))


def degrees_off_axes(prop):
    mesh = trimesh.Trimesh(prop.vertices, prop.faces)
    off = np.degrees(np.arccos(np.abs(mesh.face_normals).max(1).clip(max=1)))
    return np.quantile(off, 0.5, weights=mesh.area_faces, method="inverted_cdf")


def test_a_box_is_flat_and_shades_sharp():
    prop, _ = build(turned(dense_box(), 20), texture_size=256)
    mesh = sound_mesh(prop)
    np.testing.assert_allclose(mesh.bounds, [[-0.5, -0.3, 0], [0.5, 0.3, 0.8]], atol=2e-4)
    np.testing.assert_allclose(prop.normals, mesh.face_normals.round()[:, None].repeat(3, 1), atol=2e-3)
    assert np.abs(texture_at(prop, (1 / 3, 1 / 3, 1 / 3), "normal")[1] - (0.5, 0.5, 1)).mean() < 0.005
    assert (prop.vertices[prop.faces[mesh.face_normals[:, 2] < -0.9], 2] < 1e-6).all()


def test_a_coarse_ball_shades_smooth():
    levels = build_props(surface(*march(ball(P, 0.4))), MeshOptions(triangles=500, texture_size=64, lods=2))
    for prop in levels:
        assert len(np.unique(prop.normals.reshape(-1, 3), axis=0)) == len(prop.vertices)


def test_triangles_go_where_the_shape_bends():
    dome = np.maximum(ball(grid(64), 0.5), -grid(64)[..., 2])
    noise = np.random.default_rng(0).normal(0, 5e-5, dome.shape)
    mesh = sound_mesh(build(march(dome + noise), triangles=2000)[0])
    inside_the_base = (mesh.face_normals[:, 2] < -0.99) & (np.linalg.norm(mesh.triangles_center, axis=1) < 0.45)
    assert inside_the_base.mean() < 0.06  # which is 27% of the area


def test_a_budget_beyond_the_surface_is_mentioned():
    assert "only 12,288 triangles" in build(dense_box(), triangles=12_300)[1]
    assert not build(dense_box(), triangles=12_000)[1]


@pytest.mark.parametrize("degrees", [-38, 14])
def test_planes_are_squared_by_the_least_turn(degrees):
    mesh, options = turned(TABLE, degrees), MeshOptions(height=2.0)
    prop, _ = build(mesh, height=2.0)
    assert degrees_off_axes(prop) < 0.3 and np.ptp(prop.vertices[:, 0]) > np.ptp(prop.vertices[:, 1])
    assert colour_error(prop).mean() < 0.05  # so `placement` leads back to the cameras' frame
    np.testing.assert_allclose(build_preview(surface(*mesh), options).placement, prop.placement, atol=0.03)


def test_a_leaning_prop_is_stood_up():
    assert degrees_off_axes(build(turned(turned(dense_box(), 4, (1, 0, 0)), 25))[0]) < 0.1


@pytest.mark.parametrize("options", [{"origin": "orbit"}, {"straighten": False}])
def test_straightening_can_be_left_out(options):
    assert degrees_off_axes(build(turned(dense_box(), 14), **options)[0]) >= 13.9


def test_a_mirror_plane_is_squared():
    ears = ball(np.abs(P - (0, 0.2, 0.3)), 0.13, (0.2, 0, 0))
    head = march(np.minimum.reduce([ball(P, 0.35), ball(P, 0.2, (0, -0.3, -0.1)), ears]))
    placed = build(turned(head, 17))[0].placement
    assert np.degrees(np.arctan2(placed[1, 0], placed[0, 0])) == pytest.approx(-17, abs=1)


@pytest.mark.parametrize("shape", ["rock", "vase"])
def test_a_shape_with_no_clear_planes_is_not_turned(shape):
    lumps = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=P.shape[:3]), 3)
    field = ball(P, 0.38) + 3 * lumps if shape == "rock" else ball(P * (1.4, 1.4, 1), 0.5)
    np.testing.assert_allclose(build(march(field))[0].placement[:3, :3], np.eye(3))


@pytest.mark.parametrize("count", [1, 2, 3, 100, 257])
def test_overlapping_boxes_are_all_found_once(count):
    low, size = np.random.default_rng(count).random((2, count, 3))
    high = low + size**3
    touch = np.triu((low[:, None] <= high).all(2) & (high[:, None] >= low).all(2), 1)
    assert sorted(np.sort(overlapping_boxes(low, high), 0).T.tolist()) == np.argwhere(touch).tolist()


def test_crossing_triangles_are_found_and_parted():
    sphere = trimesh.creation.icosphere(2)
    faces = np.vstack([sphere.faces, sphere.faces + len(sphere.vertices)])

    def pair(distance):
        return np.vstack([sphere.vertices, sphere.vertices + np.array([distance, 0.02, 0.01])])

    assert not crossing_pairs(pair(2.01), faces).size and crossing_pairs(pair(1.95), faces).size
    parted, left = untangle(pair(1.95), faces, lambda: None)
    first, second = trimesh.Trimesh(parted, faces).split()
    assert left == 0 and not first.contains(second.vertices).any() and not second.contains(first.vertices).any()
    assert np.abs(parted - pair(1.95)).max() < 0.1


def test_parts_that_overlap_deeply_become_one_solid():
    (vertices, faces), shift = dense_box(), np.array([0.5, 0.2, 0.3])
    prop, notices = build((np.vstack([vertices, vertices + shift]), np.vstack([faces, faces + len(vertices)])))
    assert not crossing_pairs(prop.vertices, prop.faces).size and not notices
    assert sound_mesh(prop).volume == pytest.approx(2 * 0.48 - 0.5 * 0.4 * 0.5, rel=0.003)


def test_a_thin_shell_does_not_cross_itself():
    p = grid(72)
    prop, notices = build(march(np.maximum(np.abs(ball(p, 0.5)) - 0.016, p[..., 2] - 0.3)))
    assert not crossing_pairs(prop.vertices, prop.faces).size and not notices


def test_quads_are_closed_regular_and_close():
    prop, notices = build(TABLE, topology="quads", triangles=3000, origin="orbit", texture_size=256)
    sizes, corners = prop.polygons()
    assert (sizes == 4).all() and 2600 < len(sound_mesh(prop).faces) <= 3000 and not notices
    assert (np.bincount(prop.faces.ravel()[corners]) != 4).mean() < 0.06
    assert np.abs(table(prop.vertices[prop.faces].mean(1))).mean() < 0.002
    np.testing.assert_array_equal(prop.uvs[::2, [0, 2]], prop.uvs[1::2, [0, 1]])  # no seam runs through a quad
    assert colour_error(prop).mean() < 0.01


def test_quads_that_would_lose_a_part_give_way_to_triangles(monkeypatch):
    monkeypatch.setattr(quads, "_ATTEMPTS", quads._ATTEMPTS[:1])
    p = grid(60)
    whisker = np.maximum(ball(p[..., :2], 0.016, (0, 0)), np.abs(p[..., 2] - 0.2) - 0.38)
    prop, notices = build(march(np.minimum(ball(p, 0.35, (0, 0, -0.22)), whisker)), topology="quads", origin="orbit")
    assert prop.polygon_sizes is None and "triangles, not quads" in notices
    assert sound_mesh(prop).bounds[1, 2] > 0.56


def test_holes_in_quads_are_plugged_whatever_their_sides():
    turns = np.linspace(0, 2 * np.pi, 5, endpoint=False)
    vertices = np.array([[np.cos(turn), np.sin(turn), z] for z in (0, 1) for turn in turns])
    tube = np.array([[side, (side + 1) % 5, (side + 1) % 5 + 5, side + 5] for side in range(5)])
    vertices, plugged = quads._plugged(vertices, tube)
    mesh = trimesh.Trimesh(vertices, quads._triangles(vertices, plugged))
    assert mesh.is_volume and mesh.volume == pytest.approx(2.5 * np.sin(turns[1])) and len(plugged) == 11


def test_a_stuck_remesher_is_ended(monkeypatch):
    monkeypatch.setattr(quads, "_SECONDS", -10)
    assert "triangles, not quads" in build(dense_box(), topology="quads")[1]


@pytest.mark.parametrize(("count", "excess"), [(1, 4), (8, 0.12)])
def test_hulls_are_convex_and_stand_for_the_prop(count, excess):
    prop, _ = build(turned(TABLE, 20), collision=count, height=3.0)
    mesh, hulls = sound_mesh(prop), [trimesh.Trimesh(hull.vertices, hull.faces) for hull in prop.hulls]
    assert 0 < len(hulls) <= count
    assert all(hull.is_convex and hull.is_volume and len(hull.vertices) <= 32 for hull in hulls)
    points = np.random.default_rng(0).uniform(*mesh.bounds, (20_000, 3))
    inside, covered = mesh.contains(points), np.any([hull.contains(points) for hull in hulls], 0)
    assert (covered & ~inside).sum() < excess * inside.sum() and (inside & ~covered).sum() < 0.06 * inside.sum()
