"""What the command line and batches ask of a runner, whether that holds a pool or talks to a server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..events import Notice, Report
from ..runtime.files import wait_for_room
from .job import JobPlan, Keep, Product


@dataclass(eq=False)
class Target:
    """One output to make."""

    name: str  # what a server lists its job as
    output: Path
    plan: Callable[[], JobPlan]  # called when its turn comes, so that a large folder is never all in memory
    report: Report
    save: Keep  # takes the plan's end product
    settle: Callable[[str | None], None]  # called once, with None or the reason why it failed

    def deliver(self, product: Product) -> None:
        """Saves the product. On a full disk it is held, and no other job starts, until there is room."""
        warning = [Notice(f"The disk is full. {self.output} waits in memory: free some space, and the work goes on.")]
        wait_for_room(lambda: self.save(product), lambda: self.report(warning.pop()) if warning else None)


class Runner(Protocol):
    def run(self, targets: Sequence[Target]) -> None:
        """Settles every target, or raises an error whose notes say what is kept of those under way."""
