"""The commands on the real pipeline: at toy size with a view model that knows a prop, and on the tiny checkpoint."""

import re
import socket
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

import known_prop
from oracle import oracle
from orbitmesh.diagnose import doctor
from orbitmesh.diagnose.selfcheck import judge_mesh, judge_views
from orbitmesh.events import ignore
from orbitmesh.inputs.example import example_picture
from orbitmesh.inputs.framing import frame_picture
from orbitmesh.inputs.picture import decode_picture, on_white
from orbitmesh.inputs.views import read_views, write_views
from orbitmesh.jobs.job import JobPlan, Picture, Recipe, run_job
from orbitmesh.pipeline import Pipeline
from orbitmesh.render.viewset import ViewSet
from orbitmesh.runtime import weights
from orbitmesh_protocol.options import ViewOptions
from orbitmesh_protocol.orbit import Orbit
from picture_variants import write_variant
from running_cli import names, run, started
from tiny_checkpoint import tiny_checkpoint

FULL = ("doctor", "--full", "--picture", "prop.png", "--size", 128, "--quality", "draft")


@pytest.fixture(autouse=True)
def studio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("prop.png").write_bytes(known_prop.picture())


class FaultyViews(known_prop.KnownViews):
    def __init__(self, fault):
        self.fault = fault

    def sample(self, image, orbit, **settings):
        frames = super().sample(image, orbit, **settings)
        return np.concatenate([self.fault(frames[:-1]), frames[-1:]])


def knowing_pipeline(picture, device="cpu"):
    """The real sampler around a denoiser that knows the prop, as it is framed in `picture`."""
    framed = on_white(frame_picture(decode_picture(picture), 64))
    model = oracle(lambda orbit, size: known_prop.framed_like(framed, orbit))
    return Pipeline("cpu", view_model=model, presets=known_prop.toy_presets())


def test_generate_returns_the_prop_that_the_denoiser_knows_upright_and_unmirrored():
    factory = partial(knowing_pipeline, known_prop.picture())
    small = ("--size", 64, "--steps", 3, "--triangles", 2000, "--texture-size", 128)
    assert run(factory, "generate", "prop.png", "-o", "prop.glb", *small) == 0

    mesh = trimesh.load("prop.glb", force="mesh")
    colours = mesh.visual.to_color().vertex_colors[:, :3]
    points = mesh.vertices[:, [0, 2, 1]] * [1, -1, 1]  # glTF's +Y is up
    low, high = (known_prop.CENTRES.T - known_prop.RADII).min(1), (known_prop.CENTRES.T + known_prop.RADII).max(1)
    assert points[:, 2].min() == pytest.approx(0, abs=1e-6)
    points = low + (points - points.min(0)) * (high - low)[2] / np.ptp(points[:, 2])  # framing moves and scales it
    assert np.abs(known_prop.distance(points)).mean() < 0.02
    looks_like = np.abs(colours[:, None] - known_prop.COLOURS).sum(-1).argmin(1)
    for ball, (centre, radius, _) in enumerate(known_prop.BALLS.values()):
        assert np.linalg.norm(np.median(points[looks_like == ball], 0) - centre) < radius
    mesh.merge_vertices(merge_tex=True, merge_norm=True)
    assert mesh.is_watertight and mesh.volume > 0


@pytest.mark.parametrize("name", ["phone.jpg", "cmyk.jpg", "adobe rgb.png", "UPPER.PNG", "我的 道具 (1).png"])
def test_a_picture_reaches_the_input_view_as_the_decoder_frames_it(name):
    picture = write_variant(name, decode_picture(known_prop.picture()), Path())
    pipeline = knowing_pipeline(picture.read_bytes())
    plan = JobPlan(Picture(picture.read_bytes()), ViewSet, Recipe(Orbit.named(), ViewOptions(size=64, steps=1)))
    run_job(pipeline, plan, ignore, partial(write_views, folder="views"))
    np.testing.assert_array_equal(Image.open("views/20.png"), frame_picture(decode_picture(picture.read_bytes()), 64))


