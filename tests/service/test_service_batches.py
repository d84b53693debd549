"""A batch on a server that is full, goes away or changes its token."""

import signal
import sys
from pathlib import Path

import pytest

from light_backend import generate, reach, submit
from light_pipeline import Act, png
from orbitmesh.events import Notice, Progress
from orbitmesh.remote import connection, runner
from orbitmesh_protocol import keys


@pytest.fixture
def run_batch(tmp_path, monkeypatch):
    """Runs a batch of four pictures, and calls `listen` with each of its events."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORBITMESH_HOME", str(tmp_path / "home"))
    Path("in").mkdir()
    for number in range(4):
        Path(f"in/{number}.png").write_bytes(png(seed=number))
    return lambda backend, listen, act=Act.PLAIN: generate(backend, "out", act, listen, source="in")


def still_trying(event):
    return isinstance(event, Notice) and "Still trying" in event.text


def outage_after_one_prop(backend, then):
    """A callback that kills the server between two pictures, and calls `then` once the batch has noticed."""
    once = iter([then])

    def listen(event):
        if event == Progress("batch", 1, 4):
            backend.kill()
        elif still_trying(event):
            next(once, lambda: None)()

    return listen


def test_a_batch_waits_for_room_in_a_full_queue(start, run_batch, monkeypatch):
    monkeypatch.setattr(runner, "QUEUE_FULL_RETRY_S", 0.05)
    backend, client = start(limits={"queue_length": 1})
    reach(client, submit(client, Act.GATED))
    assert run_batch(backend, lambda event: event == Progress("queue", 0, 1) and backend.open_gate()) == 0
    assert backend.count("props") == 5


def test_a_batch_sits_out_an_outage_between_two_pictures(start, run_batch):
    backend, _ = start()
    assert run_batch(backend, outage_after_one_prop(backend, backend.start)) == 0
    assert len(list(Path("out").glob("*.glb"))) == 4


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_a_batch_that_cannot_send_can_be_stopped(start, run_batch):
    backend, _ = start()
    assert run_batch(backend, outage_after_one_prop(backend, lambda: signal.raise_signal(signal.SIGTERM))) == 130


def test_a_new_token_ends_a_waiting_batch_and_leaves_its_jobs(start, run_batch, monkeypatch, capsys):
    monkeypatch.setattr(connection, "SHUT_OUT_S", 0.1)
    backend, _ = start()

    def listen(event):
        if isinstance(event, Progress) and event.stage == "fine" and keys.read_token(backend.home) == token:
            keys.make_token(backend.home, replace=True)

    token = backend.address.token
    assert run_batch(backend, listen, Act.GATED) == 1
    printed = capsys.readouterr()
    assert "does not accept this token" in printed.err
    assert printed.err.count("The job continues on the backend") == 2
