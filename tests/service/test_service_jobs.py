"""What a job offers when nothing goes wrong."""

import io
import uuid

import numpy as np
import pytest
from PIL import Image

from backend_process import tick_until
from light_backend import outcome, props, reach, run, submit, wait
from light_pipeline import Act, png, request
from orbitmesh.inputs.packed_views import unpack_views
from orbitmesh.inputs.picture import on_white
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Refused
from orbitmesh_protocol.options import MeshOptions
from orbitmesh_protocol.prop import Prop


def test_hello_tells_devices_weights_and_limits(client):
    tick_until(client, lambda: client.server and client.server.devices[0].state == "idle")
    assert [device.name for device in client.server.devices] == ["CPU"]
    assert client.server.weights_of("sv3d_p").status == "ready"
    assert client.server.weights_of("sv3d_u").page.startswith("https://huggingface.co/")
    assert client.server.limits.picture_pixels >= 45_000_000


def test_a_job_offers_cutout_views_previews_and_lods(client, backend):
    file = io.BytesIO()
    picture = Image.new("RGBA", (64, 64), (200, 30, 30, 128))
    picture.putpixel((9, 9), (196, 34, 30, 128))  # or it would be blank
    picture.save(file, "PNG")
    job = run(client, picture=file.getvalue(), lods=2)

    def get(blob):
        return wait(client, client.download(job.id, blob))

    assert (job.state, job.fraction, job.notices) == ("done", 1, ("The views are stand-ins.",))
    views = unpack_views(get(job.viewset))
    assert np.array_equal(Image.open(io.BytesIO(get(job.cutout))), views.rgba[0])
    assert len(job.views) == 21
    assert np.allclose(Image.open(io.BytesIO(get(job.views[-1]))), on_white(views.rgba[-1]), atol=3)
    assert Image.open(io.BytesIO(get(job.sheet))).size == (7 * 64, 3 * 64)
    assert [Prop.from_bytes(get(blob)).vertices.max() for blob in job.previews] == [1, 2, 3]
    assert [prop.vertices.max() for prop in props(client, job)] == [97, 48.5, 24.25]
    assert backend.count("warm") == 1


def test_a_mesh_from_earlier_or_uploaded_views_is_the_same_mesh(client, backend):
    whole, first = run(client), run(client, mesh=False)
    assert first.state == "done" and first.views and not first.props
    packed, drawn = wait(client, client.download(first.id, first.viewset)), backend.count("views")
    options = whole.spec.mesh_options
    later = wait(client, client.submit(views_of=first.id, mesh_options=options))
    wait(client, client.delete(first.id))
    uploaded = wait(client, client.submit(viewset=packed, mesh_options=options))
    assert outcome(client, later.id).props == outcome(client, uploaded.id).props == whole.props
    assert backend.count("views") == drawn


def test_large_files_travel_whole_in_both_directions(client):
    picture = png(1100)
    job = run(client, picture=picture, texture_size=1024)
    assert job.spec.picture.size == len(picture) > 4_000_000
    assert props(client, job)[0].albedo == png(1024)


def test_jobs_queue_in_order_and_cancel_or_finish(client, backend):
    running, second, third = submit(client, Act.GATED), submit(client, Act.GATED), submit(client)
    job = reach(client, running, lambda job: job.stage == "fine" and job.seconds_left)
    assert 0 < job.fraction < 1 and len(job.previews) == 3
    assert [wait(client, client.status(job_id)).ahead for job_id in (second, third)] == [1, 2]
    for early in (client.finish(third), client.mark_fetched(running)):
        with pytest.raises(Refused) as refusal:
            wait(client, early)
        assert refusal.value.code == "too_early"

    workers = backend.workers()
    cancelled = wait(client, client.cancel(running))
    assert cancelled.state == "cancelled" and cancelled.views and not cancelled.props
    assert reach(client, second).can_finish
    assert wait(client, client.finish(second)).finishing
    assert props(client, outcome(client, second)) and props(client, outcome(client, third))
    assert wait(client, client.cancel(third)).state == "done"
    assert wait(client, client.status(running)).state == "cancelled"
    assert backend.workers() == workers, "a job that heeds a cancel leaves the models loaded"


def test_deleting_a_running_job_leaves_nothing(client, backend):
    job_id = submit(client, Act.GATED)
    reach(client, job_id)
    wait(client, client.delete(job_id))
    wait(client, client.delete(job_id))
    assert run(client).state == "done"
    assert not list(backend.data_dir.rglob(job_id))
    with pytest.raises(Refused, match="no such job"):
        wait(client, client.status(job_id))


def test_the_list_has_every_job_with_its_name_note_and_options(client, backend):
    names = ["../../x'); DROP TABLE jobs;--", "椅子 \udcff\n", *map(str, range(7))]
    ids = [wait(client, client.submit(**request(triangles=777), name=name, note="{}")).id for name in names]
    outcome(client, ids[-1])
    with backend.client() as other:
        listed = wait(other, other.list_jobs())
    assert [job.number for job in listed] == sorted({job.number for job in listed}, reverse=True)
    assert [(job.id, job.spec.name) for job in listed[:9]] == list(zip(ids, names, strict=True))[::-1]
    assert {(job.spec.note, job.spec.mesh_options.triangles) for job in listed[:9]} == {("{}", 777)}


def test_a_repeated_submission_is_one_job_even_after_deletion(client, backend):
    job_id, before = uuid.uuid4().hex, backend.count("props")
    for call in [client.submit(**request(), job_id=job_id) for _ in range(3)]:
        wait(client, call)
    outcome(client, job_id)
    assert wait(client, client.submit(**request(), job_id=job_id)).state == "done"
    with pytest.raises(Refused, match="already has this id"):
        wait(client, client.submit(**request(lods=1), job_id=job_id))
    wait(client, client.delete(job_id))
    with pytest.raises(Refused, match="deleted"):
        wait(client, client.submit(**request(), job_id=job_id))
    assert backend.count("props") == before + 1


def test_bad_input_is_refused_at_submission_or_fails_by_name(client, backend):
    huge = io.BytesIO()
    Image.new("1", (10_000, 9_000)).save(huge, "PNG")
    for picture, cause in ((b"plain text", "not an image"), (huge.getvalue(), "megapixels")):
        with pytest.raises(Refused, match=cause):
            submit(client, picture=picture)
    assert not list((backend.data_dir / "uploads").iterdir())
    job = wait(client, client.submit(viewset=b"no views", mesh_options=MeshOptions()))
    assert "damaged" in outcome(client, job.id).error


def test_a_blank_picture_fails_before_any_weights_are_fetched(client, backend):
    blank, prepared = io.BytesIO(), backend.count("prepare")
    Image.new("RGB", (64, 64), "white").save(blank, "PNG")
    assert "is blank" in run(client, picture=blank.getvalue()).error
    assert backend.count("prepare") == prepared


def test_a_file_damaged_on_the_server_is_noticed(client, backend):
    job = run(client)
    (backend.data_dir / "jobs" / job.id / job.props[0].sha256).write_bytes(bytes(job.props[0].size))
    with pytest.raises(OrbitmeshError, match="damaged"):
        props(client, job)


def test_each_device_has_its_own_worker(start):
    backend, client = start(devices=["one", "two", "missing"])
    for job_id in [submit(client, Act.GATED) for _ in range(2)]:
        reach(client, job_id)
    expected = [("ONE", "busy"), ("TWO", "busy"), ("", "failed")]
    tick_until(client, lambda: [(device.name, device.state) for device in client.server.devices] == expected)
    assert len(backend.workers()) == 2
