"""`generate` for several pictures: chooses the workers, runs the batch and gives the account."""

import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from orbitmesh_protocol.messages import Refused

from ..batch.batch import Batch
from ..batch.local import local_workers
from ..batch.recipe import Recipe
from ..batch.workers import Save, Task, Worker, WorkerSpoiltError
from ..events import Progress, Report
from ..runtime.failures import describe
from ..service.attend import ShutOutError
from . import remote, settings
from .progress import Display

QUEUE_FULL_RETRY_S = 1.0


def generate_many(args: Namespace, recipe: Recipe) -> int:
    display = Display()
    batch = Batch(args.pictures, args.output, recipe, display)
    if batch.pending and args.backend is not None:
        remote.find_server(args.backend)
    try:
        with display:
            batch.check_pictures()
            if batch.left:
                with _workers(args, recipe) as workers:
                    batch.run(workers)
    except BaseException:
        if batch.begun:
            print(batch.summary())
        raise
    print(batch.summary())
    print(f"Contact sheet: {batch.write_sheet()}")
    return 0 if batch.complete else 1


def _workers(args: Namespace, recipe: Recipe) -> AbstractContextManager[Sequence[Worker]]:
    if args.backend is not None:
        # One job more than the server can run keeps it busy while a result travels.
        places = len(remote.find_server(args.backend).devices) + 1
        return nullcontext([_ServerWorker(args.backend, recipe)] * places)
    if args.ray is not None:
        from ..batch.cluster import cluster_workers

        return cluster_workers(args.ray, recipe, settings.pipeline_factory(args))
    return nullcontext(local_workers(args.device, recipe, settings.pipeline_factory(args)))


@dataclass(frozen=True)
class _ServerWorker:
    """A place in a server's queue. The server loads the models and keeps the views; the job's `report` cancels it."""

    address: str
    recipe: Recipe

    def start(self, report: Report) -> None:
        remote.find_server(self.address)

    def make(self, task: Task, picture: bytes, report: Report, save: Save) -> None:
        while True:
            try:
                return self._run(task, picture, report, save)
            except ShutOutError as error:  # ends the batch, by way of `start`
                raise WorkerSpoiltError(describe(error)) from None
            except Refused as refusal:
                if refusal.code != "queue_full":
                    raise
            report(Progress("queue", 0, 1))
            time.sleep(QUEUE_FULL_RETRY_S)

    def _run(self, task: Task, picture: bytes, report: Report, save: Save) -> None:
        remote.run_remote(
            self.address,
            picture=picture,
            views=None,
            orbit=self.recipe.orbit,
            view_options=self.recipe.view_options,
            mesh_options=self.recipe.mesh_options,
            report=report,
            save=lambda _, props: save(props),
            name=task.picture.name,
        )

    def stop(self) -> None:
        pass
