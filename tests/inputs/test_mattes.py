from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy import ndimage

import known_prop
from known_prop import pixel_rays
from orbitmesh.inputs.birefnet.model import Matting
from orbitmesh.inputs.elevation import fit_static_orbit, static_cameras
from orbitmesh.inputs.matte import matte_orbit
from orbitmesh.inputs.picture import decode_picture, on_white
from orbitmesh.inputs.views import read_views
from orbitmesh.pipeline import Pipeline
from orbitmesh_protocol.options import ViewOptions
from orbitmesh_protocol.orbit import Orbit
from picture_variants import over, save

ORBITS = Path(__file__).parents[3] / "shared" / "orbits"
real = pytest.mark.skipif(not ORBITS.exists(), reason="needs the shared SV3D orbits")


def ball(poses, size, paint):
    """RGBA views of a ball about the origin, coloured by `paint(normals, towards_camera)`."""
    frames = []
    for pose in poses:
        rays = pixel_rays(pose, size)
        along = -rays @ pose[:3, 3]
        inside = 0.45**2 - 4 + along**2
        normals = (pose[:3, 3] + rays * (along - np.sqrt(inside.clip(0)))[..., None]) / 0.45
        colour = np.broadcast_to(paint(normals, pose[:3, 2]), normals.shape)
        frames.append(np.dstack([colour, 255 * (inside > 0)]).clip(0, 255).astype(np.uint8))
    return np.stack(frames)


def overlap(a, b):
    return (np.minimum(a, b)[..., 3].sum((1, 2)) / np.maximum(a, b)[..., 3].sum((1, 2))).min()


@pytest.mark.parametrize(("backdrop", "kind"), [(255, "PNG"), (255, "JPEG"), (252, "JPEG"), (0, "PNG")])
def test_outlines_are_soft_true_and_free_of_the_backdrop(backdrop, kind):
    truth = known_prop.views(size=160)
    frames = np.stack([decode_picture(save(over(frame, [backdrop] * 3), kind, quality=85)) for frame in truth.rgba])
    rgba = matte_orbit(frames[..., :3], truth.camera_to_world)
    edge = (truth.rgba[..., 3] > 60) & (truth.rgba[..., 3] < 200)
    assert overlap(rgba, truth.rgba) > 0.985
    assert rgba[..., 3].sum() / truth.rgba[..., 3].sum() == pytest.approx(1, abs=0.005)
    assert np.abs(rgba[edge][:, 3].astype(int) - truth.rgba[edge][:, 3]).mean() < 25
    assert abs((rgba[edge][:, :3].astype(int) - truth.rgba[edge][:, :3]).mean()) < 10


@pytest.mark.parametrize(
    "paint",
    [
        lambda normals, camera: 225 + 35 * (normals @ camera)[..., None] ** 2,
        lambda normals, camera: [150, 20, 20] + 300 * (normals @ camera).clip(0)[..., None] ** 30,
        lambda normals, camera: np.where(normals[..., 1:2] < -0.95, 255, 40),
    ],
    ids=["white ball", "highlight", "white paint"],
)
def test_white_on_the_object_stays(paint):
    poses = Orbit.named().camera_to_world()
    truth = ball(poses, 128, paint)
    rgba = matte_orbit(on_white(truth), poses)
    # Paint that crosses the outline is the backdrop's colour exactly, and shows in no way at all.
    assert overlap(rgba[[0, 10, 19, 20]], truth[[0, 10, 19, 20]]) > 0.99


@pytest.mark.parametrize("with_cameras", [True, False])
def test_the_hole_in_a_ring_stays_open(with_cameras):
    poses, turn = static_cameras(10, 21), np.linspace(0, 2 * np.pi, 80)
    ring = 0.35 * np.stack([np.cos(turn), 0 * turn, np.sin(turn)], -1)
    truth = np.zeros((21, 128, 128, 4), np.uint8)
    for frame, pose in zip(truth, poses, strict=True):
        seen = (ring - pose[:3, 3]) @ pose[:3, :3]
        pixels = 64 + seen[:, :2] / seen[:, 2:] * [-210, 210]
        cv2.polylines(frame, [pixels.astype(np.int32)], True, (120, 60, 30, 255), 9)
    rgba = matte_orbit(on_white(truth), poses if with_cameras else None)
    assert rgba[20, 64, 64, 3] == 0
    assert overlap(rgba, truth) > 0.97


def test_frames_that_are_cut_out_already_are_kept():
    truth = known_prop.views()
    frames = truth.rgba.copy()
    frames[:-1, ..., :3], frames[:-1, ..., 3] = on_white(truth.rgba[:-1]), 255
    rgba = matte_orbit(frames, truth.camera_to_world)
    assert np.array_equal(rgba[-1], truth.rgba[-1])
    assert overlap(rgba, truth.rgba) > 0.97


