"""Going on after a failure: with less memory, or without a part that only improves the result."""

import gc
import traceback
from collections.abc import Callable
from typing import TypeVar

from ..events import Event, Notice, Report
from .failures import describe, is_out_of_gpu_memory

T = TypeVar("T")

RETRYING = "The GPU ran out of memory. Trying again with less, which is slower."


def retry_in_less_memory(work: Callable[[], T], make_room: Callable[[], bool], report: Report) -> T:
    """If the GPU runs out of memory, and `make_room` says that it freed some, the work is done once more."""
    try:
        return work()
    except RuntimeError as error:
        if not is_out_of_gpu_memory(error):
            raise
        traceback.clear_frames(error.__traceback__)  # they hold the failed attempt's tensors
        gc.collect()
        if not make_room():
            raise
    report(Notice(RETRYING))
    return work()


def load_optional(purpose: str, load: Callable[[Report], T], report: Report) -> T | None:
    """Any failure becomes a notice, but a listener that cancels by raising still cancels."""
    cancelled = False

    def listen(event: Event) -> bool | None:
        nonlocal cancelled
        try:
            return report(event)
        except Exception:
            cancelled = True
            raise

    try:
        return load(listen)
    except Exception as error:
        if cancelled:
            raise
        report(Notice(f"Going on without {purpose}. {describe(error)}"))
        return None
