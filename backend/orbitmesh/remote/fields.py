"""A plan as `Client.submit` takes it."""

import hashlib
import json
from typing import Any

from ..jobs.job import CutoutFile, JobPlan, MasterFile, Picture, Product, Recipe, Revision, StoredMaster
from ..render.viewset import ViewSet


def source_fields(start: Product, recipe: Recipe) -> dict[str, Any]:
    match start:
        case Picture(data, also, as_is):
            others = [(*each.place, each.picture) for each in also]
            drawing = {"orbit": recipe.orbit, "view_options": recipe.view_options}
            return {"picture": data, "also": others, "as_is": as_is, **drawing}
        case Revision(views, redraw):
            return source_fields(views, recipe) | {"redraw": redraw, "view_options": recipe.view_options}
        case MasterFile(data):
            return {"master": data}
        case StoredMaster(job_id):
            return {"master_of": job_id}
    from ..inputs.packed_views import pack_views  # imports image libraries that the others have no need of

    assert isinstance(start, ViewSet)
    return {"viewset": pack_views(start)}


def goal_fields(plan: JobPlan) -> dict[str, Any]:
    return {
        "cutout_only": plan.end is CutoutFile,
        "mesh_options": plan.recipe.mesh_options,
        "onto": plan.onto and plan.onto.to_bytes(),
        "dense": plan.dense,
    }


def identity(fields: dict[str, Any]) -> bytes:
    """Equal for jobs that would give the same result."""

    def plain(value: object) -> object:
        return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else vars(value)

    return json.dumps(fields, default=plain, sort_keys=True).encode()
