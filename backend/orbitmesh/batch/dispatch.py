"""Hands tasks to workers until each task has an outcome, whatever becomes of the workers."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Protocol

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Event, Notice, Report
from ..runtime.failures import describe, notes
from .workers import Task, Worker, WorkerLostError, WorkerSpoiltError

ATTEMPTS = 3  # a picture that takes its worker down this often is the cause
POLL_S = 0.1  # waits are short because Windows delivers Ctrl+C only between them


class Listener(Protocol):
    """A `Report` for several subjects at once."""

    def __call__(self, event: Event, subject: str = "") -> None: ...

    def finish(self, subject: str) -> None: ...


class Dispatcher:
    """Runs `work` on one thread a worker. `settle` gets each task once, with None or the reason why it failed."""

    def __init__(
        self,
        work: Callable[[Worker, Task, Report], None],
        settle: Callable[[Task, str | None], None],
        listener: Listener,
    ) -> None:
        self._work, self._settle, self._listener = work, settle, listener
        self._waiting: SimpleQueue[Task] = SimpleQueue()
        self._outcomes: SimpleQueue[tuple[Task, str | None]] = SimpleQueue()
        self._over = threading.Event()
        self._dropouts: list[str] = []

    def run(self, tasks: Sequence[Task], workers: Sequence[Worker]) -> None:
        """Raises if no worker is left while tasks are."""
        for task in tasks:
            self._waiting.put(task)
        threads = [
            threading.Thread(target=self._serve, args=(worker, f"worker {number}", len(workers)), daemon=True)
            for number, worker in enumerate(workers, 1)
        ]
        try:
            for thread in threads:
                thread.start()
            for _ in tasks:
                self._settle(*self._next_outcome(threads))
        finally:
            self._over.set()
            for worker in workers:
                worker.stop()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()  # lets a prop that is being saved reach the disk
            while not self._outcomes.empty():
                self._settle(*self._outcomes.get())

    def _next_outcome(self, threads: list[threading.Thread]) -> tuple[Task, str | None]:
        while any(thread.is_alive() for thread in threads) or not self._outcomes.empty():
            with suppress(Empty):
                return self._outcomes.get(timeout=POLL_S)
        raise OrbitmeshError(self._dropouts[-1])

    def _serve(self, worker: Worker, title: str, crew: int) -> None:
        try:
            while not self._over.is_set():
                worker.start(partial(self._report, title))
                self._listener.finish(title)
                self._work_until_lost(worker)
        except Exception as error:
            self._listener.finish(title)
            self._dropouts.append(describe(error))
            if not self._over.is_set() and len(self._dropouts) < crew:
                self._listener(Notice(f"dropped out. {describe(error)}"), title)

    def _work_until_lost(self, worker: Worker) -> None:
        while not self._over.is_set():
            try:
                task = self._waiting.get(timeout=POLL_S)
            except Empty:
                continue  # another worker may yet die and hand its task back
            try:
                self._work(worker, task, partial(self._report, task.label))
                self._outcomes.put((task, None))
            except Exception as error:
                if self._over.is_set():
                    for note in notes(error):
                        self._listener(Notice(note), task.label)
                    return
                if not isinstance(error, WorkerLostError):
                    self._outcomes.put((task, describe(error)))
                    if isinstance(error, WorkerSpoiltError):
                        return
                    continue
                task.losses += 1
                if task.losses == ATTEMPTS:
                    self._outcomes.put((task, f"{error} That happened {ATTEMPTS} times."))
                else:
                    self._listener(Notice(f"{error} Trying again."), task.label)
                    self._waiting.put(task)
                return
            finally:
                self._listener.finish(task.label)

    def _report(self, subject: str, event: Event) -> None:
        if self._over.is_set():
            raise CancelledError
        self._listener(event, subject)
