"""`generate` for several pictures: chooses the workers, runs the batch and gives the account."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from ..batch.batch import Batch
from ..batch.local import local_workers
from ..batch.recipe import Recipe
from ..batch.workers import Save, Task, Worker
from ..events import Report, ignore
from ..service.attend import Attendant
from . import remote, settings
from .progress import Display


def generate_many(args: Namespace, recipe: Recipe) -> int:
    display = Display()
    batch = Batch(args.pictures, args.output, recipe, display)
    try:
        if batch.pending:
            with _workers(args, recipe) as workers, display:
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
        return nullcontext([_ServerWorker(args.backend, recipe)] * (_server_devices(args.backend) + 1))
    if args.ray is not None:
        from ..batch.cluster import cluster_workers

        return cluster_workers(args.ray, recipe, settings.pipeline_factory(args))
    return nullcontext(local_workers(args.device, recipe, settings.pipeline_factory(args)))


def _server_devices(address: str) -> int:
    """Also refuses an unreachable server once, not once a picture."""
    with remote.client_for(address) as client:
        Attendant(client, ignore)
        assert client.server is not None
        return len(client.server.devices)


@dataclass(frozen=True)
class _ServerWorker:
    """A place in a server's queue. The server loads the models and keeps the views; the job's `report` cancels it."""

    address: str
    recipe: Recipe

    def start(self, report: Report) -> None:
        pass

    def make(self, task: Task, picture: bytes, report: Report, save: Save) -> None:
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
