"""Reads what a stored job starts from, with the changes that it asks for."""

from pathlib import Path

from orbitmesh_protocol.messages import Job

from ..events import Progress, Report
from ..inputs.also import Also
from ..inputs.example import example_orbit
from ..inputs.packed_views import unpack_views
from ..inputs.references import add_pictures, paint_views
from ..inputs.view_upload import read_upload
from ..inputs.views import check_views, read_views, set_skipped
from ..jobs.job import Picture, Revision
from ..render.viewset import ViewSet
from .folder import JobFolder


def read_source(job: Job, folder: JobFolder, report: Report) -> Picture | Revision:
    spec = job.spec
    also = tuple(Also(folder.read(each.picture), each.azimuth_deg, each.elevation_deg) for each in spec.also)
    if spec.picture:
        return Picture(folder.read(spec.picture), also, spec.as_is)

    def read(path: Path) -> ViewSet:
        return read_views(path, spec.elevation_deg, spec.orbit, report, spec.skip or (), spec.redraw)

    report(Progress("cutout", 0, 1))
    paintings = {each.view: folder.read(each.picture) for each in spec.painted}
    if job.given_views:
        views = unpack_views(folder.read(job.given_views))
    elif spec.views_file:
        views = read_upload(folder.read(spec.views_file), folder.path, read)
    else:
        views = read(example_orbit())
    views = paint_views(views, paintings)
    if spec.skip is not None:
        views = set_skipped(views, spec.skip)
    views = add_pictures(views, also, report)
    if spec.mesh_options and not spec.redraw:
        check_views(views)
    return Revision(views, spec.redraw)
