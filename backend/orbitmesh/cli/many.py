"""`generate` for several pictures: runs the batch and gives the account."""

from argparse import Namespace

from ..batch.batch import open_batch
from ..jobs.job import Recipe
from .places import open_place
from .progress import Display
from .terminal import show


def generate_many(args: Namespace, recipe: Recipe) -> int:
    display = Display()
    chosen = [option for option in ("steps", "sampler") if getattr(args, option) is not None]
    with open_batch(args.pictures, args.output, recipe, chosen, display) as batch:
        try:
            if batch.pending:
                with display, open_place(args, recipe, display) as runner_for:
                    batch.check()
                    if batch.left:
                        batch.run(runner_for(len(batch.left)))
        except BaseException:
            if batch.begun:
                show(*batch.summary())
            raise
        show(*batch.summary())
        show(f"Contact sheet: {batch.write_sheet()}")
        return 0 if batch.complete else 1
