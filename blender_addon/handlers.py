"""Blender's application handlers, gathered from the modules that need them."""

import bpy

from . import previews, texture_files, timer
from .views import looking, paintings

_MODULES = (previews, texture_files, paintings, looking, timer)
_HANDLERS = [pair for module in _MODULES for pair in module.HANDLERS.items()]


def register() -> None:
    for event, handler in _HANDLERS:
        getattr(bpy.app.handlers, event).append(handler)


def unregister() -> None:
    for event, handler in _HANDLERS:
        getattr(bpy.app.handlers, event).remove(handler)
    texture_files.release()
