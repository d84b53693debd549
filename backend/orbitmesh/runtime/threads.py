"""Keeps PyTorch's idle threads from spinning.

OpenMP's threads spin for milliseconds between operators. When another program, such as Blender, holds a core, the
spinning takes the time of the very thread that is being waited for.
"""

import os
import sys
import threading
from functools import cache

# GNU's runtime, on Linux, still spins for some microseconds, which bridges the gap between most operators.
_SETTINGS = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "1000"}
_PARALLEL_ELEMENTS = 2**20  # enough for PyTorch to start its threads

_set_too_late = False


def wait_passively() -> None:
    """OpenMP reads these when PyTorch is imported, in this process and its children. The user's own settings stand."""
    global _set_too_late
    if not _SETTINGS.keys() & os.environ.keys():
        os.environ.update(_SETTINGS)
        _set_too_late = "torch" in sys.modules


@cache
def calm_loaded_threads() -> None:
    """For a program that imported PyTorch before orbitmesh.

    GNU's runtime has no call for this, but its manual promises short spins once it has more threads than there are
    processors. So some idle ones are left asleep.
    """
    import torch

    helpers = torch.get_num_threads() - 1
    if not _set_too_late or sys.platform != "linux" or not helpers:
        return

    def sleep_with_helpers() -> None:
        torch.ones(_PARALLEL_ELEMENTS, device="cpu")
        threading.Event().wait()

    for _ in range((os.cpu_count() or 1) // helpers):
        threading.Thread(target=sleep_with_helpers, daemon=True).start()
