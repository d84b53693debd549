"""A command that is stopped while its jobs run on a server, and then run again."""

import os
import signal
import sys
from pathlib import Path

import pytest

from colour_pipeline import mesh_colours, write_picture
from light_backend import outcome, reach, wait
from running_cli import names, run, started

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")

BATCH = ("generate", "in", "-o", "out", "--backend", "local")


@pytest.fixture
def client(journal, tmp_path, monkeypatch):
    """Of a server on which the first blue mesh goes on until it is told to stop."""
    monkeypatch.chdir(tmp_path)
    for colour in ("blue", "green"):
        write_picture(Path(f"in/{colour}.png"), colour)
    with journal.server(tmp_path / "backend", {"blue": "hang once"}) as backend, backend.client() as client:
        monkeypatch.setenv("ORBITMESH_HOME", str(backend.home))
        yield client


def jobs(client):
    return sorted(wait(client, client.list_jobs()), key=lambda job: job.spec.name)


def stop(client, journal, how, command=BATCH, count=2):
    with started(None, *command) as process:
        journal.wait_for("props")
        while len(jobs(client)) < count:
            client.idle()
        os.killpg(process.pid, getattr(signal, how))
        return process.communicate()[1]


@pytest.mark.parametrize("how", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_a_stopped_batchs_jobs_go_on_and_a_rerun_fetches_them(client, journal, how):
    stop(client, journal, how)
    assert [job.state for job in jobs(client)] == ["running", "queued"]
    journal.add("go on")
    assert run(None, *BATCH) == 0
    assert mesh_colours("out") == {"blue.glb": "blue", "green.glb": "green"}
    assert len(journal.calls("views")) == len(journal.calls("props")) == 2
    assert [job.fetched for job in jobs(client)] == [True, True]


def test_ctrl_c_cancels_a_batchs_jobs_and_a_rerun_takes_up_their_views(client, journal):
    errors = stop(client, journal, "SIGINT")
    assert "views are kept on the backend" in errors and "Traceback" not in errors
    assert jobs(client)[0].state == "cancelled" and all(job.ended for job in jobs(client))
    assert run(None, *BATCH) == 0
    assert len(journal.calls("views", colour="blue")) == 1 and all(job.fetched for job in jobs(client))


def test_a_rerun_with_other_options_replaces_the_job_and_keeps_its_views(client, journal):
    command = ("generate", "in/blue.png", "-o", "out/blue.glb", "--backend", "local")
    stop(client, journal, "SIGKILL", command, count=1)
    assert run(None, *command, "--triangles", 900) == 0
    assert len(journal.calls("views")) == 1 and journal.calls("props")[-1]["options"]["triangles"] == 900
    assert [(job.state, job.fetched) for job in jobs(client)] == [("done", True), ("cancelled", True)]
    assert names(Path("out")) == ["blue.glb"]


def test_a_prop_that_was_finished_early_is_said_to_be_and_is_not_recorded_as_done(client, journal, capsys):
    stop(client, journal, "SIGKILL")
    blue = reach(client, jobs(client)[0].id)
    wait(client, client.finish(blue.id))
    outcome(client, blue.id)
    assert run(None, *BATCH) == 0 and "blue.png: It was finished early" in capsys.readouterr().err
    assert run(None, *BATCH) == 0 and "1 made, 1 already done" in capsys.readouterr().out
