"""A real server process on a free loopback port, for tests and benchmarks.

    with Backend(tmp_path, "known_prop:toy_pipeline") as backend, backend.client() as client:
        job = client.wait(client.submit(...), 30)

`backend.address.line()` is what `--backend` takes. With ORBITMESH_HOME set to `backend.home`, any client finds it.
"""

import json
import logging
import os
import pkgutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from orbitmesh_protocol.client import Client
from orbitmesh_protocol.keys import LocalServer, local_address

TIMEOUT_S = 120


class Backend:
    """`factory` is "module:function", imported by the workers alone. `limits` is a dict of Limits' fields."""

    def __init__(self, folder, factory="known_prop:toy_pipeline", *, devices=("cpu",), weights="ready", **settings):
        self.folder = Path(folder)
        self.home, self.data_dir, self.log = self.folder / "home", self.folder / "data", self.folder / "server.log"
        self.env = settings.pop("env", {})
        self.settings = {"factory": factory, "devices": devices, "weights": weights, **settings}
        self.process = self.address = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        """Returns once the server listens; its workers may still be starting. A restart keeps the port."""
        self.folder.mkdir(parents=True, exist_ok=True)
        listen = self.address.place if self.address else "127.0.0.1:0"
        path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
        env = {**os.environ, "PYTHONPATH": path, "ORBITMESH_HOME": str(self.home), **self.env}
        stale = LocalServer.read(self.home)
        with self.log.open("ab") as log:
            command = [sys.executable, __file__, listen, str(self.data_dir), json.dumps(self.settings)]
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        deadline = time.monotonic() + TIMEOUT_S
        while LocalServer.read(self.home) in (None, stale):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"The server did not start:\n{self.log.read_text()}")
            time.sleep(0.01)
        self.address = local_address(self.home)
        return self

    def client(self):
        return Client(self.address, self.home)

    def stop(self):
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def workers(self):
        """The worker processes, as psutil sees them."""
        import psutil

        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if "--multiprocessing-fork" in child.cmdline():
                    found.append(child)
        return found


def tick_until(client, condition, timeout=TIMEOUT_S):
    """Ticks until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while True:
        client.tick()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"Timed out. {client.problem} {list(client.jobs.values())[-1:]}"
        client.idle()


def _make_pipeline(factory, device):
    return pkgutil.resolve_name(factory)(device)


def _serve(listen, data_dir, factory, devices, weights, limits=None, hang_s=None):
    from orbitmesh.service.limits import LIMITS
    from orbitmesh.service.server import serve

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve(
            listen,
            Path(data_dir),
            partial(_make_pipeline, factory),
            devices,
            weights_status=lambda model: weights,
            limits=replace(LIMITS, **limits or {}),
            hang_s=hang_s,
        )


if __name__ == "__main__":
    _serve(sys.argv[1], sys.argv[2], **json.loads(sys.argv[3]))
