"""Nothing is lost, and nothing runs twice to completion."""

import random
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager
from dataclasses import replace

import psutil
import pytest
import zmq

from backend_process import tick_until
from light_backend import LightBackend, generate, outcome, props, reach, run, submit, wait
from light_pipeline import Act, png, request
from orbitmesh.events import Notice, Progress
from orbitmesh.service import store
from orbitmesh.service.uploads import Uploads
from orbitmesh_protocol import codec
from orbitmesh_protocol.client import Client
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.keys import key_pair
from orbitmesh_protocol.messages import Job, Refused

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process controls")


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("act", "cause", "replaced"),
    [
        (Act.BUG, "ZeroDivisionError", True),
        (Act.REFUSE, "The views show no object.", False),
    ],
)
def test_a_failed_job_says_why_keeps_its_views_and_lets_the_next_run(client, backend, act, cause, replaced):
    run(client)
    workers = backend.workers()
    bad, good = submit(client, act), submit(client)
    job = outcome(client, bad)
    assert job.state == "failed" and cause in job.error
    assert props(client, outcome(client, good))
    again = wait(client, client.submit(views_of=bad, mesh_options=request()["mesh_options"]))
    assert props(client, outcome(client, again.id))
    assert (backend.workers() != workers) == replaced


def test_a_killed_workers_job_is_tried_again(start):
    backend, client = start()
    killed, queued = submit(client, Act.GATED), submit(client)
    reach(client, killed)
    backend.workers()[0].kill()
    reach(client, killed, lambda job: "lack of memory" in job.notices[-1])
    backend.open_gate()
    assert props(client, outcome(client, killed))
    assert props(client, outcome(client, queued))
    started = backend.count("warm")
    backend.workers()[0].kill()  # an idle one is replaced too
    tick_until(client, lambda: backend.count("warm") > started)
    assert props(client, run(client))


def test_cancel_frees_a_worker_that_does_not_listen(client, backend):
    stuck, queued = submit(client, Act.HANG), submit(client)
    reach(client, stuck)
    (worker,) = backend.workers()
    wait(client, client.cancel(stuck))
    assert props(client, outcome(client, queued)) and gone(worker)
    assert outcome(client, stuck).state == "cancelled"


def test_a_worker_says_why_it_is_a_cpu_that_nobody_asked_for(start):
    _, client = start(devices=None)
    tick_until(client, lambda: client.server and client.server.devices[0].state == "idle")
    assert "no NVIDIA GPU" in client.server.devices[0].problem


def test_a_worker_that_cannot_start_fails_jobs_with_its_reason(start):
    _, client = start(devices=["missing"])
    for _ in range(2):
        assert "could not start. There is no device missing." in run(client).error


@linux
def test_a_killed_server_takes_up_its_jobs_and_the_client_carries_on(start):
    backend, client = start()
    done, running, queued = run(client), submit(client, Act.GATED), submit(client, lods=1)
    reach(client, running)
    watch, instance, (worker,) = client.watch(running), client.server.instance, backend.workers()
    worker.suspend()  # even a worker that can run no code of its own must die
    backend.kill()
    tick_until(client, lambda: gone(worker) and client.fault == "not_listening")
    late = client.submit(**request())

    backend.open_gate()
    backend.start()
    assert props(client, wait(client, watch)) and client.server.instance != instance
    assert len(props(client, outcome(client, queued))) == 2
    assert props(client, outcome(client, wait(client, late).id))
    assert outcome(client, done.id) == done and props(client, done)
    assert backend.count("views") == backend.count("props") == 4


def test_the_command_line_waits_for_a_killed_server(start, tmp_path):
    (backend, _), notices = start(), []

    def report(event):
        if isinstance(event, Notice):
            notices.append(event.text)
            if "Nothing is listening" in event.text:
                backend.open_gate()
                backend.start()
        elif isinstance(event, Progress) and event.stage == "fine" and not (backend.marks / "go").exists():
            backend.kill()

    assert generate(backend, tmp_path / "prop.glb", Act.GATED, report) == 0
    assert (tmp_path / "prop.glb").exists() and notices[-1] == "The backend is back."
    assert backend.count("views") == backend.count("props") == 1


def test_a_result_written_just_before_the_server_died_is_not_made_again(start):
    backend, client = start()
    job = run(client)
    backend.kill()
    with closing(sqlite3.connect(backend.data_dir / "jobs.sqlite")) as database, database:
        database.execute("UPDATE jobs SET record = ?", (codec.to_json(Job(job.id, job.spec, job.number)),))
    backend.start()
    again = outcome(client, job.id)
    assert (again.state, again.cutout, again.views, again.props) == ("done", job.cutout, job.views, job.props)
    assert backend.count("views") == backend.count("props") == 1


def test_transfers_go_on_across_a_restart(start):
    backend, client = start()
    job = run(client, texture_size=2048)
    download, upload = client.download(job.id, job.props[0]), client.submit(**request(picture=png(2000)))
    tick_until(client, lambda: download.fraction and upload.fraction)
    backend.kill()
    assert not upload.done
    backend.start()
    assert wait(client, download).endswith(png(2048))
    assert props(client, outcome(client, wait(client, upload).id))


