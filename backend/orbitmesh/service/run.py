"""Runs a job of the store inside a worker. It starts from its last receipt, and leaves its products in its folder."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.job_spec import Blob
from orbitmesh_protocol.messages import Job
from orbitmesh_protocol.prop import OwnMesh

from ..events import Cutout, Event, Notice, Preview, Report, Suspects
from ..inputs.packed_views import pack_views, unpack_views
from ..inputs.picture import encode_png
from ..inputs.view_folder import zip_views
from ..jobs.job import CutoutFile, JobPlan, MasterFile, Product, Props, Recipe, run_job
from ..render.viewset import ViewSet
from ..runtime.files import wait_for_room
from .folder import JobFolder, Outputs
from .sources import read_source
from .stored_job import DISK_FULL, NewPreview
from .thumbnails import view_jpegs

if TYPE_CHECKING:
    from ..pipeline import Pipeline

T = TypeVar("T")

_RECEIPTS = {CutoutFile: "cutout", ViewSet: "views", MasterFile: "master", Props: "mesh"}


def run_stored(job: Job, folder: JobFolder, pipeline: "Pipeline", report: Report, send: Callable[[Any], None]) -> None:
    spec, receipts = job.spec, {product: folder.receipt(stage) for product, stage in _RECEIPTS.items()}
    for receipt in filter(None, receipts.values()):
        send(receipt)
    end = Props if spec.mesh_options else CutoutFile if spec.cutout_only else ViewSet
    if receipts[end]:
        return
    start: Product
    if master := (receipts[MasterFile] or job).master:
        start = MasterFile(folder.read(master))
    elif packed := (receipts[ViewSet] or job).viewset:
        start = unpack_views(folder.read(packed))
    else:
        start = read_source(job, folder, report)
    onto = OwnMesh.from_bytes(folder.read(spec.onto)) if spec.onto else None
    recipe, writer = Recipe(spec.orbit, spec.view_options, spec.mesh_options), _Writer(folder, report, send)
    plan = JobPlan(start, end, recipe, keeps_master=True, onto=onto, dense=spec.dense)
    run_job(pipeline, plan, writer.report, writer.keep)


@dataclass
class _Writer:
    """Turns a running job's pictures, previews and products into blobs."""

    folder: JobFolder
    forward: Report
    send: Callable[[Any], None]
    cutout: Blob | None = field(default=None, init=False)
    suspects: tuple[int, ...] = field(default=(), init=False)

    def report(self, event: Event) -> bool | None:
        finishing = self.forward(event)
        if isinstance(event, Cutout):
            png = encode_png(event.rgba)
            self.cutout = self._write(lambda: self.folder.add(png))
            self.send(Outputs(cutout=self.cutout))
        elif isinstance(event, Suspects):
            self.suspects = event.views
        elif isinstance(event, Preview):
            try:
                self.send(NewPreview(self.folder.add(event.build().to_bytes())))
            except OrbitmeshError as error:  # a shape too young to mesh, or a full disk, must not cost the job
                self.forward(Notice(f"A preview was skipped. {error}"))
        return finishing

    def keep(self, product: Product) -> None:
        add = self.folder.add
        match product:
            case CutoutFile(png):
                self._commit(CutoutFile, lambda: Outputs(cutout=add(png)))
            case ViewSet():
                self._keep_views(product)
            case MasterFile(data):
                self._commit(MasterFile, lambda: Outputs(master=add(data)))
            case Props():
                files = [prop.to_bytes() for prop in product.levels]
                self._commit(Props, lambda: Outputs(props=tuple(map(add, files))))

    def _keep_views(self, views: ViewSet) -> None:
        with ThreadPoolExecutor(2) as helpers:  # all three let go of the interpreter's lock
            packed, zipped = helpers.submit(pack_views, views), helpers.submit(zip_views, views)
            jpegs, sheet = view_jpegs(views.rgba)

        def write_blobs() -> Outputs:
            return Outputs(
                cutout=self.cutout,
                views=tuple(map(self.folder.add, jpegs)),
                sheet=self.folder.add(sheet),
                viewset=self.folder.add(packed.result()),
                view_folder=self.folder.add(zipped.result()),
                references=tuple(filter(views.is_reference, range(len(views.rgba)))),
                skipped=tuple(sorted(views.skipped)),
                suspects=self.suspects,
            )

        self._commit(ViewSet, write_blobs)

    def _commit(self, product: type, write_blobs: Callable[[], Outputs]) -> None:
        outputs = self._write(write_blobs)
        self._write(lambda: self.folder.write_receipt(_RECEIPTS[product], outputs))
        self.send(outputs)

    def _write(self, write: Callable[[], T]) -> T:
        return wait_for_room(write, lambda: self.forward(Notice(DISK_FULL)))
