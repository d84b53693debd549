"""Everything that decides a prop besides its picture, and the pipeline that carries it out."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import Orbit

if TYPE_CHECKING:
    from ..pipeline import Pipeline

MakePipeline = Callable[[str | None], "Pipeline"]


def load_pipeline(device: str | None, checkpoint: Path | None = None) -> "Pipeline":
    from ..pipeline import Pipeline

    return Pipeline(device, checkpoint)


@dataclass(frozen=True)
class Recipe:
    orbit: Orbit
    view_options: ViewOptions
    mesh_options: MeshOptions
    checkpoint: Path | None = None

    def fingerprint(self, picture: bytes) -> str:
        """Equal for equal picture bytes and settings. A checkpoint is too large to hash, so its size and date count."""
        settings = asdict(self)
        if self.checkpoint is not None:
            status = self.checkpoint.stat()
            settings["checkpoint"] = [status.st_size, status.st_mtime_ns]
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode() + picture).hexdigest()
