import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from colour_pipeline import mesh_colours
from running_cli import TESTS, run, started

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not find_spec("ray"), reason="needs Ray on Linux")

PROPS = {"red.glb": "red", "green.glb": "green", "blue.glb": "blue"}


class Cluster:
    def __init__(self, process, environment):
        self._process, self._environment = process, environment

    def add_node(self, gpus=0):
        print(gpus, file=self._process.stdin, flush=True)
        node = json.loads(self._process.stdout.readline())
        self._address = node["address"]
        return node["pid"]

    def generate(self, factory, output):
        return started(factory, "generate", "in", "-o", output, "--ray", self._address, **self._environment)


@pytest.fixture
def cluster():
    """Its working folder is not the batch's, so the batch's relative paths lead nowhere on it."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short enough for Ray's socket paths
        environment = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or else Ray swaps 127.0.0.1 for an outward-facing address
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": folder,
            "PYTHONPATH": str(TESTS),
        }
        command = [sys.executable, Path(__file__).with_name("loopback_cluster.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=folder, env=os.environ | environment, text=True, **pipes) as process:
            yield Cluster(process, environment)


def test_no_prop_is_lost_with_a_worker_and_a_whole_node_killed_and_gpus_are_used_when_they_come(cluster, journal):
    head, second = cluster.add_node(), cluster.add_node()
    with cluster.generate(journal.factory(blue="hang once", green="hang once"), "out") as process:
        journal.wait_for("props", count=2)
        workers = {call["parent"]: call for call in journal.calls("load", device="cpu")}
        assert set(workers) == {head, second}
        assert all(worker["folder"] != str(Path.cwd()) for worker in workers.values())
        os.kill(workers[head]["pid"], signal.SIGKILL)
        os.kill(second, signal.SIGKILL)
        printed, errors = process.communicate()
    assert process.returncode == 0, errors
    assert mesh_colours("out") == PROPS and "3 made" in printed
    assert errors.count("Trying again") == 2 and "red.png: The prop is [red]." in errors
    assert len(journal.calls("views")) == 3

    cluster.add_node(gpus=2)  # Ray takes the count on trust
    with cluster.generate(journal.factory(), "on_gpus") as process:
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
    monkeypatch.delitem(sys.modules, "orbitmesh.batch.cluster", raising=False)
    assert run(journal.factory(), "generate", "in", "-o", "out", "--ray", "auto") == 1
    assert "[ray]" in capsys.readouterr().err
