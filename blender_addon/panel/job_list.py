# mypy: disable-error-code="arg-type, attr-defined, index, operator, union-attr"
"""The backend's jobs, one box each."""

import math
from functools import partial

from orbitmesh_protocol.messages import Job, JobSpec
from orbitmesh_protocol.orbit import FRAMES

from ..job_note import made_with
from ..jobs import Entry, Jobs
from ..thumbnails import mosaic_pixels
from ..timer import is_awake, runtime
from ..views.folder import ViewFolder
from .widgets import SHOWN_SETTINGS, Context, Layout, Sidebar, numbers, paragraph, setting_text, width_px

JOBS_PER_PAGE = 6
STAGES = {
    "download": "Downloading weights",
    "load": "Loading models",
    "cutout": "Cutting out",
    "views": "Drawing views",
    "coarse": "Shaping",
    "fine": "Refining",
    "asset": "Texturing",
}
_ICON_PX = 20


def progress_text(job: Job) -> str:
    if job.state == "queued":
        return "Queued"
    text = STAGES.get(job.stage, "Starting")
    if job.stage == "download" and job.total:
        text = f"Weights {job.done / 1e9:.1f} of {job.total / 1e9:.1f} GB"
    if job.seconds_left is None:
        return text
    seconds = math.ceil(job.seconds_left)
    return f"{text}, {seconds} s left" if seconds < 90 else f"{text}, {round(seconds / 60)} min left"


def _changes(spec: JobSpec) -> list[str]:
    """What a job does besides the usual."""
    texts = {
        "Baked again": spec.bakes and not spec.onto and not spec.dense,
        "Onto a mesh": spec.onto,
        "Dense surface": spec.dense,
        f"{len(spec.also) + 1} pictures": spec.also,
        f"{len(spec.painted)} painted": spec.painted,
        f"{len(spec.redraw)} redrawn": spec.redraw,
        f"Without {numbers(spec.skip or ())}": spec.skip,
    }
    return [text for text, applies in texts.items() if applies]


def _differences(context: Context, entry: Entry, entries: list[Entry]) -> list[str]:
    """The settings that tell this row from the others of its name."""
    alike = [each for each in entries if each.name == entry.name and each.job]
    rivals = {each: made_with(each.job.spec) for each in alike if not each.job.spec.onto and not each.job.spec.dense}
    if entry not in rivals or len(rivals) < 2:
        return []
    own = rivals[entry]
    differing = {
        name for name, value in own.items() if any(rival.get(name, value) != value for rival in rivals.values())
    }
    texts = [" ".join(setting_text(context, name, own[name])) for name in SHOWN_SETTINGS if name in differing]
    if "elevations_deg" in differing:
        angles = own["elevations_deg"]
        texts.append(f"Path from {angles[-1]:.0f}° ({min(angles):.0f}° to {max(angles):.0f}°)")
    return texts


class JobList(Sidebar):
    bl_idname, bl_label = "ORBITMESH_PT_jobs", "Jobs"

    @classmethod
    def poll(cls, context: Context) -> bool:
        jobs = runtime().jobs if is_awake() else None
        return jobs is not None and (jobs.client.connected or bool(jobs.entries))

    def draw_header_preset(self, context: Context) -> None:
        self.layout.operator("orbitmesh.refresh", text="", icon="FILE_REFRESH", emboss=False)

    def draw(self, context: Context) -> None:
        jobs, browsing = runtime().jobs, context.window_manager.orbitmesh
        if not jobs or not jobs.entries:
            self.layout.label(text="None yet")
            return
        entries = list(jobs.entries.values())
        entries = [entry for entry in entries if entry.active] + [entry for entry in entries[::-1] if not entry.active]
        entries.sort(key=jobs.is_own, reverse=True)
        pages = math.ceil(len(entries) / JOBS_PER_PAGE)
        first = (min(browsing.page, pages) - 1) * JOBS_PER_PAGE
        for entry in entries[first : first + JOBS_PER_PAGE]:
            _draw_job(self.layout.box().column(), context, jobs, entry, _differences(context, entry, entries))
        if pages > 1:
            self.layout.prop(browsing, "page", text=f"Page (of {pages})")
        if len(jobs.awaited()) > 1:
            self.layout.operator("orbitmesh.cancel_all")
        if len(jobs.unsuccessful()) > 1:
            self.layout.operator("orbitmesh.clear", icon="TRASH")


