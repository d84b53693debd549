"""Runs a job of the store inside a worker. It starts from its last receipt, and leaves its products in its folder."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Blob, Job

from ..events import Cutout, Event, Notice, Preview, Report
from ..inputs.packed_views import pack_views, unpack_views
from ..jobs.job import JobPlan, Picture, Product, Props, Recipe, run_job
from ..render.viewset import ViewSet
from ..runtime.files import wait_for_room
from .folder import JobFolder, Outputs
from .stored_job import DISK_FULL, NewPreview
from .thumbnails import cutout_png, view_jpegs

if TYPE_CHECKING:
    from ..pipeline import Pipeline

T = TypeVar("T")


def run_stored(job: Job, folder: JobFolder, pipeline: "Pipeline", report: Report, send: Callable[[Any], None]) -> None:
    spec, drawn, built = job.spec, folder.receipt("views"), folder.receipt("mesh")
    for receipt in filter(None, (drawn, built)):
        send(receipt)
    if built or (drawn and not spec.mesh_options):
        return
    start: Product
    if packed := (drawn or job).viewset:
        start = unpack_views(folder.file(packed).read_bytes())
    else:
        assert spec.picture
        start = Picture(folder.file(spec.picture).read_bytes())
    recipe, writer = Recipe(spec.orbit, spec.view_options, spec.mesh_options), _Writer(folder, report, send)
    run_job(pipeline, JobPlan(start, Props if spec.mesh_options else ViewSet, recipe), writer.report, writer.keep)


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
    with ThreadPoolExecutor(1) as helper:  # both let go of the interpreter's lock
        packing = helper.submit(pack_views, views)
        jpegs, sheet = view_jpegs(views.rgba)
    return packing.result(), jpegs, sheet
