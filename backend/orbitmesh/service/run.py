"""Carries out one job inside a worker, from its last finished stage."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Blob, Job

from ..events import Cutout, Event, Notice, Preview
from ..inputs.packed_views import pack_views, unpack_views
from ..inputs.picture import check_picture
from ..render.viewset import ViewSet
from .folder import JobFolder, Outputs, is_disk_full
from .orders import NewPreview, Order, WaitingForDisk
from .thumbnails import cutout_png, view_jpegs

if TYPE_CHECKING:
    from ..pipeline import Pipeline

DISK_RETRY_S = 0.5

T = TypeVar("T")


@dataclass
class Run:
    """`tell` sends news to the server. `heed` raises if the job is cancelled, and is True if it should finish now."""

    pipeline: "Pipeline"
    order: Order
    tell: Callable[[object], None]
    heed: Callable[[], bool]
    _cutout: Blob | None = None

    @property
    def job(self) -> Job:
        return self.order.job

    @property
    def folder(self) -> JobFolder:
        return self.order.folder

    def carry_out(self) -> None:
        spec = self.job.spec
        drawn, built = self.folder.receipt("views"), self.folder.receipt("mesh")
        view_options = None if drawn else spec.view_options
        mesh_options = None if built else spec.mesh_options
        picture = self.folder.file(spec.picture).read_bytes() if view_options and spec.picture else None
        if picture:
            check_picture(picture)
        if view_options or mesh_options:
            self.pipeline.prepare(view_options, mesh_options, self._report)

        views = None
        if view_options and picture and spec.orbit:
            views = self.pipeline.views(picture, spec.orbit, view_options, self._report)
            drawn = self._store_views(views)
        if drawn:
            self.tell(drawn)

        if mesh_options:
            packed = drawn.viewset if drawn else self.job.viewset
            assert packed
            views = views or unpack_views(self.folder.file(packed).read_bytes())
            files = [prop.to_bytes() for prop in self.pipeline.props(views, mesh_options, self._report)]
            built = self._sign_off("mesh", lambda: Outputs(props=tuple(map(self.folder.add, files))))
        if built:
            self.tell(built)

    def _store_views(self, views: ViewSet) -> Outputs:
        with ThreadPoolExecutor(1) as helper:  # both let go of the interpreter's lock
            packing = helper.submit(pack_views, views)
            jpegs, sheet = view_jpegs(views.rgba)
        packed, add = packing.result(), self.folder.add
        return self._sign_off("views", lambda: Outputs(self._cutout, tuple(map(add, jpegs)), add(sheet), add(packed)))

    def _sign_off(self, stage: str, write: Callable[[], Outputs]) -> Outputs:
        outputs = self._patiently(write)
        self._patiently(lambda: self.folder.sign_off(stage, outputs))
        return outputs

    def _patiently(self, write: Callable[[], T]) -> T:
        """On a full disk, holds finished work in memory until there is room or the job is cancelled."""
        while True:
            try:
                return write()
            except OrbitmeshError as error:
                if not is_disk_full(error):
                    raise
            self.tell(WaitingForDisk())
            self.heed()
            time.sleep(DISK_RETRY_S)

    def _report(self, event: Event) -> bool:
        finishing = self.heed()
        if isinstance(event, Cutout):
            png = cutout_png(event.rgba)
            self._cutout = self._patiently(lambda: self.folder.add(png))
            self.tell(Outputs(cutout=self._cutout))
        elif isinstance(event, Preview):
            self._preview(event)
        else:
            self.tell(event)
        return finishing

    def _preview(self, preview: Preview) -> None:
        try:
            self.tell(NewPreview(self.folder.add(preview.build().to_bytes())))
        except OrbitmeshError as error:  # a shape too young to mesh, or a full disk, must not cost the job
            self.tell(Notice(f"A preview was skipped. {error}"))
