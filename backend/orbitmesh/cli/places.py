"""Where a command's jobs run: on this machine, on a Ray cluster or on a server."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from ..events import Report
from ..jobs.job import Recipe
from ..jobs.pool import Pool, Slot
from ..jobs.runner import PoolRunner
from ..jobs.target import Runner
from ..jobs.worker import Setup
from ..remote.connection import Connection
from ..remote.runner import RemoteRunner
from . import settings


@contextmanager
def open_place(args: Namespace, recipe: Recipe, report: Report) -> Iterator[Callable[[int], Runner]]:
    """Yields a maker of a runner for so many jobs. A missing server is refused at once; workers start only later."""
    with ExitStack() as stack:
        if args.backend is not None:
            connection = stack.enter_context(Connection(args.backend, report))
            yield lambda _: RemoteRunner(connection)
        else:
            yield partial(_pool_runner, args, recipe, report, stack)


def _pool_runner(args: Namespace, recipe: Recipe, report: Report, stack: ExitStack, jobs: int) -> Runner:
    on_cluster = getattr(args, "ray", None) is not None
    if on_cluster:
        from ..jobs.cluster import join_cluster

        slots = stack.enter_context(join_cluster(args.ray))
    else:
        slots = [Slot(args.device)]
    # With several jobs, a worker that lacks weights must drop out, or it would fail them all in turn.
    needs = (recipe.view_options, recipe.mesh_options) if jobs > 1 else None
    setup = Setup(settings.pipeline_factory(args), warm=jobs > 1, needs=needs)
    every_gpu = not on_cluster and args.device in (None, "cuda")
    pool = Pool(setup, slots, args.hang_after, every_gpu=every_gpu, max_slots=jobs)
    return PoolRunner(stack.enter_context(closing(pool)), report)
