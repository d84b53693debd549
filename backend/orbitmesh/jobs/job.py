"""A job names a start, an end and options. `run_job` takes it through the stages that lie between the two."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import Orbit
from orbitmesh_protocol.prop import Prop

from ..events import Report
from ..inputs.picture import check_picture
from ..render.viewset import ViewSet

if TYPE_CHECKING:
    from ..pipeline import Pipeline


@dataclass(frozen=True, eq=False)
class Picture:
    data: bytes  # an image file


@dataclass(frozen=True, eq=False)
class Props:
    levels: list[Prop]  # LOD0 first
    finished_early: bool = False


Product = Picture | ViewSet | Props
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

    def run(self, pipeline: "Pipeline", report: Report, send: Keep) -> None:
        """As a worker's task, a plan sends each product back whole."""
        run_job(pipeline, self, report, send)


def run_job(pipeline: "Pipeline", plan: JobPlan, report: Report, keep: Keep) -> None:
    """Passes each stage's product to `keep` before the next stage begins, so that a failure costs only one stage."""
    product, recipe = plan.start, plan.recipe
    if isinstance(product, plan.end):
        return
    if isinstance(product, Picture):
        check_picture(product.data)
    pipeline.prepare(
        recipe.view_options if isinstance(product, Picture) else None,
        recipe.mesh_options if plan.end is not ViewSet else None,
        report,
    )
    while not isinstance(product, plan.end):
        product = _NEXT_STAGE[type(product)](pipeline, product, recipe, report)
        keep(product)


def _draw(pipeline: "Pipeline", picture: Picture, recipe: Recipe, report: Report) -> ViewSet:
    assert recipe.orbit and recipe.view_options
    return pipeline.views(picture.data, recipe.orbit, recipe.view_options, report)


def _build(pipeline: "Pipeline", views: ViewSet, recipe: Recipe, report: Report) -> Props:
    assert recipe.mesh_options
    return Props(pipeline.props(views, recipe.mesh_options, report))


_NEXT_STAGE: dict[type, Callable[["Pipeline", Any, Recipe, Report], Product]] = {Picture: _draw, ViewSet: _build}
