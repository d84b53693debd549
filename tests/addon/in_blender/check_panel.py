"""What the panel says."""

import os
import re

import bpy
import pytest
from drawn_panel import drawn, shown
from extension import (
    DOWNLOADING,
    GATED,
    MODULE,
    REFUSED,
    draw,
    generate,
    meshes,
    open_entry,
    part,
    pump,
    runtime,
    settings,
    settle,
)

from orbitmesh_protocol.client import Client
from orbitmesh_protocol.keys import Address
from orbitmesh_protocol.messages import Device, ServerInfo, WeightsStatus
from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import Orbit


@pytest.fixture
def no_jobs(light):
    jobs = runtime().jobs
    pump(lambda: not jobs._replies)
    for job_id in list(jobs.entries):
        bpy.ops.orbitmesh.delete(job=job_id)


def test_first_use_names_each_next_step_and_offers_every_setting():
    pump(lambda: "Open Preferences" in shown() or "Start Backend" in shown())
    fields = ("Quality", "Seed", "Triangles", "Texture Size", "Extra LODs", "Origin", "Set Height")
    fields += ("Sampler", "Underside", "Symmetric", "Topology", "Collision Hulls", "Straighten", "Picture's Elevation")
    for words in ("Open a picture", "Add Orbit", *fields):
        assert words in shown()


def test_open_preferences_names_the_add_on(monkeypatch):
    monkeypatch.setattr(runtime().backend, "status", lambda: part("backend").Status("", "ERROR", action="preferences"))
    assert drawn().module == MODULE


def test_the_path_is_described_or_its_fault_is():
    draw([(0, -2), (2, 0), (0, 2)])
    pump(lambda: "Picture's Elevation" in shown() and "10 of 21 cameras are filled in." in shown(), 10)
    settings().path.data.splines.clear()
    pump(lambda: "The path is empty. Draw one line" in shown(), 10)


def test_weights_are_seen_downloading(no_jobs, gate):
    settings().seed = DOWNLOADING
    entry = generate(views_only=True)
    pump(lambda: "Weights 3.0 of 9.0 GB" in shown(), 60)
    gate.touch()
    settle(entry)


def test_a_running_job_shows_its_time_left_and_the_prop_its_settings(no_jobs, gate):
    settings().seed = GATED
    entry = generate()
    pump(lambda: re.search(r": CPU.*Cancel Job Refining, \d+ (s|min) left Finish Now", shown()), 60)
    gate.touch()
    settle(entry)
    (bpy.context.view_layer.objects.active,) = meshes()
    assert "Import" in shown() and "Picture known.png Seed 1 Quality Standard Sampler DPM++" in shown()
    assert "Symmetric Off Triangles 20000 Topology Triangles Texture Size 256 px" in shown()
    assert "Export…" not in shown()
    meshes()[0].select_set(True)
    assert "Engine Format Export…" in shown()


def test_rows_of_one_picture_say_how_they_differ(no_jobs):
    first = settle(generate())
    assert "Triangles 20000" not in shown()
    settings().triangles = 800
    bpy.ops.orbitmesh.build(job=first.id)
    settle(open_entry())
    assert "Triangles 20000" in shown() and "Triangles 800" in shown() and "Seed 0" not in shown()
    settings().seed, settings().elevation = 42, 0
    settle(generate(views_only=True))
    assert "Seed 42, Path from 0° (-30° to 30°)" in shown() and "Seed 0, Triangles 800, Path from 10°" in shown()


def test_views_are_shown_and_only_the_chosen_picture_can_be_rerolled(no_jobs, pictures):
    settle(generate(views_only=True))
    assert "Build Prop Re-roll" in shown()
    assert len(drawn().icons) == 4  # the picture, the cut-out, one view and all 21
    bpy.ops.orbitmesh.open_picture(filepath=str(pictures / "deep.png"))
    assert "Build Prop" in shown() and "Re-roll" not in shown()


@pytest.fixture
def colleague(pictures, tmp_path):
    """Submits a job from another account."""
    spec = {"picture": (pictures / "known.png").read_bytes(), "orbit": Orbit.named(), "view_options": ViewOptions()}
    with Client(Address.parse(os.environ["LIGHT_ADDRESS"]), tmp_path) as client:

        def submit(seed):
            job = client.wait(client.submit(**spec, mesh_options=MeshOptions(seed=seed, texture_size=64)), 60)
            bpy.ops.orbitmesh.refresh()
            return pump(lambda: runtime().entry(job.id), 60)

        yield submit


def test_a_colleagues_job_can_be_looked_at_but_not_finished_or_given_up(no_jobs, colleague, gate):
    theirs = colleague(GATED)
    pump(lambda: theirs.job.can_finish, 60)
    assert "Someone else's" in shown() and "Finish Now" not in shown()
    gate.touch()
    bpy.ops.orbitmesh.fetch(job=settle(theirs).id)
    settle(theirs)
    client = runtime().backend.client
    assert meshes() and not client.wait(client.status(theirs.id), 60).fetched


def test_our_job_is_followed_behind_a_colleagues_older_ones(no_jobs, colleague, gate):
    running, *_ = (colleague(GATED) for _ in range(3))
    pump(lambda: running.job.can_finish, 60)
    settings().seed = GATED
    ours = generate()
    pump(lambda: ours.job, 60)
    assert shown().index("known.png") < shown().index("Unnamed")
    bpy.ops.orbitmesh.cancel(job=running.id)
    pump(lambda: "Finish Now" in shown(), 60)
    bpy.ops.orbitmesh.finish(job=ours.id)
    settle(ours)
    assert "Finished early" in shown() and meshes()[0]["orbitmesh"]["finished_early"]


def test_clearing_removes_only_our_cancelled_and_failed_jobs(no_jobs, colleague):
    kept = {settle(generate()).id, settle(colleague(REFUSED)).id}
    settings().seed = REFUSED
    for _ in range(2):
        settle(generate())
    assert "Clear Cancelled and Failed" in shown()
    bpy.ops.orbitmesh.clear()
    jobs = runtime().jobs
    pump(lambda: not jobs._replies, 60)
    assert set(jobs.entries) == {job.id for job in jobs.client.wait(jobs.client.list_jobs(), 60)} == kept


def test_a_card_that_cannot_be_used_is_explained_before_the_weights():
    device, weights = Device("CPU", "idle", "Update the driver."), WeightsStatus("sv3d_p", "login", "")
    server = ServerInfo("", "", (device,), (weights,), None)
    assert part("backend")._server_status(server, None).advice == "Update the driver."


def test_a_failure_is_shown_with_its_reason(no_jobs):
    settings().seed = REFUSED
    settle(generate())
    assert "The views show no object." in shown()
