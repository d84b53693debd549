"""One worker process for each of this machine's GPUs."""

from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from ..events import Event, Notice, Progress, Report
from ..jobs.children import spawn
from .recipe import MakePipeline, Recipe
from .workers import Host, PipelineWorker, WorkerLostError


class LocalWorker(PipelineWorker):
    def __init__(self, recipe: Recipe, make_pipeline: MakePipeline, device: str) -> None:
        super().__init__(recipe)
        self._host_arguments = (make_pipeline, device)
        self._process: BaseProcess | None = None

    def _launch(self) -> None:
        self._process, self._connection = spawn(_work, *self._host_arguments)
        if self._stopped.is_set():
            self._kill()

    def _exchange(self, method: str, arguments: tuple, report: Report) -> Any:
        try:
            self._connection.send((method, arguments))
            while isinstance(message := self._connection.recv(), Progress | Notice):
                report(message)
        except (EOFError, OSError):
            raise WorkerLostError("The worker process died, perhaps for lack of memory.") from None
        return message

    def stop(self) -> None:
        super().stop()
        self._kill()

    def _kill(self) -> None:
        if self._process is not None:
            self._process.kill()  # it writes none of the batch's files
            self._process.join()


def local_workers(device: str | None, recipe: Recipe, make_pipeline: MakePipeline) -> list[LocalWorker]:
    """One for the named device, or else one for each GPU, or else one for the CPU."""
    import torch

    from ..runtime.devices import pick_device

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    devices = gpus if gpus and device in (None, "cuda") else [str(pick_device(device))]
    return [LocalWorker(recipe, make_pipeline, name) for name in devices]


def _work(connection: Connection, make_pipeline: MakePipeline, device: str) -> None:
    host = Host(make_pipeline, device)

    def report(event: Event) -> None:
        if isinstance(event, Progress | Notice):
            connection.send(event)

    with suppress(EOFError, ConnectionError):
        while True:
            method, arguments = connection.recv()
            connection.send(host.call(method, arguments, report))