def test_the_tiny_checkpoint_draws_views_but_its_noise_makes_no_mesh(capsys):
    tiny = ("--checkpoint", tiny_checkpoint(), "--size", 64, "--steps", 1, "--quality", "draft")
    assert run(None, "views", "prop.png", "-o", "views", *tiny) == 0
    frames = [f"{view:02}.png" for view in range(21)]
    assert names(Path("views")) == [*frames, "20_full.png", "preview.gif", "transforms.json"]
    assert Image.open("views/00.png").size == (64, 64)
    assert run(None, "generate", "prop.png", "-o", "prop.glb", *tiny) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert re.match("orbitmesh: The views (show no|do not show one solid) object", message)
    assert not Path("prop.glb").exists()


def test_weights_that_cannot_be_fetched_get_one_line_with_the_page(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path / "hub")}
        with started(None, "generate", "prop.png", "-o", "prop.glb", "--device", "cpu", **hub) as process:
            errors = process.communicate()[1]
    assert process.returncode == 1
    assert errors.count("\n") == 1 and weights.SV3D_PAGE in errors and "hf auth login" in errors


def test_the_full_check_passes_with_true_views_and_its_mesh_check_can_fail(capsys):
    pipeline, made = known_prop.toy_pipeline(), {}
    build = pipeline.props

    def props(views, *arguments):
        made.update(views=views, props=build(views, *arguments))
        return made["props"]

    pipeline.props = props
    assert run(lambda device: pipeline, *FULL, "-o", "kept") == 0
    printed = capsys.readouterr().out
    assert "Views       agree with the orbit" in printed and "Mesh        agrees with the picture" in printed
    assert "Sampler     dpmpp lands at least as close" in printed
    assert len(trimesh.load("kept/prop.glb", force="mesh").faces) > 500 and Path("kept/views/20.png").exists()

    prop, views = made["props"][0], made["views"]
    mirrored = replace(prop, vertices=prop.vertices * np.float32([-1, 1, 1]), faces=prop.faces[:, ::-1].copy())
    assert not judge_mesh(replace(mirrored, uvs=prop.uvs[:, ::-1].copy()), views).sound
    assert not judge_mesh(prop, replace(views, rgba=views.rgba[..., [2, 1, 0, 3]])).sound


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(lambda frames: frames[:, :, ::-1], id="mirrored"),
        pytest.param(lambda frames: frames[::-1], id="turning the other way"),
        pytest.param(lambda frames: np.random.default_rng(0).integers(0, 256, frames.shape, np.uint8), id="noise"),
    ],
)
def test_the_full_check_fails_with_faulty_views(fault, capsys):
    assert run(lambda device: Pipeline("cpu", view_model=FaultyViews(fault)), *FULL) == 1
    assert "do not agree with the orbit" in capsys.readouterr().out


def test_the_example_is_found_in_a_checkout_and_is_lopsided_enough_to_show_mirroring():
    assert decode_picture(example_picture().read_bytes())[..., 3].any()
    views = read_views(example_picture().with_name("orbit"))
    assert judge_views(views).sound
    views.rgba[:-1] = views.rgba[:-1, :, ::-1]
    assert not judge_views(views).sound


def test_the_doctor_names_each_part(capsys):
    assert run(None, "doctor", "--device", "cpu", "--checkpoint", tiny_checkpoint("sv3d_u")) == 0
    states = {line[:12].strip(): line[12:] for line in capsys.readouterr().out.splitlines()}
    assert states["Device"].startswith("cpu") and states["SV3D"] == f"sv3d_u, {tiny_checkpoint('sv3d_u')}"
    assert states["Rasteriser"] == states["Encoder"] == "built-in"


@pytest.mark.parametrize(("status", "words"), [("login", "hf auth login"), ("download", "first run downloads it")])
def test_the_doctor_says_how_to_get_missing_weights(status, words, monkeypatch, capsys):
    monkeypatch.setattr(weights, "cached", lambda *_: None)
    monkeypatch.setattr(weights, "sv3d_status", lambda *_: status)
    assert run(None, "doctor") == 0
    printed = capsys.readouterr().out
    assert weights.SV3D_PAGE in printed and words in printed and "The first mesh downloads it" in printed


def test_the_doctor_tells_an_absent_library_from_a_broken_one(monkeypatch):
    def advice(installed, used):
        monkeypatch.setattr(doctor, "find_spec", lambda _: installed)
        return doctor._library("rasteriser", used, torch.device("cuda")).advice

    assert "research and evaluation only" in advice(False, "built-in")
    assert "does not load" in advice(True, "built-in")
    assert advice(True, "nvdiffrast") == ""
