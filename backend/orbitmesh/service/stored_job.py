"""A job of the store as a worker's task. It starts from its last receipt, and leaves its products in its folder."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Blob, Job

from ..events import Cutout, Event, Notice, Preview, Report
from ..jobs.job import JobPlan, Picture, Product, Props, Recipe, run_job
from ..render.viewset import ViewSet
from ..runtime.files import wait_for_room
from .folder import JobFolder, Outputs
from .thumbnails import cutout_png, view_jpegs

if TYPE_CHECKING:
    from ..pipeline import Pipeline

DISK_FULL = "The backend's disk is full. This job waits, and loses nothing: free some space or delete some jobs."

T = TypeVar("T")


@dataclass(frozen=True)
class NewPreview:
    blob: Blob


@dataclass(frozen=True)
class StoredJob:
    job: Job
    folder: JobFolder

    def run(self, pipeline: "Pipeline", report: Report, send: Callable[[Any], None]) -> None:
        """Sends `Outputs` and `NewPreview`, which name files in the folder."""
        drawn, built = self.folder.receipt("views"), self.folder.receipt("mesh")
        for receipt in filter(None, (drawn, built)):
            send(receipt)
        spec = self.job.spec
        if not (built if spec.mesh_options else drawn):
            recipe = Recipe(spec.orbit, spec.view_options, spec.mesh_options)
            plan = JobPlan(self._start(drawn), Props if spec.mesh_options else ViewSet, recipe)
            writer = _Writer(self.folder, report, send)
            run_job(pipeline, plan, writer.report, writer.keep)

    def _start(self, drawn: Outputs | None) -> Product:
        from ..inputs.packed_views import unpack_views  # the server imports this module, and needs no image library

        if packed := (drawn or self.job).viewset:
            return unpack_views(self.folder.file(packed).read_bytes())
        assert self.job.spec.picture
        return Picture(self.folder.file(self.job.spec.picture).read_bytes())


@dataclass
class _Writer:
    """Turns a running job's pictures, previews and products into blobs."""

    folder: JobFolder
    forward: Report
    send: Callable[[Any], None]
    cutout: Blob | None = field(default=None, init=False)

    def report(self, event: Event) -> bool | None:
        finishing = self.forward(event)
        if isinstance(event, Cutout):
            png = cutout_png(event.rgba)
            self.cutout = self._write(lambda: self.folder.add(png))
            self.send(Outputs(cutout=self.cutout))
        elif isinstance(event, Preview):
            try:
                self.send(NewPreview(self.folder.add(event.build().to_bytes())))
            except OrbitmeshError as error:  # a shape too young to mesh, or a full disk, must not cost the job
                self.forward(Notice(f"A preview was skipped. {error}"))
        return finishing

    def keep(self, product: Product) -> None:
        add = self.folder.add
        match product:
            case ViewSet():
                packed, jpegs, sheet = _encode_views(product)
                self._commit("views", lambda: Outputs(self.cutout, tuple(map(add, jpegs)), add(sheet), add(packed)))
            case Props():
                files = [prop.to_bytes() for prop in product.levels]
                self._commit("mesh", lambda: Outputs(props=tuple(map(add, files))))

    def _commit(self, stage: str, write_blobs: Callable[[], Outputs]) -> None:
        outputs = self._write(write_blobs)
        self._write(lambda: self.folder.write_receipt(stage, outputs))
        self.send(outputs)

    def _write(self, write: Callable[[], T]) -> T:
        return wait_for_room(write, lambda: self.forward(Notice(DISK_FULL)))


def _encode_views(views: ViewSet) -> tuple[bytes, list[bytes], bytes]:
    from ..inputs.packed_views import pack_views

    with ThreadPoolExecutor(1) as helper:  # both let go of the interpreter's lock
        packing = helper.submit(pack_views, views)
        jpegs, sheet = view_jpegs(views.rgba)
    return packing.result(), jpegs, sheet
