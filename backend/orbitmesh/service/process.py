"""A worker process as the server holds it. Nothing here waits for the process, except `close`."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

from ..jobs.children import spawn
from .worker import work

NEWS_PER_TURN = 100  # so that a talkative worker cannot keep clients waiting


class WorkerProcess:
    def __init__(self, pickled_factory: bytes, device: str | None) -> None:
        self._process, self._connection = spawn(work, pickled_factory, device)
        assert self._process.pid
        self.pid = self._process.pid
        self.heard_at = time.monotonic()
        self.killed = False
        self.exit_code: int | None = None  # set once it has ended and all its news has been read

    def send(self, message: object) -> None:
        self.heard_at = time.monotonic()
        with suppress(OSError):  # `news` will find it dead
            self._connection.send(message)

    def news(self) -> Iterator[object]:
        exit_code = self._process.exitcode
        with suppress(EOFError, OSError):
            for _ in range(NEWS_PER_TURN):
                if self.killed or not self._connection.poll():
                    break
                yield self._connection.recv()
                self.heard_at = time.monotonic()
            else:
                return
        self.exit_code = exit_code

    def kill(self) -> None:
        self.killed = True
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.join()
        self._process.close()
        self._connection.close()
