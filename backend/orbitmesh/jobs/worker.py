"""The worker loop: a process that holds one pipeline, runs one task at a time, and dies with its parent."""

import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from orbitmesh_protocol.options import MeshOptions, ViewOptions

from ..events import Event, Notice, Progress, Report
from ..runtime.failures import describe, explain, is_out_of_memory
from ..runtime.signals import terminal_signals

if TYPE_CHECKING:
    from ..pipeline import Pipeline

MakePipeline = Callable[[str | None], "Pipeline"]

_PR_SET_PDEATHSIG = 1


def load_pipeline(device: str | None, checkpoint: Path | None = None) -> "Pipeline":
    from ..pipeline import Pipeline

    return Pipeline(device, checkpoint)


@dataclass(frozen=True)
class Setup:
    """What each worker does before its first task."""

    make_pipeline: MakePipeline  # takes a device's name, and must be picklable
    warm: bool = False  # loads the weights on disk and compiles SV3D, which pays over several jobs
    needs: tuple[ViewOptions | None, MeshOptions | None] | None = None  # a worker without these weights cannot start


class Task(Protocol):
    """What a worker runs. Its progress, its notices and whatever it passes to `send` reach the pool's owner."""

    def run(self, pipeline: "Pipeline", report: Report, send: Callable[[Any], None]) -> None: ...


class Command(Enum):
    CANCEL = auto()
    FINISH = auto()


@dataclass(frozen=True)
class DeviceFound:
    name: str
    gpu: str | None  # such as "cuda:0"
    other_gpus: tuple[str, ...]
    advice: str  # why it is a CPU that nobody asked for


@dataclass(frozen=True)
class Done:
    """The worker has started, or its task has ended without an error."""


@dataclass(frozen=True)
class Failed:
    message: str
    traceback: str = ""  # of a fault in the program
    fatal: bool = False  # its CUDA context may be broken or its memory fragmented, so the worker must be replaced


class _Cancelled(BaseException):
    """Not an Exception, which a library's own error handling might swallow."""


def worker_loop(connection: Connection, pickled_setup: bytes, device: str | None) -> None:
    """The setup comes pickled because unpickling may import torch, which must wait for the tie to the parent."""
    _tie_to_parent()
    channel = _Channel(connection)
    with suppress(EOFError, ConnectionError):
        try:
            pipeline = _start(pickle.loads(pickled_setup), device, channel)
        except Exception as error:
            channel.send(_failure(error))
            return
        channel.send(Done())
        while True:
            channel.send(_attempt(channel.next_task(), pipeline, channel))


class _Channel:
    """The worker's end of the pipe."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._commands: set[Command] = set()
        self._lock = threading.Lock()  # a download reports from threads of its own

    def next_task(self) -> Task:
        self._commands.clear()
        while isinstance(message := self._connection.recv(), Command):
            pass  # it was meant for a task that ended first
        return message

    def send(self, message: object) -> None:
        with self._lock:
            self._connection.send(message)

    def report(self, event: Event) -> bool:
        with self._lock:
            while self._connection.poll():
                self._commands.add(self._connection.recv())
        if Command.CANCEL in self._commands:
            raise _Cancelled
        if isinstance(event, Progress | Notice):
            self.send(event)
        return Command.FINISH in self._commands


def _start(setup: Setup, device: str | None, channel: _Channel) -> "Pipeline":
    pipeline = setup.make_pipeline(device)
    channel.send(_identify(pipeline))
    if setup.warm:
        try:
            pipeline.warm()
        except Exception:  # a job that needs the same model will report it, and other jobs can still run
            traceback.print_exc()
    if setup.needs:
        pipeline.prepare(*setup.needs, channel.report)
    return pipeline


def _attempt(task: Task, pipeline: "Pipeline", channel: _Channel) -> Done | Failed:
    try:
        with suppress(_Cancelled):
            task.run(pipeline, channel.report, channel.send)
    except Exception as error:
        return _failure(error)
    return Done()


def _identify(pipeline: "Pipeline") -> DeviceFound:
    device = pipeline.device
    if device.type != "cuda":
        return DeviceFound(device.type.upper(), None, (), pipeline.device_advice)
    import torch

    from ..runtime.devices import usable_gpus

    others = tuple(gpu for gpu in usable_gpus() if gpu != str(device))
    return DeviceFound(torch.cuda.get_device_name(device), str(device), others, "")


def _failure(error: Exception) -> Failed:
    if explain(error):
        return Failed(describe(error), fatal=is_out_of_memory(error))
    return Failed(describe(error), "".join(traceback.format_exception(error)), fatal=True)


def _tie_to_parent() -> None:
    for number in terminal_signals():  # a terminal sends these to every process, and the parent decides
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":  # works even while a stuck library holds the interpreter's lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)
