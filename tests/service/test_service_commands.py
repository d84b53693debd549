"""The command line against a real server."""

import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from PIL import Image

from backend_process import tick_until
from light_backend import generate, outcome, reach, run, submit, wait
from light_pipeline import Act, png, request
from orbitmesh.cli import main
from orbitmesh.cli.arguments import build_parser
from orbitmesh.events import Notice, Progress
from orbitmesh.inputs.packed_views import unpack_views
from orbitmesh_protocol import keys
from orbitmesh_protocol.client import Client
from orbitmesh_protocol.errors import OrbitmeshError

PROGRAM = [sys.executable, "-m", "orbitmesh"]


@pytest.fixture
def at_home(backend, monkeypatch):
    monkeypatch.setenv("ORBITMESH_HOME", str(backend.home))


def newest(client):
    return wait(client, client.list_jobs())[0]


def test_a_result_counts_as_fetched_only_once_it_is_saved(backend, client, tmp_path, capsys):
    output, events, made = tmp_path / "prop.glb", [], backend.count("props")
    assert generate(backend, output, listen=lambda _: output.mkdir(exist_ok=True)) == 1
    job, message = newest(client), capsys.readouterr().err
    assert job.state == "done" and not job.fetched
    assert f"jobs fetch {job.id[:8]}" in message and backend.address.token not in message

    output.rmdir()
    assert generate(backend, output, listen=events.append) == 0
    assert newest(client).fetched and backend.count("props") == made + 1
    assert events.count(Notice("The views are stand-ins.")) == 1


def test_views_come_back_without_loss(backend, client, at_home, tmp_path):
    (tmp_path / "a.png").write_bytes(png())
    folder = tmp_path / "views"
    assert main(["views", str(tmp_path / "a.png"), "-o", str(folder), "--size", "64", "--backend", "local"]) == 0
    job = newest(client)
    drawn = unpack_views(wait(client, client.download(job.id, job.viewset)))
    assert np.array_equal([Image.open(folder / f"{view:02}.png") for view in range(21)], drawn.rgba)
    assert job.fetched and not (folder / ".orbitmesh").exists()


def test_an_interrupt_cancels_the_job(backend, client, tmp_path):
    def interrupt(event):
        if isinstance(event, Progress) and event.stage == "fine":
            raise KeyboardInterrupt

    assert generate(backend, tmp_path / "prop.glb", Act.GATED, interrupt) == 130
    assert newest(client).state == "cancelled"


@pytest.mark.skipif(sys.platform == "win32", reason="has no signals")
@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM"])
def test_the_job_of_a_killed_client_goes_on_and_can_be_fetched(backend, client, at_home, tmp_path, how, capsys):
    (tmp_path / "chair.png").write_bytes(png())
    known, output = {job.id for job in wait(client, client.list_jobs())}, tmp_path / "chair.glb"
    options = ["--size", "64", "--texture-size", "64", "--seed", str(int(Act.GATED)), "--backend", "local"]
    with subprocess.Popen([*PROGRAM, "generate", tmp_path / "chair.png", "-o", output, *options]) as process:
        try:
            (job_id,) = tick_until(client, lambda: {job.id for job in wait(client, client.list_jobs())} - known)
            reach(client, job_id)
            assert not has_torch(process.pid) and not has_torch(backend.process.pid)
        finally:
            process.send_signal(getattr(signal, how))
    assert wait(client, client.status(job_id)).state == "running" and not output.exists()

    assert main(["jobs", "finish", job_id[:8]]) == 0
    outcome(client, job_id)
    assert main(["jobs"]) == 0 and "done early, not fetched" in capsys.readouterr().out.splitlines()[0]
    assert main(["jobs", "fetch", job_id[:8], "-o", str(output)]) == 0
    assert output.read_bytes()[:4] == b"glTF" and newest(client).fetched


def has_torch(pid):
    return sys.platform == "linux" and any("libtorch" in found.path for found in psutil.Process(pid).memory_maps())


def test_jobs_are_listed_as_text_fetched_as_views_cancelled_and_deleted(backend, client, tmp_path, capsys):
    (tmp_path / "address").write_text(backend.address.line() + "\n")
    there = ["--backend", f"@{tmp_path / 'address'}"]
    done = run(client)
    assert main(["jobs", "fetch", done.id, "-o", str(tmp_path / "views"), *there]) == 0
    assert len(list((tmp_path / "views").glob("*.png"))) == 21
    assert not newest(client).fetched, "its mesh has not been fetched"

    job_id = wait(client, client.submit(**request(Act.GATED), name="red\x1b[31m\nchair")).id
    assert main(["jobs", "cancel", job_id, *there]) == main(["jobs", *there]) == 0
    line = next(line for line in capsys.readouterr().out.splitlines() if line.startswith(job_id[:8]))
    assert "cancelled" in line and line.endswith(r"red\x1b[31m\nchair")
    assert main(["jobs", "delete", job_id, *there]) == 0
    assert main(["jobs", "delete", job_id, *there]) == 1 and "0 jobs" in capsys.readouterr().err


def test_a_failed_job_or_a_missing_server_ends_the_command(backend, tmp_path, monkeypatch, capsys):
    assert generate(backend, tmp_path / "prop.glb", Act.REFUSE) == 1
    assert "show no object. The views are kept" in capsys.readouterr().err
    monkeypatch.setenv("ORBITMESH_HOME", str(tmp_path))
    assert main(["jobs"]) == 1 and "orbitmesh serve" in capsys.readouterr().err


def test_serve_address_and_new_token(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ORBITMESH_HOME", str(tmp_path))
    command = [*PROGRAM, "serve", "--listen", "127.0.0.1:0", "--quota", "0.001", "--queue-length", "7"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, Client() as client:
        try:
            limits = tick_until(client, lambda: client.server).limits
            assert (limits.quota_bytes, limits.queue_length) == (10**6, 7)
            with pytest.raises(OrbitmeshError, match="GB for jobs"):
                submit(client, picture=png(600))
            assert main(["address"]) == 0
            assert keys.Address.parse(capsys.readouterr().out) == client.address
        finally:
            process.terminate()
        log = process.communicate()[1]
    assert process.returncode == 0 and "Listening at 127.0.0.1" in log and client.address.token not in log
    assert main(["new-token"]) == 0 and keys.read_token(tmp_path) != client.address.token


def test_the_default_is_loopback_and_a_wildcard_is_printed_as_a_name(tmp_path, monkeypatch, capsys):
    assert build_parser().parse_args(["serve"]).listen == "127.0.0.1:7421"
    monkeypatch.setenv("ORBITMESH_HOME", str(tmp_path))
    monkeypatch.setattr("socket.gethostname", lambda: "studio")
    keys.LocalServer("0.0.0.0", 9000, "key").write(tmp_path)
    assert main(["address"]) == 0 and capsys.readouterr().out.endswith("@studio:9000\n")
    assert keys.local_address().place == "127.0.0.1:9000"
