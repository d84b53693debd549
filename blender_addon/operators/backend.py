# mypy: disable-error-code="arg-type, attr-defined, override, union-attr, valid-type"
"""Starts and stops the backend on this machine."""

from ..timer import runtime
from .base import Button, Context


class StartBackend(Button):
    """Start the backend on this machine. It keeps working after Blender is closed"""

    bl_idname, bl_label = "orbitmesh.start_backend", "Start Backend"

    def run(self, context: Context) -> None:
        runtime().backend.start()


class StopBackend(Button):
    """Stop the backend and free its GPU memory. Unfinished jobs carry on when it is next started"""

    bl_idname, bl_label = "orbitmesh.stop_backend", "Stop Backend"

    def run(self, context: Context) -> None:
        runtime().backend.stop()


CLASSES = (StartBackend, StopBackend)
