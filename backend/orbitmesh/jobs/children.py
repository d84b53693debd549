"""Worker processes that answer through a pipe and die with their parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess


def spawn(work: Callable[..., None], *arguments: object) -> tuple[BaseProcess, Connection]:
    """Starts `work(connection, *arguments)`, and returns its process and this end of the connection."""
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    ours, theirs = context.Pipe()
    # Not a daemon, which could start no processes of its own.
    process = context.Process(target=_live, args=(work, theirs, *arguments))
    with theirs:
        process.start()
    return process, ours


def _live(work: Callable[..., None], *arguments: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends Ctrl+C to every process, and the parent decides
    threading.Thread(target=_die_with_parent, daemon=True).start()
    work(*arguments)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)
