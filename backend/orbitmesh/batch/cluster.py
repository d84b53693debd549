"""Workers on a Ray cluster. Pictures, views and props travel through Ray, so the machines share no disk."""

import logging
import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Event, Notice, Report
from .recipe import MakePipeline, Recipe
from .workers import Host, PipelineWorker, WorkerLostError

# Under `uv run`, Ray would otherwise upload the whole working directory to the cluster and install it there.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
try:
    import ray
except ImportError:
    raise OrbitmeshError('--ray needs the "ray" extra: in the orbitmesh folder, run `pip install ".[ray]"`.') from None

CONNECT_S = 5
PLACEMENT_S = 300  # how long a worker waits for a free GPU before the batch goes on without it
POLL_S = 0.2


class _Actor(Host):
    def placed(self) -> None:
        """Answers once the cluster has found room for this worker."""

    def call_with_notices(self, method: str, arguments: tuple) -> tuple[Any, list[Notice]]:
        notices: list[Notice] = []

        def report(event: Event) -> None:
            if isinstance(event, Notice):
                notices.append(event)

        return self.call(method, arguments, report), notices


class ClusterWorker(PipelineWorker):
    def __init__(self, recipe: Recipe, make_pipeline: MakePipeline, device: str, resources: dict[str, float]) -> None:
        super().__init__(recipe)
        self._host_arguments = (make_pipeline, device)
        self._resources = resources
        self._actor: Any = None

    def _launch(self) -> None:
        actor_class: Any = ray.remote(_Actor)
        self._actor = actor_class.options(**self._resources).remote(*self._host_arguments)
        self._wait(self._actor.placed.remote(), time.monotonic() + PLACEMENT_S)

    def _kill(self) -> None:
        if self._actor is not None:
            ray.kill(self._actor)

    def _exchange(self, method: str, arguments: tuple, report: Report) -> Any:
        result, notices = self._wait(self._actor.call_with_notices.remote(method, arguments))
        for notice in notices:
            report(notice)
        return result

    def _wait(self, reference: Any, deadline: float = float("inf")) -> Any:
        while not ray.wait([reference], timeout=POLL_S, fetch_local=False)[0]:
            if self._stopped.is_set() or time.monotonic() > deadline:
                self._kill()
                raise OrbitmeshError("The Ray cluster has no free GPU or node for a worker. See `ray status`.")
        try:
            return ray.get(reference)
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise WorkerLostError(f"The Ray worker died ({cause})") from None


def worker_places(nodes: list[dict[str, float]]) -> list[tuple[str, dict[str, float]]]:
    """Each worker's device and Ray options, from each node's resources: one a GPU, or failing that one a node."""
    gpus = sum(int(node.get("GPU", 0)) for node in nodes)
    if gpus:
        return [("cuda", {"num_gpus": 1, "num_cpus": 0})] * gpus
    return [("cpu", {"num_cpus": node["CPU"]}) for node in nodes if node.get("CPU")]


@contextmanager
def cluster_workers(address: str, recipe: Recipe, make_pipeline: MakePipeline) -> Iterator[list[ClusterWorker]]:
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
        places = worker_places([node["Resources"] for node in ray.nodes() if node["Alive"]])
        if not places:
            raise OrbitmeshError(f"The Ray cluster at {address} has no GPU or CPU to offer. See `ray status`.")
        yield [ClusterWorker(recipe, make_pipeline, *place) for place in places]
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
