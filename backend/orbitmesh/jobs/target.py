"""What the command line and batches ask of a runner, whether that holds a pool or talks to a server."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..events import Notice, Report
from ..runtime.files import wait_for_room
from .job import JobPlan, Keep, Product

DISK_WARNING_S = 60


@dataclass(eq=False)
class Target:
    """One output to make."""

    name: str  # what a server lists its job as
    output: Path
    plan: Callable[[], JobPlan]  # called when its turn comes, so that a large folder is never all in memory
    report: Report
    save: Keep  # takes the plan's end product, and before it the master if the plan keeps that
    settle: Callable[[str | None], None]  # called once, with None or the reason why it failed

    def deliver(self, product: Product) -> None:
        """Saves the product. On a full disk it is held, and no other job starts, until there is room."""
        wait_for_room(lambda: self.save(product), _DiskWarning(self))


class _DiskWarning:
    """Says that the disk is full, at once and then now and again, so that the wait never looks like a hang."""

    def __init__(self, target: Target) -> None:
        self._target, self._due = target, 0.0

    def __call__(self) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + DISK_WARNING_S
            advice = "free some space, and the work goes on. Ctrl+C gives it up"
            self._target.report(Notice(f"The disk is full. {self._target.output} waits in memory: {advice}."))


class Runner(Protocol):
    def run(self, targets: Sequence[Target]) -> None:
        """Settles every target, or raises an error whose notes say what is kept of those under way."""