def _draw_job(box: Layout, context: Context, jobs: Jobs, entry: Entry, differences: list[str]) -> None:
    job, is_open = entry.job, context.window_manager.orbitmesh.open_job == entry.id
    error = entry.error or (job.error if job and job.state == "failed" else "")
    row = box.row(align=True)
    title = row.row()
    title.alignment, title.alert = "LEFT", bool(error)
    arrow = "DOWNARROW_HLT" if is_open else "RIGHTARROW"
    name = entry.name or "Unnamed"
    title.operator("orbitmesh.open_job", text=name, translate=False, icon=arrow, emboss=False).job = entry.id
    buttons = row.row(align=True)
    buttons.alignment = "RIGHT"
    if job and job.ended and not error and not job.props:
        buttons.label(text="Cancelled" if job.state == "cancelled" else "Cut-out" if job.spec.cutout_only else "Views")
    if job and job.state == "done" and job.props and (entry.scene is None or entry.waiting):
        buttons.operator("orbitmesh.fetch", text="" if job.fetched else "Import", icon="IMPORT").job = entry.id
    end, icon = ("orbitmesh.cancel", "X") if entry.active else ("orbitmesh.delete", "TRASH")
    buttons.operator(end, text="", icon=icon, emboss=False).job = entry.id

    remarks = {"Someone else's": not jobs.is_own(entry), "Finished early": job and job.props and job.finishing}
    if summary := [
        *(text for text, applies in remarks.items() if applies),
        *(_changes(job.spec) if job else ()),
        *differences,
    ]:
        paragraph(box, context, ", ".join(text.replace(" ", "\N{NO-BREAK SPACE}") for text in summary))
    if entry.submit:
        box.progress(text="Sending" if entry.call else "Waiting to be sent", factor=entry.transferred)
    elif job and not job.ended:
        box.progress(
            text=progress_text(job), factor=job.done / max(job.total, 1) if job.stage == "download" else job.fraction
        )
        if job.can_finish and not job.finishing and jobs.is_own(entry):
            box.operator("orbitmesh.finish").job = entry.id
    elif entry.waiting:
        paragraph(box, context, entry.waiting)
    elif entry.downloads:
        box.progress(text="Receiving", factor=entry.transferred)
    if error:
        paragraph(box, context, error, alert=True)
    if entry.remark:
        paragraph(box, context, entry.remark)
    if is_open and job:
        _draw_details(box, context, jobs, job)


def _draw_reroll(row: Layout, context: Context, job: Job) -> None:
    """From the picture, along the present path; but from the views once they hold any of the artist's work."""
    folder, picture = ViewFolder.of(job), context.scene.orbitmesh.image
    if job.spec.picture and not (folder and folder.saved_over()):
        if picture and picture.name == job.spec.name:
            reroll = row.operator("orbitmesh.generate", text="Re-roll")
            reroll.views_only = reroll.reroll = True
    elif len(job.views) == FRAMES:
        redraw = row.operator("orbitmesh.redraw", text="Re-roll")
        redraw.job, redraw.every = job.id, True


def _draw_details(box: Layout, context: Context, jobs: Jobs, job: Job) -> None:
    if job.ended and job.viewset:
        row, source = box.row(align=True), jobs.with_views(job)
        row.operator("orbitmesh.build", text="Build Again" if job.props else "Build Prop").job = source.id
        _draw_reroll(row, context, source)
        if source.view_folder:
            box.operator("orbitmesh.look", icon="IMAGE").job = source.id
    icon, full_width = partial(runtime().thumbnails.of_blob, jobs.client, job.id), width_px(context) / _ICON_PX
    row = box.row(align=True)
    if job.cutout:
        row.template_icon(icon(job.cutout), scale=full_width / 2)
    if job.views and job.sheet:
        browsing, mosaic = context.window_manager.orbitmesh, icon(job.sheet, mosaic_pixels)
        row.template_icon(icon(job.views[min(browsing.view, len(job.views) - 1)]), scale=full_width / 2)
        for blob in job.views[:FRAMES]:  # then the others, so that dragging never waits
            icon(blob)
        box.prop(browsing, "view", slider=True)
        box.template_icon(mosaic, scale=full_width)
    for notice in job.notices:
        paragraph(box, context, notice)
