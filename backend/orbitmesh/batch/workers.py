"""A pipeline that lives in another process, as the batch sees it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.prop import Prop

from ..events import Report
from ..render.viewset import ViewSet
from ..runtime.failures import describe, explain
from .recipe import MakePipeline, Recipe

Save = Callable[[list[Prop]], None]


class WorkerLostError(OrbitmeshError):
    """The worker's process or machine died, so the picture deserves another try."""


class WorkerSpoiltError(OrbitmeshError):
    """An unexpected error. CUDA stays broken after some, so the worker is replaced before it fails every picture."""


@dataclass(eq=False)
class Task:
    picture: Path
    label: str
    name: str
    views: ViewSet | None = None  # held until the mesh is saved, so that neither a retry nor a failure wastes them
    losses: int = 0


class Worker(Protocol):
    def start(self, report: Report) -> None:
        """Gets ready to work, for the first time or after it was lost or spoilt."""

    def make(self, task: Task, picture: bytes, report: Report, save: Save) -> None: ...

    def stop(self) -> None:
        """Called from another thread, to make `start` and `make` give up soon."""


class Host:
    """The far side of a `PipelineWorker`. Failures come back as values, since not every exception can be pickled."""

    def __init__(self, make_pipeline: MakePipeline, device: str | None) -> None:
        self._load = cache(partial(make_pipeline, device))

    def call(self, method: str, arguments: tuple, report: Report) -> Any:
        try:
            return getattr(self._load(), method)(*arguments, report)
        except Exception as error:
            return (OrbitmeshError if explain(error) else WorkerSpoiltError)(describe(error))


class PipelineWorker(ABC):
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._stopped = threading.Event()

    def start(self, report: Report) -> None:
        self._kill()
        self._launch()
        self._call("prepare", (self._recipe.view_options, self._recipe.mesh_options), report)

    def make(self, task: Task, picture: bytes, report: Report, save: Save) -> None:
        if task.views is None:
            task.views = self._call("views", (picture, self._recipe.orbit, self._recipe.view_options), report)
        save(self._call("props", (task.views, self._recipe.mesh_options), report))

    def stop(self) -> None:
        self._stopped.set()

    def _call(self, method: str, arguments: tuple, report: Report) -> Any:
        result = self._exchange(method, arguments, report)
        if isinstance(result, OrbitmeshError):
            raise result
        return result

    @abstractmethod
    def _launch(self) -> None:
        """Starts a process that holds a `Host`."""

    @abstractmethod
    def _kill(self) -> None:
        """Ends that process, if there is one."""

    @abstractmethod
    def _exchange(self, method: str, arguments: tuple, report: Report) -> Any:
        """The result of `Host.call` over there, or a `WorkerLostError`."""
