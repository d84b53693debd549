"""The life of a worker process: it holds one pipeline, takes one job at a time, and dies with its server."""

import ctypes
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from orbitmesh_protocol.errors import OrbitmeshError

from ..runtime.failures import describe
from .orders import Failed, Found, Order, Ready, Signal

if TYPE_CHECKING:
    from ..pipeline import Pipeline

_PR_SET_PDEATHSIG = 1


class _Cancelled(BaseException):
    """Not an Exception, which a library's own error handling might swallow."""


def work(connection: Connection, pickled_factory: bytes, device: str | None) -> None:
    """The factory comes pickled because unpickling may import torch, which must wait for the tie to the server."""
    _tie_to_server()
    with suppress(EOFError, ConnectionError):
        try:
            pipeline = pickle.loads(pickled_factory)(device)
            connection.send(_identify(pipeline))
        except Exception as error:
            connection.send(_failure(error))
            return
        try:
            pipeline.warm()
        except Exception:  # a job that needs the same model will report it, and other jobs can still run
            traceback.print_exc()
        _Foreman(connection, pipeline).take_orders()


def _tie_to_server() -> None:
    if sys.platform != "win32":
        os.setsid()  # so that its own children can be killed with it
    if sys.platform == "linux":  # works even while a stuck library holds the interpreter's lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _identify(pipeline: "Pipeline") -> Found:
    device = pipeline.device
    if device.type != "cuda":
        return Found(device.type, device.type.upper(), ())
    import torch

    others = tuple(f"cuda:{index}" for index in range(torch.cuda.device_count()) if index != device.index)
    return Found(str(device), torch.cuda.get_device_name(device), others)


def _failure(error: Exception) -> Failed:
    if isinstance(error, OrbitmeshError):
        return Failed(str(error))
    return Failed(f"The backend failed. {describe(error)}", "".join(traceback.format_exception(error)))


class _Foreman:
    def __init__(self, connection: Connection, pipeline: "Pipeline") -> None:
        self._connection, self._pipeline = connection, pipeline
        self._signals: set[Signal] = set()
        self._lock = threading.Lock()  # a download reports from threads of its own

    def take_orders(self) -> None:
        from .run import Run  # the server imports this module too, and has no use for the image libraries

        self._tell(Ready())
        while True:
            order = self._connection.recv()
            if not isinstance(order, Order):
                continue  # a signal for a job that ended first
            self._signals.clear()
            outcome: Ready | Failed = Ready()
            try:
                with suppress(_Cancelled):
                    Run(self._pipeline, order, self._tell, self._heed).carry_out()
            except Exception as error:
                outcome = _failure(error)
            self._tell(outcome)

    def _tell(self, news: object) -> None:
        with self._lock:
            self._connection.send(news)

    def _heed(self) -> bool:
        with self._lock:
            while self._connection.poll():
                self._signals.add(self._connection.recv())
        if Signal.CANCEL in self._signals:
            raise _Cancelled
        return Signal.FINISH in self._signals
