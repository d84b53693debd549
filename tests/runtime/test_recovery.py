"""The pipeline when memory runs out, or a model that it can do without does not load."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

import known_prop
from orbitmesh import pipeline as module
from orbitmesh.events import Notice, Progress
from orbitmesh.inputs.normals import MarigoldNormals
from orbitmesh.pipeline import Pipeline
from orbitmesh.runtime.recovery import RETRYING
from orbitmesh.sv3d.memory import Plan
from orbitmesh.sv3d.model import SV3D
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import Orbit
from tiny_checkpoint import tiny_checkpoint

FULL = "CUDA out of memory. Tried to allocate 2.00 GiB."
SMALL = ViewOptions(size=64, steps=1)


class Hungry(known_prop.KnownViews):
    """It fits only on the small plan, or never."""

    def __init__(self, fits="small"):
        self.fits, self.plan, self.attempts = fits, "roomy", []

    def allocate(self, plan):
        assert not any(tensor() is not None for tensor in self.attempts), "a failed attempt still holds its memory"
        tensor = torch.zeros(1)
        self.attempts.append(weakref.ref(tensor))
        if plan != self.fits:
            raise torch.OutOfMemoryError(FULL)

    def sample(self, image, orbit, **settings):
        self.allocate(self.plan)
        return super().sample(image, orbit, **settings)

    def distiller(self, image):
        plan = self.plan
        return lambda *step: self.allocate(plan)

    def use_less_memory(self):
        roomy, self.plan = self.plan == "roomy", "small"
        return roomy


def notices(events):
    return [event.text for event in events if isinstance(event, Notice)]


def best(**models):
    toy = known_prop.toy_presets()["draft"]
    preset = replace(toy, fine=replace(toy.fine, distill_steps=1), predict_normals=True)
    return Pipeline("cpu", presets={"standard": preset}, **models)


@pytest.fixture
def build(monkeypatch):
    """Runs a job with `stage(guides, report)` in place of the mesh's stages, and gives its result."""

    def run(pipeline, stage, report):
        monkeypatch.setattr(module, "reconstruct", lambda _, __, guides, *rest: stage(guides, rest[2]))
        monkeypatch.setattr(module, "build_props", lambda result, *_, **__: result)
        pipeline.prepare(None, MeshOptions(), report)
        return pipeline.props(known_prop.views(size=64), MeshOptions(), report)

    return run


@pytest.fixture
def marigold(monkeypatch):
    def predict(frames, view_done):
        for _ in frames:
            view_done()

    monkeypatch.setattr(MarigoldNormals, "load", lambda *_: predict)


def test_views_are_drawn_again_on_the_smaller_plan_and_keep_the_picture_at_full_size():
    events, pipeline = [], Pipeline("cpu", view_model=Hungry())
    views = pipeline.views(known_prop.picture(400), Orbit.named(), SMALL, events.append)
    assert notices(events) == [RETRYING] and views.rgba.shape == (21, 64, 64, 4)
    assert list(views.pictures) == [20] and len(views.pictures[20]) > 300


def test_there_is_one_retry():
    model = Hungry(fits=None)
    with pytest.raises(torch.OutOfMemoryError):
        Pipeline("cpu", view_model=model).views(known_prop.picture(), Orbit.named(), SMALL)
    assert len(model.attempts) == 2


def test_weights_that_do_not_fit_are_loaded_on_the_smaller_plan(monkeypatch):
    plans = []

    def load(path, plan):
        plans.append(plan.low_memory)
        if not plan.low_memory:
            raise torch.OutOfMemoryError(FULL)

    monkeypatch.setattr(Plan, "choose", Plan)
    monkeypatch.setattr(SV3D, "load", load)
    Pipeline("cpu", tiny_checkpoint()).prepare(SMALL, None)
    assert plans == [False, True]


@pytest.mark.parametrize("where", ["the mesh", "distillation"])
def test_the_view_model_makes_room_for_the_mesh(where, build, marigold):
    events, model, starts = [], Hungry(), []

    def stage(guides, report):
        starts.append(True)
        return guides.distill() if where == "distillation" else model.allocate(model.plan)

    build(best(view_model=model), stage, events.append)
    assert notices(events) == [RETRYING] and len(model.attempts) == 2
    assert len(starts) == (1 if where == "distillation" else 2)  # a finished mesh is not made again


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (OrbitmeshError("Could not download it."), "Could not download"),
        (torch.OutOfMemoryError(FULL), "GPU ran out of memory"),
        (OSError("The paging file is too small (os error 1455)"), "machine ran out of memory"),
        (ImportError("DLL load failed"), "DLL load failed"),
    ],
)
def test_an_optional_model_that_fails_to_load_costs_one_notice_a_job(error, words, build, monkeypatch):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(MarigoldNormals, "load", fail)
    monkeypatch.setattr(SV3D, "load", fail)
    pipeline = best(checkpoint=tiny_checkpoint())
    for _ in range(2):
        events = []
        guides = build(pipeline, lambda guides, _: guides, events.append)
        assert guides.normals is None and guides.distill is None
        first, second = notices(events)
        assert "without the normal prior" in first and "without score distillation" in second
        assert words in first and words in second


def test_marigold_is_fetched_before_the_work_and_its_download_can_be_cancelled(monkeypatch):
    def cancel(event):
        if event == Progress("download", 1, 2):
            raise InterruptedError

    monkeypatch.setattr(MarigoldNormals, "load", lambda _, report: report(Progress("download", 1, 2)))
    with pytest.raises(InterruptedError):
        best(view_model=Hungry()).prepare(None, MeshOptions(), cancel)


def test_marigold_shows_life_after_every_view(build, marigold):
    def stage(guides, report):
        report(Progress("fine", 0, 9))
        guides.normals(np.zeros((3, 8, 8, 3), np.uint8))

    events = []
    build(best(view_model=Hungry()), stage, events.append)
    assert events.count(Progress("fine", 0, 9)) == 4
