"""A job of the store as a worker's task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from orbitmesh_protocol.messages import Blob, Job

from ..events import Report
from .folder import JobFolder

if TYPE_CHECKING:
    from ..pipeline import Pipeline

DISK_FULL = "The backend's disk is full. This job waits, and loses nothing: free some space or delete some jobs."


@dataclass(frozen=True)
class NewPreview:
    blob: Blob


@dataclass(frozen=True)
class StoredJob:
    job: Job
    folder: JobFolder

    def run(self, pipeline: "Pipeline", report: Report, send: Callable[[Any], None]) -> None:
        """Sends `Outputs` and `NewPreview`, which name files in the folder."""
        from .run import run_stored  # the server imports this module too, and has no use for the image libraries

        run_stored(self.job, self.folder, pipeline, report, send)
