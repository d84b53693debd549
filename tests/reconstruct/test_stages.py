"""Reconstruction from end to end, on the known prop at toy size."""

import gc
from dataclasses import replace

import numpy as np
import pytest
import torch
from measures import TOY, colours, error, lengthened

import known_prop
from oracle import oracle
from orbitmesh.events import Notice, Progress
from orbitmesh.pipeline import Pipeline
from orbitmesh.reconstruct.observations import MOST_VIEWS, usable_views
from orbitmesh.render.viewset import ViewSet
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions
from orbitmesh_protocol.orbit import Orbit, camera_to_world
from tiny_checkpoint import tiny_checkpoint

STATIC = Orbit.named("static", 20)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_dmtet_improves_on_the_coarse_mesh_and_the_colours_are_the_props(run, device):
    previews = []
    preset = lengthened(8, 2)
    surface = run(known_prop.views(size=128), preset, preview=previews.append, device=device)
    _, coarse, fine, _ = previews
    assert error(fine) < 0.9 * error(coarse) and error(surface) < 0.004
    points = surface.vertices.cpu().numpy()
    ball = (np.linalg.norm(points[:, None] - known_prop.CENTRES, axis=-1) - known_prop.RADII).argmin(1)
    for index, colour in enumerate(known_prop.COLOURS):
        assert np.abs(np.median(colours(surface)[ball == index], 0) - colour).max() < 15


def test_a_seed_repeats_a_run_whether_or_not_previews_are_built(run):
    first, second = run(known_prop.views()), run(known_prop.views(), preview=colours)
    torch.testing.assert_close(first.vertices, second.vertices)
    np.testing.assert_allclose(colours(first), colours(second), atol=0.5)


def test_cameras_at_another_scale_and_place_give_the_prop_there(run):
    views = known_prop.views()
    poses = views.camera_to_world.copy()
    poses[:, :3, 3] = 40 * poses[:, :3, 3] + [5, -7, 3]
    surface = run(replace(views, camera_to_world=poses))
    assert error(replace(surface, vertices=(surface.vertices - torch.tensor([5, -7, 3])) / 40)) < 0.01


def turntable(count, size):
    poses = camera_to_world([15] * count, np.arange(1, count + 1) * 360 / count)
    return ViewSet(np.stack([known_prop.draw(pose, size) for pose in poses]), poses)


@pytest.mark.parametrize(("count", "size", "limit"), [(4, 17, 0.04), (400, 32, 0.012)])
def test_the_fewest_and_the_most_views_give_the_prop(run, count, size, limit):
    assert error(run(turntable(count, size))) < limit


def test_many_views_are_thinned_evenly_and_the_input_view_stays_last():
    views, events = turntable(400, 16), []
    kept = usable_views(views, events.append)
    x, y, _ = kept.camera_to_world[:, :3, 3].T
    azimuths = np.degrees(np.unwrap(np.arctan2(x, -y)))
    gaps = np.diff(azimuths, prepend=azimuths[-1] - 360)
    assert len(gaps) == MOST_VIEWS and gaps.min() > 4 and gaps.max() < 13
    np.testing.assert_array_equal(kept.camera_to_world[-1], views.camera_to_world[-1])
    np.testing.assert_array_equal(kept.rgba, [known_prop.draw(pose, 16) for pose in kept.camera_to_world])
    assert events == [Notice(f"Using the {MOST_VIEWS} most widely spread of the 400 views.")]


@pytest.mark.parametrize("stage", ["coarse", "fine"])
def test_finishing_now_gives_the_prop_without_the_remaining_steps(run, stage):
    events = []

    def report(event):
        events.append(event)
        return event.stage == stage

    assert error(run(known_prop.views(), report=report)) < 0.04
    fine = [event.done for event in events if event.stage == "fine"]
    assert fine[1] >= 3 * (TOY.fine.rounds + TOY.sharpen.rounds) and events[-1].done == events[-1].total


@pytest.mark.parametrize("fault", ["empty", "full", "noise", "scattered"])
def test_views_that_show_no_object_are_refused(run, fault):
    views, random = known_prop.views(), np.random.default_rng(0)
    rgba = {
        "empty": np.zeros_like(views.rgba),
        "full": np.full_like(views.rgba, 255),
        "noise": random.integers(0, 256, views.rgba.shape, np.uint8),
        "scattered": np.stack([np.roll(frame, random.integers(-32, 32, 2), (0, 1)) for frame in views.rgba]),
    }[fault]
    with pytest.raises(OrbitmeshError, match="do not show one solid object"):
        run(replace(views, rgba=rgba))


def test_cameras_on_one_side_or_facing_away_are_refused(run):
    views = known_prop.views()
    with pytest.raises(OrbitmeshError, match="do not go round"):
        run(ViewSet(views.rgba, views.camera_to_world[[0] * 21]))
    with pytest.raises(OrbitmeshError, match="do not face"):
        run(ViewSet(views.rgba, views.camera_to_world * [1, -1, -1, 1]))


