"""job_store_v1.zip is the data folder of a server of release 0.1.0, killed during a job, with what a client saw of it.

Never write it anew: every later release must open it whole.
"""

import hashlib
import json
import zipfile
from pathlib import Path

import pytest

from light_backend import LightBackend, outcome, props, wait
from orbitmesh.inputs.packed_views import unpack_views
from orbitmesh_protocol import codec
from orbitmesh_protocol.messages import Refused


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    with zipfile.ZipFile(Path(__file__).with_name("job_store_v1.zip")) as sample:
        sample.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def expected(folder):
    return json.loads((folder / "expected.json").read_bytes())


@pytest.fixture(scope="module")
def backend(folder):
    backend = LightBackend(folder)
    backend.open_gate()
    with backend:
        yield backend


@pytest.fixture(scope="module")
def client(backend):
    with backend.client() as client:
        yield client


@pytest.fixture(scope="module")
def jobs(client):
    """By name, once those that were unfinished have ended."""
    return {job.spec.name: outcome(client, job.id) for job in reversed(wait(client, client.list_jobs()))}


def holds(now, then):
    """Whether all that was stored is still there. Later releases add fields."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    return now == then


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_every_job_is_there_and_those_that_had_ended_are_as_they_were(jobs, expected):
    states = ["done"] * 4 + ["failed", "cancelled", "running", "queued", "queued"]
    assert [then["state"] for then in expected["jobs"]] == states
    for job, then in zip(jobs.values(), expected["jobs"], strict=True):
        if then["state"] in ("running", "queued"):
            then = {key: then[key] for key in ("id", "spec", "number", "created")}
        assert holds(json.loads(codec.to_json(job)), then), job.spec.name


def test_its_views_were_drawn_by_euler_and_its_jobs_are_everyones(jobs, client):
    options = [job.spec.view_options for job in jobs.values() if job.spec.picture]
    assert len(options) == 7 and {(each.sampler, each.step_count) for each in options} == {("euler", 50)}
    assert all(client.owns(job) for job in jobs.values())


def test_every_file_downloads_and_views_and_props_read_as_they_did(jobs, client, expected):
    for job in jobs.values():
        for blob in job.blobs:
            wait(client, client.download(job.id, blob))
    job = jobs["done"]
    views, then = unpack_views(wait(client, client.download(job.id, job.viewset))), expected["views"]
    assert sha256(views.rgba.tobytes()) == then["rgba_sha256"]
    assert (views.camera_to_world.tolist(), views.fov_deg) == (then["camera_to_world"], then["fov_deg"])
    for prop, then in zip(props(client, job), expected["props"], strict=True):
        assert all(getattr(prop, name).tolist() == then[name] for name in ("vertices", "faces", "uvs"))
        assert sha256(prop.albedo) == then["albedo_sha256"]


def test_unfinished_jobs_go_on_from_their_last_stage(jobs, client, backend):
    assert all(props(client, jobs[name]) for name in ("running", "queued", "queued from uploaded views"))
    assert backend.count("views") == 1


def test_a_deleted_job_stays_deleted(jobs, client, expected):
    source = jobs["views only"]
    submission = client.submit(
        views_of=source.id, mesh_options=jobs["done"].spec.mesh_options, job_id=expected["deleted"]
    )
    with pytest.raises(Refused, match="deleted"):
        wait(client, submission)


def test_it_opens_a_second_time(jobs, client, backend):
    backend.stop()
    backend.start()
    assert wait(client, client.list_jobs())[::-1] == list(jobs.values())
