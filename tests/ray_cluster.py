"""A real Ray cluster on loopback, for batches to run on."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from running_cli import PYTHONPATH, TESTS, started

needs_ray = pytest.mark.skipif(sys.platform != "linux" or not find_spec("ray"), reason="needs Ray on Linux")


class Cluster:
    def __init__(self, process, environment):
        self._process, self._environment = process, environment

    def add_node(self, gpus=0):
        print(gpus, file=self._process.stdin, flush=True)
        node = json.loads(self._process.stdout.readline())
        self._address = node["address"]
        return node["pid"]

    def start(self, factory, *arguments):
        return started(factory, *arguments, "--ray", self._address, **self._environment)


@contextmanager
def ray_cluster():
    """Its working folder is not the batch's, so the batch's relative paths lead nowhere on it."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short enough for Ray's socket paths
        environment = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or else Ray swaps 127.0.0.1 for an outward-facing address
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": folder,
            "PYTHONPATH": PYTHONPATH,
        }
        command = [sys.executable, TESTS / "loopback_cluster.py"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=folder, env=os.environ | environment, text=True, **pipes) as process:
            yield Cluster(process, environment)
