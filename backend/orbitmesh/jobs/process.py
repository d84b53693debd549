"""A worker on this machine, as its pool holds it."""

import multiprocessing
import signal
from contextlib import suppress
from dataclasses import dataclass

import psutil

from .worker import worker_loop

MESSAGES_PER_POLL = 100  # so that a talkative worker cannot keep the others waiting


@dataclass(frozen=True)
class Exited:
    """A worker's last message."""

    cause: str


class LocalWorker:
    def __init__(self, pickled_setup: bytes, device: str | None) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self._connection, theirs = context.Pipe()
        # Not a daemon, which could start no processes of its own.
        self._process = context.Process(target=worker_loop, args=(theirs, pickled_setup, device))
        with theirs:
            self._process.start()

    def send(self, message: object) -> None:
        with suppress(OSError):  # `poll` will find it dead
            self._connection.send(message)

    def poll(self) -> list[object]:
        exit_code = self._process.exitcode  # read first, so that all it sent comes before the news of its end
        messages: list[object] = []
        with suppress(EOFError, OSError):
            while self._connection.poll():
                messages.append(self._connection.recv())
                if len(messages) == MESSAGES_PER_POLL:
                    return messages
        return messages if exit_code is None else [*messages, Exited(_cause_of_death(exit_code))]

    def kill(self) -> None:
        if self._process.is_alive():
            with suppress(psutil.Error):
                for descendant in psutil.Process(self._process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        descendant.kill()
            self._process.kill()

    def reap(self) -> None:
        self.kill()
        self._process.join()
        self._connection.close()


def _cause_of_death(exit_code: int) -> str:
    if exit_code == -getattr(signal, "SIGKILL", 9):
        return "The worker was killed, most likely for lack of memory."
    return f"The worker crashed (exit status {exit_code})."
