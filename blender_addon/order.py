"""What the artist asked for beyond the job's own options. It travels as the job's note, and so outlives Blender."""

from dataclasses import asdict, dataclass, replace

from orbitmesh_protocol import codec
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Job
from orbitmesh_protocol.options import HEIGHT_M, ORIGINS, MeshOptions, ViewOptions, check_choice, check_number
from orbitmesh_protocol.path import CameraPath

FORMAT = 1


@dataclass(frozen=True)
class Order:
    path: CameraPath
    view_options: ViewOptions
    height: float | None = None  # in scene units
    origin: str = MeshOptions.origin
    format: int = FORMAT

    def __post_init__(self) -> None:
        check_choice("origin", self.origin, ORIGINS)
        if self.height is not None:
            check_number("height", self.height, HEIGHT_M, whole=False)

    @classmethod
    def of(cls, job: Job) -> "Order | None":
        """None for a job from the command line, or from an add-on that we do not understand."""
        try:
            order = codec.from_json(cls, job.spec.note.encode())
        except OrbitmeshError:
            return None
        return order if order.format == FORMAT else None

    def split(self, options: MeshOptions) -> tuple["Order", MeshOptions]:
        """Keeps height and origin for ourselves: only a prop left in its cameras' frame lines up with the path."""
        order = replace(self, height=options.height, origin=options.origin)
        return order, replace(options, height=None, origin="orbit")

    def note(self) -> str:
        return codec.to_json(self)


def record(job: Job) -> dict:
    """All that made a prop, for its custom properties."""
    order = Order.of(job)
    fields: dict = {"format": FORMAT, "job": job.id, "picture": job.spec.name}
    for options in (order.view_options if order else job.spec.view_options, job.spec.mesh_options):
        fields |= asdict(options) if options else {}
    if order:
        fields |= {"height": order.height, "origin": order.origin, **asdict(order.path.orbit)}
    return {name: value for name, value in fields.items() if value is not None}