@contextmanager
def lossy_relay(address):
    """Stands between a client and its server, and drops a fifth of the messages each way."""
    context, stop, dropped, chance = zmq.Context(), threading.Event(), [], random.Random(0)
    front, back = context.socket(zmq.DEALER), context.socket(zmq.DEALER)
    front.curve_server, front.curve_secretkey = True, key_pair(address.token, "server")[1]
    back.curve_serverkey = key_pair(address.token, "server")[0]
    back.curve_publickey, back.curve_secretkey = key_pair(address.token, "client")
    port = front.bind_to_random_port("tcp://127.0.0.1")
    front.sndtimeo = 1000
    back.connect(f"tcp://{address.place}")

    def relay():
        while not stop.is_set():
            for source in zmq.select([front, back], [], [], 0.05)[0]:
                frame = source.recv()
                if chance.random() < 0.2:
                    dropped.append(source is back)
                else:
                    (back if source is front else front).send(frame)

    thread = threading.Thread(target=relay)
    thread.start()
    try:
        yield replace(address, port=port), dropped
    finally:
        stop.set()
        thread.join()
        context.destroy(0)


def test_dropped_requests_and_replies_cost_nothing(backend):
    before = backend.count("props")
    with lossy_relay(backend.address) as (address, dropped), Client(address) as client:
        for _ in range(3):
            job = run(client, picture=png(200), texture_size=384)
            assert props(client, job)[0].albedo == png(384)
            assert wait(client, client.mark_fetched(job.id)).fetched
    assert dropped.count(True) > 3 and dropped.count(False) > 3
    assert backend.count("props") == before + 3


@linux
def test_a_full_disk_refuses_new_jobs_and_loses_no_work(start):
    backend, client = start()
    done, running, cancelled = run(client), submit(client, Act.GATED), submit(client)
    reach(client, running)
    processes = [psutil.Process(backend.process.pid), *backend.workers()]

    def limit_files(size):  # past this size every write fails, as on a full disk
        for process in processes:
            process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    limit_files(0)
    with pytest.raises(Refused, match="disk is full"):
        submit(client)
    with pytest.raises(Refused, match="full"):
        wait(client, client.submit(views_of=done.id, mesh_options=done.spec.mesh_options))
    assert wait(client, client.cancel(cancelled)).state == "cancelled"
    backend.open_gate()
    reach(client, running, lambda job: "disk is full" in job.notices[-1])
    assert props(client, done)

    limit_files(psutil.RLIM_INFINITY)
    job = outcome(client, running)
    assert props(client, job) and "disk is full" not in job.notices[-1]
    backend.kill()
    backend.start()
    assert [job.state for job in wait(client, client.list_jobs())] == ["cancelled", "done", "done"]
    assert backend.count("props") == 2


def test_at_the_quota_only_fetched_results_make_way(start):
    _, client = start(limits={"quota_bytes": 2_000_000})
    first, second = run(client, texture_size=512), run(client, texture_size=512)
    with pytest.raises(Refused, match="nobody has fetched"):
        submit(client)
    assert props(client, first) and props(client, second)
    with pytest.raises(Refused, match="nobody has fetched"):
        submit(client)  # a download alone does not count as fetched
    wait(client, client.mark_fetched(second.id))
    third = run(client)
    assert [job.id for job in wait(client, client.list_jobs())] == [third.id, first.id]
    assert props(client, first)


def test_the_queue_and_uploads_have_limits(start):
    _, client = start(limits={"queue_length": 2, "upload_bytes": 100_000})
    with pytest.raises(Refused, match=r"at most 0\.1 MB"):
        submit(client, picture=png(200))
    running, _ = submit(client, Act.GATED), submit(client, Act.GATED)
    with pytest.raises(Refused, match="queue is full"):
        submit(client)
    wait(client, client.cancel(running))
    assert submit(client)


def test_a_nearly_full_disk_refuses_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SPARE_BYTES", 2**60)
    with closing(store.Store(tmp_path, 10**9)) as jobs, pytest.raises(Refused, match="disk is full"):
        jobs.make_room(1)


def test_a_store_in_use_damaged_or_of_another_format_is_refused(backend, tmp_path):
    with pytest.raises(OrbitmeshError, match="Another orbitmesh server"):
        store.Store(backend.data_dir, 1)
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(OrbitmeshError, match="format 99"):
        store.Store(tmp_path, 1)
    (tmp_path / "jobs.sqlite").write_bytes(b"rubbish" * 100)
    with pytest.raises(OrbitmeshError, match="Cannot open the job store"):
        store.Store(tmp_path, 1)


def test_other_files_in_the_data_folder_are_left_alone(tmp_path):
    theirs = [tmp_path / folder / ("a" * 32) for folder in ("uploads", "jobs")]
    for path in theirs:
        path.parent.mkdir()
        path.write_text("mine")
    store.Store(tmp_path, 1).close()
    Uploads(tmp_path / "uploads")
    assert [path.read_text() for path in theirs] == ["mine", "mine"]


def test_a_port_in_use_is_reported(backend, tmp_path):
    second = LightBackend(tmp_path)
    second.address = backend.address
    with pytest.raises(RuntimeError, match=f"Cannot listen at {backend.address.place}"):
        second.start()
