"""The panel's buttons. None waits for the backend; the tick does that."""

from . import backend, draw_path, export, generate, jobs, path

CLASSES = tuple(cls for module in (backend, path, draw_path, generate, jobs, export) for cls in module.CLASSES)
