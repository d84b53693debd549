"""The signals that stop a command."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn


class Terminated(KeyboardInterrupt):
    """A logout, a shutdown or a closed terminal. Unlike Ctrl+C, it does not say that the work is no longer wanted."""


def terminal_signals() -> list[signal.Signals]:
    """Ctrl+C, and the closing of a terminal where that is a signal."""
    return [getattr(signal, name) for name in ("SIGINT", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def _handled(numbers: list[signal.Signals], handler: Callable[[int, object], None]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other is ever interrupted
            for number in numbers:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # as under nohup
                    stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def raising_terminated() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP tidy up as Ctrl+C does."""

    def terminate(*_: object) -> NoReturn:
        raise Terminated

    with _handled([number for number in (signal.SIGTERM, *terminal_signals()) if number != signal.SIGINT], terminate):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds a request to stop until the block has ended."""
    held: list[int] = []
    try:
        with _handled([signal.SIGTERM, *terminal_signals()], lambda number, _: held.append(number)):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])
