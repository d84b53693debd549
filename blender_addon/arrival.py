"""What an ended job brings into the file."""

from typing import Any

import bpy

from orbitmesh_protocol.call import Steps
from orbitmesh_protocol.messages import Blob, Job


class Arrival:
    shows_previews = False
    stores_result = True  # once it has landed, the backend may drop the job for room

    def blobs(self, job: Job) -> tuple[Blob, ...]:
        """What to download; none if the job has ended without it."""
        raise NotImplementedError

    def read(self, files: list[bytes]) -> Steps[Any]:
        """Decodes and checks the files, a step a tick, and changes nothing."""
        yield
        return files

    def replaced(self, scene: bpy.types.Scene, job: Job) -> list[bpy.types.Object]:
        """The objects that it will change, which must be in Object Mode by then."""
        return []

    def land(self, scene: bpy.types.Scene, job: Job, content: Any) -> str | None:
        """Puts what `read` returned into the file, in one undo step. Returns anything that the artist should know."""
        raise NotImplementedError