def true_normals(poses, size):
    """In each camera's axes, as a monocular model gives them."""
    maps = []
    for pose in poses:
        points, ball, _ = known_prop.trace(pose, size)
        normals = (points - known_prop.CENTRES[ball]) @ pose[:3, :3]
        maps.append(normals / np.linalg.norm(normals, axis=-1, keepdims=True))
    return np.float32(maps)


def test_true_normals_help_and_mirrored_ones_are_dropped_and_reported(run):
    views, preset = known_prop.views(size=96), lengthened(8, 2)
    normals, events = true_normals(views.camera_to_world, 96), []
    plain = run(views, preset)
    assert error(run(views, preset, events.append, normals=lambda frames: normals)) < 0.9 * error(plain)
    assert not any(isinstance(event, Notice) for event in events)
    mirrored = run(views, preset, events.append, normals=lambda frames: normals * np.float32([-1, 1, 1]))
    torch.testing.assert_close(mirrored.vertices, plain.vertices)
    assert any(isinstance(event, Notice) and "Dropped the normal prior" in event.text for event in events)


def test_masked_distillation_paints_the_unseen_underside_and_leaves_the_seen_side(run):
    views, preset = known_prop.views(STATIC), lengthened(6, 1, distill_steps=30)
    distill = oracle(known_prop.frames).distiller(known_prop.frames(STATIC, 64)[-1])
    plain, distilled = run(views, preset, base="free"), run(views, preset, base="free", distill=distill)

    def underside(surface):
        points = surface.vertices.numpy()
        below = (np.linalg.norm(points[:, :2] - known_prop.CENTRES[0, :2], axis=1) < 0.09) & (points[:, 2] < 0)
        return np.abs(colours(surface)[below] - known_prop.PATCH_COLOUR).mean(), np.abs(
            known_prop.distance(points[below])
        ).mean()

    assert underside(distilled)[0] < underside(plain)[0] / 3 and underside(distilled)[1] < underside(plain)[1]
    upper = plain.vertices[:, 2] > -0.15
    nearest = torch.cdist(plain.vertices[upper], distilled.vertices).argmin(1)
    assert np.median(np.abs(colours(plain)[upper] - colours(distilled)[nearest])) < 1
    seen_error = [error(replace(s, vertices=s.vertices[s.vertices[:, 2] > -0.15])) for s in (plain, distilled)]
    assert seen_error[1] < seen_error[0] + 0.0005


def test_unseen_surface_takes_the_colour_around_it(run):
    surface = run(known_prop.views(STATIC))
    lowest = surface.vertices[:, 2].argsort()[:50]
    red, green, blue = colours(surface)[lowest].T
    assert (red > 150).all() and (green < 150).all() and (blue < 130).all()


def test_the_real_distillation_runs_on_the_tiny_checkpoint(run):
    preset, events = replace(TOY, fine=replace(TOY.fine, distill_steps=1)), []
    run(known_prop.views(STATIC), report=events.append)
    plain_steps = events[-1].total
    pipeline = Pipeline("cpu", tiny_checkpoint(), presets={"best": preset})
    (prop,) = pipeline.props(known_prop.views(STATIC), MeshOptions("best", 1000, 64, origin="orbit"), events.append)
    assert not any(isinstance(event, Notice) and "distillation" in event.text for event in events)
    assert Progress("fine", 0, plain_steps + 1) in events
    assert np.abs(known_prop.distance(prop.vertices)).mean() < 0.015


@pytest.mark.parametrize("guide", ["distill", "normals"])
def test_an_optional_stage_that_fails_costs_a_notice_and_not_the_mesh(run, guide):
    def fail(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    events, preset = [], lengthened(2, 1, distill_steps=3)
    surface = run(known_prop.views(), preset, events.append, **{guide: fail})
    (notice,) = (event.text for event in events if isinstance(event, Notice))
    assert notice.startswith("Going on without") and "ran out of memory" in notice
    torch.testing.assert_close(surface.vertices, run(known_prop.views(), preset).vertices)
    assert events[-1].done == events[-1].total


def test_no_graph_is_alive_while_the_view_model_runs(run):
    calls = []

    def distill(renders, mask, orbit, generator):
        tensors = [value for value in gc.get_objects() if type(value) is torch.Tensor and value.grad_fn]
        calls.append(sum(tensor.numel() for tensor in tensors))
        return (renders * mask).mean()

    run(known_prop.views(), lengthened(1, 0, distill_steps=2), distill=distill)
    assert len(calls) == 2 and max(calls) < 100


def test_skipped_views_are_left_out(run):
    views = known_prop.views()
    rgba = views.rgba.copy()
    rgba[[7, 8]] = 0
    without = run(views.subset([view for view in range(21) if view not in (7, 8)]))
    torch.testing.assert_close(run(replace(views, rgba=rgba, skipped=frozenset({7, 8}))).vertices, without.vertices)
