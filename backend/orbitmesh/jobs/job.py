"""A job names a start, an end and options. `run_job` takes it through the stages that lie between the two."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import Orbit
from orbitmesh_protocol.prop import OwnMesh, Prop

from ..events import Report
from ..inputs.also import Also
from ..inputs.picture import check_picture, encode_png
from ..render.viewset import ViewSet

if TYPE_CHECKING:
    from ..pipeline import Pipeline


@dataclass(frozen=True, eq=False)
class Picture:
    data: bytes  # an image file
    also: tuple[Also, ...] = ()
    as_is: bool = False  # it is a mended cut-out

    @property
    def identity(self) -> bytes:
        """All that decides the views besides their options."""
        others = [(*each.place, hashlib.sha256(each.picture).hexdigest()) for each in self.also]
        return self.data + (json.dumps([others, self.as_is]).encode() if others or self.as_is else b"")


@dataclass(frozen=True, eq=False)
class CutoutFile:
    data: bytes  # a PNG with alpha


@dataclass(frozen=True, eq=False)
class Revision:
    """Views that have been brought or changed, of which some may be drawn again."""

    views: ViewSet
    redraw: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class MasterFile:
    data: bytes


@dataclass(frozen=True)
class StoredMaster:
    """A master that stays on a server. Only a job there can start from it."""

    job_id: str


@dataclass(frozen=True, eq=False)
class Props:
    levels: list[Prop]  # LOD0 first
    finished_early: bool = False


Product = Picture | CutoutFile | Revision | ViewSet | MasterFile | StoredMaster | Props
Keep = Callable[[Product], None]


@dataclass(frozen=True)
class Recipe:
    """A job's options. Those of a stage that it does not pass through may be left out."""

    orbit: Orbit | None = None
    view_options: ViewOptions | None = None
    mesh_options: MeshOptions | None = None
    checkpoint: Path | None = None  # the one that the job's workers load

    def settings(self) -> dict[str, Any]:
        """All that decides the result besides the start, as JSON. A checkpoint is too large to hash."""
        status = self.checkpoint and self.checkpoint.stat()
        return json.loads(json.dumps({**asdict(self), "checkpoint": status and [status.st_size, status.st_mtime_ns]}))

    def fingerprint(self, start: bytes) -> str:
        return fingerprint(self.settings(), start)


def fingerprint(settings: dict[str, Any], start: bytes) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode() + start).hexdigest()


@dataclass(frozen=True)
class JobPlan:
    """To take a job up again, replace its `start` with the last product that was kept."""

    start: Product
    end: type[Product]
    recipe: Recipe
    keeps_master: bool = False  # packing it takes time, so otherwise it goes straight on to the bake
    onto: OwnMesh | None = None  # for a master: the artist's mesh, which becomes the prop
    dense: bool = False  # for a master: the prop is its own surface

    def run(self, pipeline: "Pipeline", report: Report, send: Keep) -> None:
        """As a worker's task, a plan sends each product back whole."""
        run_job(pipeline, self, report, send)


def run_job(pipeline: "Pipeline", plan: JobPlan, report: Report, keep: Keep) -> None:
    """Passes each stage's product to `keep` before the next stage begins, so that a failure costs only one stage."""
    product = plan.start
    if isinstance(product, plan.end):
        return
    if isinstance(product, Picture):
        check_picture(product.data)
    draws = isinstance(product, Picture) or (isinstance(product, Revision) and bool(product.redraw))
    view_options = plan.recipe.view_options if draws and plan.end is not CutoutFile else None
    reconstructs = plan.end is Props and not isinstance(product, MasterFile)
    if view_options or reconstructs:
        pipeline.prepare(view_options, plan.recipe.mesh_options if reconstructs else None, report)
    while not isinstance(product, plan.end):
        product = _NEXT_STAGE[type(product)](pipeline, product, plan, report)
        keep(product)


def _draw(pipeline: "Pipeline", picture: Picture, plan: JobPlan, report: Report) -> ViewSet | CutoutFile:
    if plan.end is CutoutFile:
        return CutoutFile(encode_png(pipeline.cutout(picture.data, report)))
    orbit, options = plan.recipe.orbit, plan.recipe.view_options
    assert orbit and options
    return pipeline.views(picture.data, orbit, options, report, also=picture.also, as_is=picture.as_is)


def _revise(pipeline: "Pipeline", revision: Revision, plan: JobPlan, report: Report) -> ViewSet:
    if revision.redraw:
        assert plan.recipe.view_options
        return pipeline.redraw(revision.views, revision.redraw, plan.recipe.view_options, report)
    from ..inputs.suspects import mark_suspects  # imports image libraries that a thin client has no need of

    mark_suspects(revision.views, report)
    return revision.views


def _reconstruct(pipeline: "Pipeline", views: ViewSet, plan: JobPlan, report: Report) -> MasterFile | Props:
    options = plan.recipe.mesh_options
    assert options
    if plan.keeps_master:
        return MasterFile(pipeline.master(views, options, report))
    return Props(pipeline.props(views, options, report))


def _bake(pipeline: "Pipeline", master: MasterFile, plan: JobPlan, report: Report) -> Props:
    options = plan.recipe.mesh_options
    assert options
    if plan.dense:
        return Props([pipeline.dense(master.data, options, report)])
    return Props(pipeline.bake(master.data, options, report, plan.onto))


_NEXT_STAGE: dict[type, Callable[["Pipeline", Any, JobPlan, Report], Product]] = {
    Picture: _draw,
    Revision: _revise,
    ViewSet: _reconstruct,
    MasterFile: _bake,
}
