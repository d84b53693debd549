"""What the add-on needs to know of a job beyond its options. It travels as the job's note, and so outlives Blender."""

from dataclasses import asdict, dataclass, replace
from functools import lru_cache

from orbitmesh_protocol import codec
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Job, JobSpec
from orbitmesh_protocol.options import HEIGHT_M, ORIGINS, ViewOptions, check_choice, check_number
from orbitmesh_protocol.path import CameraPath

FORMAT = 2  # of the note, and of a prop's record


@dataclass(frozen=True)
class JobNote:
    path: CameraPath
    view_options: ViewOptions | None  # None for views that were brought, which the path only places
    # In format 1 the backend left every prop in its cameras' frame, and these were for the add-on to apply.
    height: float | None = None
    origin: str = "orbit"
    format: int = FORMAT

    def __post_init__(self) -> None:
        check_choice("origin", self.origin, ORIGINS)
        if self.height is not None:
            check_number("height", self.height, HEIGHT_M, whole=False)

    @classmethod
    def of(cls, spec: JobSpec) -> "JobNote | None":
        """None for a job from the command line, or from an add-on that we do not understand."""
        try:
            note = codec.from_json(cls, spec.note.encode())
        except OrbitmeshError:
            return None
        if note.format == 1 and note.view_options:  # there was one sampler
            return replace(note, view_options=replace(note.view_options, sampler="euler"))
        return note if note.format == FORMAT else None

    def text(self) -> str:
        return codec.to_json(self)


@lru_cache(maxsize=1024)  # the job list asks at every redraw
def made_with(spec: JobSpec) -> dict:
    """A job's options and orbit, by name."""
    note = JobNote.of(spec)
    fields: dict = {}
    drawn_with = note.view_options if note else spec.view_options
    for part in (drawn_with, spec.mesh_options, note and drawn_with and note.path.orbit):
        fields |= asdict(part) if part else {}
    if note and note.format == 1 and spec.mesh_options:
        fields |= {"height": note.height, "origin": note.origin, "straighten": False}
    return fields


def record(job: Job) -> dict:
    """All that made a prop, for its custom properties."""
    fields = {"format": FORMAT, "job": job.id, "picture": job.spec.name, "finished_early": job.finishing}
    fields |= made_with(job.spec)
    return {name: value for name, value in fields.items() if value is not None}
