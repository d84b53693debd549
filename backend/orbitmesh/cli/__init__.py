"""The `orbitmesh` program. Nothing here imports torch until a command needs it."""

from .program import main

__all__ = ["main"]
