import os
import signal
import socket
import sys
import time
from pathlib import Path

import psutil
import pytest

from colour_pipeline import mesh_colours
from ray_cluster import needs_ray, ray_cluster
from running_cli import run

pytestmark = needs_ray

PROPS = {"red.glb": "red", "green.glb": "green", "blue.glb": "blue"}


@pytest.fixture
def cluster():
    with ray_cluster() as cluster:
        yield cluster


def test_no_prop_is_lost_with_a_worker_and_a_whole_node_killed_and_gpus_are_used_when_they_come(cluster, journal):
    head, second = cluster.add_node(), cluster.add_node()
    with cluster.start(journal.factory(blue="hang once", green="hang once"), "generate", "in", "-o", "out") as process:
        journal.wait_for("props", count=2)
        workers = {psutil.Process(call["parent"]).ppid(): call for call in journal.calls("load", device="cpu")}
        assert set(workers) == {head, second}
        assert all(worker["folder"] != str(Path.cwd()) for worker in workers.values())
        while len(list(Path("out").rglob("*.views"))) < 2:  # views that are still on a node die with it
            time.sleep(0.05)
        os.kill(workers[head]["pid"], signal.SIGKILL)
        os.kill(second, signal.SIGKILL)
        printed, errors = process.communicate()
    assert process.returncode == 0, errors
    assert mesh_colours("out") == PROPS and "3 made" in printed
    assert errors.count("Trying again") == 2 and "red.png: The prop is [red]." in errors
    assert len(journal.calls("views")) == 3

    cluster.add_node(gpus=2)  # Ray takes the count on trust
    with cluster.start(journal.factory(), "generate", "in", "-o", "on_gpus") as process:
        errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert mesh_colours("on_gpus") == PROPS
    assert sorted(call["visible"] for call in journal.calls("load", device="cuda")) == ["0", "1"]


def test_a_wrong_address_is_refused_by_name(journal, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert (
            run(journal.factory(), "generate", "in", "-o", "out", "--ray", f"127.0.0.1:{closed.getsockname()[1]}") == 1
        )
    assert "No Ray cluster answers" in capsys.readouterr().err
    assert run(journal.factory(), "generate", "in", "-o", "out", "--ray", "local") == 1
    assert "HOST:PORT" in capsys.readouterr().err


def test_without_ray_the_extra_is_named(journal, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "orbitmesh.jobs.cluster", raising=False)
    assert run(journal.factory(), "generate", "in", "-o", "out", "--ray", "auto") == 1
    assert "[ray]" in capsys.readouterr().err
