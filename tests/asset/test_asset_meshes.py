from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from scipy import ndimage
from scipy.spatial import cKDTree

from dense_shapes import ball, grid, march, scanned, sound_mesh, surface
from orbitmesh.asset.build import build_preview, build_props
from orbitmesh.events import Notice, Progress, ignore
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions
from orbitmesh_protocol.prop import Prop

PROPS = Path(__file__).parents[3] / "shared" / "props"
P = grid(40)
EGG = march(ball(P * (1.5, 2, 1), 0.4, (0.1, 0.2, 0.1)))


def build(mesh, report=ignore, **options):
    options = {"triangles": 500, "texture_size": 64, "origin": "orbit"} | options
    return build_props(surface(*mesh), MeshOptions(**options), report)


def furthest(mesh, result):
    """How far the 99.5th percentile of the dense vertices lies from the result."""
    samples = trimesh.sample.sample_surface(result, 100_000, seed=0)[0]
    return np.percentile(cKDTree(samples).query(mesh[0])[0], 99.5)


@pytest.mark.parametrize("budget", [500, 1001, 12_000])
def test_the_budget_is_met(bumpy_surface, budget):
    (prop,) = build_props(bumpy_surface, MeshOptions(triangles=budget, texture_size=64))
    assert 0.98 * budget <= len(sound_mesh(prop).faces) <= budget


def test_degenerate_faces_go_even_with_room_to_spare():
    vertices, faces = march(np.round(ball(P, 0.4) * 40) + 1e-9)  # the surface runs through many grid points
    assert (trimesh.Trimesh(vertices, faces, process=False).area_faces < 1e-12).sum() > 1000
    mesh = sound_mesh(*build((vertices, faces), triangles=200_000))
    assert mesh.volume == pytest.approx(trimesh.Trimesh(vertices, faces, process=False).volume, rel=0.01)


def test_floaters_and_inner_shells_go_but_real_parts_stay():
    hollow = np.maximum(ball(P, 0.35), -ball(P, 0.25))
    island, moon, speck = ball(P, 0.12), ball(P, 0.07, (0.48, 0, 0)), ball(P, 0.008, P[3, 3, 3])
    dense = march(np.minimum.reduce([hollow, island, moon, speck]))
    assert trimesh.Trimesh(*dense, process=False).body_count == 5
    volumes = sorted(part.volume for part in sound_mesh(*build(dense, triangles=2000)).split())
    assert volumes == pytest.approx([4.19 * 0.07**3, 4.19 * 0.35**3], rel=0.15)


@pytest.mark.parametrize("faces", [EGG[1][:, ::-1].copy(), EGG[1][5:]], ids=["inside out", "holed"])
def test_a_faulty_surface_still_gives_a_solid(faces):
    assert sound_mesh(*build((EGG[0], faces))).volume == pytest.approx(4.19 * 0.4**3 / 3, rel=0.1)


def test_parts_that_touch_stay_apart_when_welded():
    cube = trimesh.creation.box()
    pair = np.vstack([cube.vertices, cube.vertices + np.array([1, 1, 0])]), np.vstack([cube.faces, cube.faces + 8])
    assert sound_mesh(*build(pair)).body_count == 2


@pytest.mark.parametrize("seed", range(4))
def test_sponges_give_solids_within_the_budget(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=P.shape[:3]), 0.8 + 0.3 * seed)
    events = []
    props = build(march(np.maximum(noise, ball(P, 0.5))), events.append, triangles=600, lods=1)
    for prop, budget in zip(props, (600, 300), strict=True):
        assert 0.98 * budget <= len(sound_mesh(prop).faces) <= budget
    assert any(isinstance(event, Notice) and "closed" in event.text for event in events)


def test_thin_legs_and_a_handle_survive_500_triangles():
    p = grid(72)
    legs = np.maximum(ball(np.abs(p[..., :2]), 0.018, (0.15, 0.15)), np.abs(p[..., 2] + 0.2) - 0.35)
    handle = np.hypot(ball(p[..., ::2], 0.15, (0.35, 0.2)), p[..., 1]) - 0.025
    dense = march(np.minimum.reduce([ball(p, 0.3, (0, 0, 0.2)), legs, handle]))
    mesh = sound_mesh(*build(dense))
    assert mesh.euler_number == 0
    assert furthest(dense, mesh) < 0.02


