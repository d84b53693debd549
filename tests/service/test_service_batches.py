"""A batch on a server that is full, goes away or changes its token."""

import signal
import sys
from pathlib import Path

import pytest

from light_backend import reach, submit
from light_pipeline import Act, png
from orbitmesh.batch import batch
from orbitmesh.cli import many
from orbitmesh.cli.progress import Display
from orbitmesh.events import Notice, Progress
from orbitmesh.service import attend
from orbitmesh_protocol import keys
from running_cli import run


@pytest.fixture
def run_batch(tmp_path, monkeypatch):
    """Runs a batch of four pictures, and calls `listen` with each of its events."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for number in range(4):
        Path(f"in/{number}.png").write_bytes(png(seed=number))

    def run_batch(backend, listen, act=Act.PLAIN):
        monkeypatch.setattr(Display, "__call__", lambda _, event, subject="": listen(event))
        options = ["--size", 64, "--texture-size", 64, "--seed", int(act), "--backend", backend.address.line()]
        return run(None, "generate", "in", "-o", "out", *options)

    return run_batch


def still_trying(event):
    return isinstance(event, Notice) and "Still trying" in event.text


def stop_before_the_third_picture(backend, monkeypatch):
    """Between two pictures no request is under way, so the next one meets the outage with a new connection."""
    check_writable = batch.check_writable

    def check(path):
        if path.name == "2.glb":
            backend.kill()
        check_writable(path)

    monkeypatch.setattr(batch, "check_writable", check)


def test_a_batch_waits_for_room_in_a_full_queue(start, run_batch, monkeypatch):
    monkeypatch.setattr(many, "QUEUE_FULL_RETRY_S", 0.05)
    backend, client = start(limits={"queue_length": 1})
    reach(client, submit(client, Act.GATED))
    assert run_batch(backend, lambda event: event == Progress("queue", 0, 1) and backend.open_gate()) == 0
    assert backend.count("props") == 5


def test_a_batch_sits_out_an_outage_between_two_pictures(start, run_batch, monkeypatch):
    backend, _ = start()
    stop_before_the_third_picture(backend, monkeypatch)
    once = iter([backend.start])
    assert run_batch(backend, lambda event: still_trying(event) and next(once, lambda: None)()) == 0
    assert len(list(Path("out").glob("*.glb"))) == 4


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_a_batch_that_cannot_send_can_be_stopped(start, run_batch, monkeypatch):
    backend, _ = start()
    stop_before_the_third_picture(backend, monkeypatch)
    monkeypatch.setattr(attend.Attendant, "try_to", lambda *_: False)  # spares the test its three seconds
    once = iter([signal.SIGTERM])
    assert run_batch(backend, lambda event: still_trying(event) and signal.raise_signal(next(once, 0))) == 130


def test_a_new_token_ends_a_waiting_batch_and_leaves_its_jobs(start, run_batch, monkeypatch, capsys):
    monkeypatch.setattr(attend, "SHUT_OUT_S", 0.1)
    backend, _ = start()

    def listen(event):
        if isinstance(event, Progress) and event.stage == "fine" and keys.read_token(backend.home) == token:
            keys.make_token(backend.home, replace=True)

    token = backend.address.token
    assert run_batch(backend, listen, Act.GATED) == 1
    printed = capsys.readouterr()
    assert "does not accept this token" in printed.err
    assert "2 still to do" in printed.out and "The job continues on the backend" in printed.out