@pytest.mark.parametrize("elevation_deg", [-40, 0, 25, 70])
def test_elevation_from_outlines(elevation_deg):
    views = known_prop.views(Orbit.named("static", elevation_deg), 128)
    assert fit_static_orbit(views.rgba).elevation_deg == pytest.approx(elevation_deg, abs=1)


@pytest.mark.parametrize("elevation_deg", [-30, 55])
def test_elevation_of_a_round_object_from_its_pattern(elevation_deg):
    waves = np.random.default_rng(0).normal(0, 9, (3, 12))
    rgba = ball(static_cameras(elevation_deg, 21), 288, lambda n, _: 128 + 25 * np.sin(n @ waves).sum(-1)[..., None])
    assert fit_static_orbit(rgba).elevation_deg == pytest.approx(elevation_deg, abs=1)


def elevation_of(views):
    return np.degrees(np.arcsin(views.camera_to_world[-1, 2, 2]))


def holes(frame):
    """Uncovered pixels well inside the outline, which in a dithered GIF is itself speckled."""
    solid = frame[..., 3] > 127
    return ndimage.binary_erosion(ndimage.binary_fill_holes(solid), iterations=10) & ~solid


@real
def test_the_real_bag_has_an_open_handle_and_a_whole_clasp():
    views = read_views(ORBITS / "bag" / "bag_official.gif")
    assert elevation_of(views) == pytest.approx(10, abs=1)
    assert holes(views.rgba[-1])[:240].sum() > 10_000
    assert not any(holes(frame)[260:].any() for frame in views.rgba)


@real
def test_the_real_horse_is_matted_as_tightly_as_a_threshold_and_its_elevation_found():
    views = read_views(ORBITS / "horse" / "horse.mp4")
    assert elevation_of(views) == pytest.approx(2.7, abs=1)
    solid = views.rgba[views.rgba[..., 3] > 127]
    assert np.mean(solid[:, :3].min(1) > 235) < 0.001


@real
def test_the_real_astronaut_keeps_its_white_suit():
    rgba = read_views(ORBITS / "more" / "astronaut.mp4").rgba
    assert (rgba[[0, 1, 2, 19, 20], 82:95, 275:295, 3] == 255).all()  # the helmet's crown
    assert (rgba[9, 395:412, 247:258, 3] == 255).all()  # a calf
    assert rgba[0, 270, 223, 3] == rgba[0, 274, 351, 3] == 0  # between the arms and the body
    assert rgba[9, 246, 338, 3] == 0  # the same gap, where it is a slit
    assert (rgba[0, 403:414, 221:225, 3] == 255).all()  # a shin
    assert (rgba[1, 238:250, 382:390, 3] == 255).all() and (rgba[20, 243:252, 372:376, 3] == 255).all()  # a forearm


@real
def test_the_real_doll_has_a_gap_under_its_hand():
    rgba = read_views(ORBITS / "more" / "doll.mp4", 0.4).rgba
    assert rgba[1, 269, 316, 3] == rgba[2, 275, 313, 3] == 0


def bitten():
    """A white column whose lit side fades into the backdrop over a stretch."""
    rgb = np.full((400, 400, 3), 255, np.uint8)
    y, x = np.mgrid[:300, :120]
    glare = np.clip(np.hypot((x - 119) / 12, (y - 150) / 6) - 1, 0, 1)
    rgb[50:350, 140:260] = (255 - 35 * glare)[..., None]
    return rgb


def test_a_notch_with_no_edge_is_filled_and_one_with_an_edge_is_not():
    rgb = bitten()
    rgb[194:206, 140:152] = 255
    (rgba,) = matte_orbit(rgb[None], None)
    assert rgba[200, 251, 3] == 255 and rgba[200, 147, 3] == 0


class WhiteViews:
    """A white column, with a top that nothing outlines."""

    variant = "sv3d_p"

    def sample(self, image, orbit, **settings):
        frames = np.full((21, 128, 128, 3), 255, np.uint8)
        frames[:, 50:110, 44:84] = 230
        return frames


@pytest.mark.parametrize(("seen", "top"), [(np.s_[20:110, 44:84], 20), (np.s_[:30], 50), (np.s_[:], 50), (None, 50)])
def test_the_model_adds_to_white_views_if_it_sees_the_same_object(seen, top, monkeypatch):
    alpha, events = np.zeros((128, 128), np.uint8), []
    if seen is not None:
        alpha[seen] = 255
        monkeypatch.setattr(Matting, "__call__", lambda *_: alpha)
    pipeline = Pipeline("cpu", view_model=WhiteViews())
    views = pipeline.views(known_prop.picture(), Orbit.named(), ViewOptions(size=128), events.append)
    assert {cv2.boundingRect(view[..., 3] // 128) for view in views.rgba[:-1]} == {(44, top, 40, 110 - top)}
    assert sum("without BiRefNet" in getattr(event, "text", "") for event in events) == (seen is None)
