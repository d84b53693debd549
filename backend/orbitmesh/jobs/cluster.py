"""Workers on a Ray cluster: each is a local worker of some node, behind an actor. The machines share no disk."""

import logging
import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from orbitmesh_protocol.errors import OrbitmeshError

from ..runtime.signals import raising_terminated
from .pool import POLL_S, Slot
from .process import Exited, LocalWorker
from .worker import Failed

# Under `uv run`, Ray would otherwise upload the whole working directory to the cluster and install it there.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
try:
    import ray
except ImportError:
    raise OrbitmeshError('--ray needs the "ray" extra: in the orbitmesh folder, run `pip install ".[ray]"`.') from None

CONNECT_S = 5
PLACEMENT_S = 300  # how long a worker waits for a free GPU before the batch goes on without it
LONG_POLL_S = 0.2


class _Relay(LocalWorker):
    """The actor. Its worker is a process apart, so it answers whether that hangs or crashes."""

    def long_poll(self) -> list[object]:
        deadline = time.monotonic() + LONG_POLL_S
        while not (messages := self.poll()) and time.monotonic() < deadline:
            time.sleep(POLL_S)
        return messages


class RayWorker:
    def __init__(self, resources: dict[str, float], pickled_setup: bytes, device: str | None) -> None:
        actor_class: Any = ray.remote(_Relay)
        self._actor = actor_class.options(**resources).remote(pickled_setup, device)
        self._reply = self._actor.long_poll.remote()
        self._placement_deadline = time.monotonic() + PLACEMENT_S
        self._killed = False

    def send(self, message: object) -> None:
        self._actor.send.remote(message)

    def poll(self) -> list[object]:
        if self._killed:
            return [Exited("The worker was stopped.")]
        if not ray.wait([self._reply], timeout=0, fetch_local=False)[0]:
            if time.monotonic() > self._placement_deadline:
                return [Failed("The Ray cluster has no free GPU or node for a worker. See `ray status`.")]
            return []
        self._placement_deadline = float("inf")
        try:
            messages = ray.get(self._reply)
        except ray.exceptions.RayError as error:
            return [Exited(f"The Ray worker died ({str(error).strip().splitlines()[-1]}).")]
        self._reply = self._actor.long_poll.remote()
        return messages

    def kill(self) -> None:
        self._killed = True
        ray.kill(self._actor)

    reap = kill


def cluster_slots(nodes: list[dict[str, float]]) -> list[Slot]:
    """From each node's resources: a slot for each GPU, or failing that for each node."""
    if gpus := sum(int(node.get("GPU", 0)) for node in nodes):
        return [Slot("cuda", partial(RayWorker, {"num_gpus": 1, "num_cpus": 0})) for _ in range(gpus)]
    return [Slot("cpu", partial(RayWorker, {"num_cpus": node["CPU"]})) for node in nodes if node.get("CPU")]


@contextmanager
def join_cluster(address: str) -> Iterator[list[Slot]]:
    if address != "auto":
        _check_listening(address)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise OrbitmeshError(
            f"Could not join the Ray cluster at {address} ({' '.join(str(error).split())}). "
            "Run this on one of the cluster's machines, after `ray start`."
        ) from None
    try:
        slots = cluster_slots([node["Resources"] for node in ray.nodes() if node["Alive"]])
        if not slots:
            raise OrbitmeshError(f"The Ray cluster at {address} has no GPU or CPU to offer. See `ray status`.")
        with raising_terminated():  # Ray has put in a handler of its own
            yield slots
    finally:
        ray.shutdown()


def _check_listening(address: str) -> None:
    """Ray itself would retry a wrong address for minutes."""
    match = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)
    if not match or int(match[2]) > 65535:
        raise OrbitmeshError("--ray takes the HOST:PORT that `ray start --head` printed, or auto.")
    try:
        socket.create_connection((match[1], int(match[2])), CONNECT_S).close()
    except OSError:
        raise OrbitmeshError(f"No Ray cluster answers at {address}. Start one with `ray start --head`.") from None