def test_a_thin_bowl_keeps_its_walls_apart():
    p = grid(72)
    dense = march(np.maximum(np.abs(ball(p, 0.5)) - 0.015, p[..., 2]))
    mesh = sound_mesh(*build(dense))
    directions = trimesh.unitize(np.random.default_rng(0).normal(size=(2000, 3)))
    directions = directions[directions[:, 2] < -0.1]
    hit = mesh.ray.intersects_first(0 * directions, directions)
    assert (hit >= 0).all() and ((mesh.face_normals[hit] * directions).sum(1) < 0).all()


@pytest.mark.skipif(not PROPS.exists(), reason="needs the scanned props")
@pytest.mark.parametrize("name", ["horse", "mug"])
def test_scanned_props_keep_their_shape(name):
    dense = scanned(PROPS / f"{name}.glb", 64)
    assert furthest(dense, sound_mesh(*build(dense))) < 0.03


@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 0), (500, 2000)])
def test_scale_and_offset_do_not_matter(scale, offset):
    mesh = sound_mesh(*build((EGG[0] * scale + offset, EGG[1])))
    np.testing.assert_allclose((mesh.bounds - offset) / scale, [EGG[0].min(0), EGG[0].max(0)], atol=0.01)


@pytest.mark.parametrize(("origin", "base"), [("bottom", 0), ("center", -0.5)])
@pytest.mark.parametrize("height", [0.001, 2.0])
def test_origin_and_height(origin, base, height):
    low, high = sound_mesh(*build(EGG, origin=origin, height=height)).bounds / height
    np.testing.assert_allclose([*(low + high)[:2], low[2], high[2]], [0, 0, base, base + 1], atol=1e-6)
    preview = build_preview(surface(*EGG), MeshOptions(origin=origin, height=height))
    np.testing.assert_allclose(
        np.array([preview.vertices.min(0), preview.vertices.max(0)]) / height, [low, high], atol=0.02
    )


def test_lods_halve_and_share_one_placement():
    loose, placed = build(EGG, lods=5), build(EGG, lods=5, origin="bottom", height=3.0, straighten=False)
    assert [len(sound_mesh(prop).faces) for prop in placed] == [500, 250, 124, 62, 30, 14]
    scale = 3 / np.ptp(loose[0].vertices[:, 2])
    shifts = np.vstack([b.vertices - scale * a.vertices for a, b in zip(loose, placed, strict=True)])
    assert np.ptp(shifts, axis=0).max() < 1e-5


def test_a_run_repeats_exactly():
    first, second = (build(EGG, triangles=4000)[0].to_bytes() for _ in range(2))
    assert first == second


def test_progress_rises_to_its_total():
    events = []
    build(EGG, events.append, lods=1)
    assert {(type(event), event.stage, event.total) for event in events} == {(Progress, "asset", events[-1].done)}
    assert len(events) > 20 and [event.done for event in events] == sorted(event.done for event in events)


@pytest.mark.parametrize("mesh", [(EGG[0][:0], EGG[1][:0]), (EGG[0] * np.nan, EGG[1])])
def test_no_surface_is_an_error(mesh):
    with pytest.raises(OrbitmeshError, match="no usable surface"):
        build(mesh)


def test_a_needle_has_a_preview():
    preview = build_preview(surface(EGG[0] * (0.002, 0.002, 1), EGG[1]), MeshOptions())
    assert len(Prop.from_bytes(preview.to_bytes()).faces) > 100


@pytest.mark.gpu
def test_on_cuda():
    dense = surface(*(torch.as_tensor(array).cuda() for array in EGG))
    options = MeshOptions(triangles=1000, origin="orbit")
    assert furthest(EGG, sound_mesh(*build_props(dense, options))) < 0.01
    assert len(build_preview(dense, options).faces) > 1000
