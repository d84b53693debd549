"""What the server and its own workers say to each other over a pipe, besides Progress, Notice and Outputs."""

from dataclasses import dataclass
from enum import Enum, auto

from orbitmesh_protocol.messages import Blob, Job

from .folder import JobFolder


@dataclass(frozen=True)
class Order:
    job: Job
    folder: JobFolder


class Signal(Enum):
    CANCEL = auto()
    FINISH = auto()


@dataclass(frozen=True)
class Found:
    """The worker has its device, and is loading models."""

    device: str
    name: str
    other_gpus: tuple[str, ...]


@dataclass(frozen=True)
class Ready:
    """The worker is free: it has started, or its job has ended without an error."""


@dataclass(frozen=True)
class Failed:
    """With a traceback, the failure was unforeseen and may have spoiled the CUDA context, so the worker is replaced."""

    message: str
    traceback: str = ""


@dataclass(frozen=True)
class NewPreview:
    blob: Blob


@dataclass(frozen=True)
class WaitingForDisk:
    pass
