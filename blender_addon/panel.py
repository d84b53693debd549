# mypy: disable-error-code="arg-type, index, operator, union-attr"
"""The sidebar, top to bottom: backend, picture, path, settings, the buttons that start work, and the jobs."""

import math
import re
import textwrap
from functools import partial

import bpy

from orbitmesh_protocol.client import Client
from orbitmesh_protocol.messages import Job
from orbitmesh_protocol.orbit import FRAMES

from . import camera_path, mesh_import, operators, overlay
from .jobs import Entry
from .thumbnails import mosaic_pixels
from .timer import is_awake, runtime

Context = bpy.types.Context
Layout = bpy.types.UILayout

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
_CHARACTER_PX, _ICON_PX, _MARGINS_PX = 6.0, 20, 62


def _width_px(context: Context) -> float:
    """The room inside a box, before the interface is scaled."""
    if not context.region:
        return 220
    return context.region.width / context.preferences.system.ui_scale - _MARGINS_PX


def _paragraph(layout: Layout, context: Context, text: str, alert: bool = False) -> None:
    """Blender cuts long labels in the middle, so we wrap them, keeping each `command` on one line."""
    text = re.sub("`(.*?)`", lambda command: '"' + command[1].replace(" ", "\N{NO-BREAK SPACE}") + '"', text)
    column = layout.column(align=True)
    column.scale_y, column.alert = 0.8, alert
    width = max(int(_width_px(context) / _CHARACTER_PX), 16)
    for line in (line for part in text.splitlines() for line in textwrap.wrap(part, width)):
        column.label(text=line, translate=False)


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


def _outcome(job: Job) -> str:
    """The seed tells apart the rows that re-rolling leaves."""
    if job.state == "cancelled":
        return "Cancelled"
    return f"Seed {job.spec.view_options.seed}" if job.spec.view_options and not job.props else ""


class _Sidebar(bpy.types.Panel):
    bl_space_type, bl_region_type, bl_category = "VIEW_3D", "UI", "orbitmesh"


class Main(_Sidebar):
    bl_idname, bl_label = "ORBITMESH_PT_main", "orbitmesh"

    def draw(self, context: Context) -> None:
        layout = self.layout
        _draw_backend(layout.box(), context)
        _draw_picture(layout, context)
        _draw_path(layout, context)
        _draw_settings(layout, context)
        column = layout.column(align=True)
        row = column.row(align=True)
        row.scale_y = 1.5
        row.operator("orbitmesh.generate", icon="PLAY")
        row = column.row(align=True)
        row.operator("orbitmesh.generate", text="Preview Views").views_only = True
        row.operator("orbitmesh.queue_folder", text="Folder…", icon="FILE_FOLDER")


def _draw_backend(box: Layout, context: Context) -> None:
    backend = runtime().backend
    status = backend.status()
    row = box.row()
    row.label(text=status.headline, icon=status.icon, translate=False)
    if backend.can_stop:
        row.operator("orbitmesh.stop_backend", text="", icon="QUIT", emboss=False)
    if status.advice:
        _paragraph(box, context, status.advice)
    if status.action == "start":
        box.operator("orbitmesh.start_backend", icon="PLAY")
    elif status.action == "licence":
        box.operator("wm.url_open", text="Open the Licence Page", icon="URL").url = status.page
    elif status.action == "online":
        box.operator("screen.userpref_show", text="Open Preferences", icon="PREFERENCES").section = "SYSTEM"
    elif status.action == "preferences":
        box.operator("preferences.addon_show", text="Open Preferences", icon="PREFERENCES").module = __package__


def _draw_picture(layout: Layout, context: Context) -> None:
    settings = context.scene.orbitmesh
    column = layout.column(align=True)
    row = column.row(align=True)
    row.prop(settings, "image", text="", placeholder="Picture")
    row.operator("orbitmesh.open_picture", text="" if settings.image else "Open", icon="FILEBROWSER")
    if settings.image:
        column.box().template_icon(runtime().thumbnails.of_image(settings.image), scale=5)
    else:
        _paragraph(layout, context, "Open a picture, or click a reference image in the viewport.")


def _draw_path(layout: Layout, context: Context) -> None:
    column = layout.column(align=True)
    row = column.row(align=True)
    row.prop(context.scene.orbitmesh, "path", text="", icon="CURVE_BEZCIRCLE", placeholder="Camera Path")
    row.operator("orbitmesh.select_centre", text="", icon="EMPTY_AXIS")
    row = column.row(align=True)
    row.operator_menu_enum("orbitmesh.add_orbit", "kind", text="Add Orbit")
    row.operator("orbitmesh.draw_path", icon="GREASEPENCIL")
    if operators.UseCurve.poll(context):
        column.operator("orbitmesh.use_curve")

    path = overlay.shown.path
    if not camera_path.chosen_curve(context.scene):
        _paragraph(layout, context, "With no path, the cameras circle the 3D cursor.")
    elif path:
        elevation, filled = round(path.orbit.elevations_deg[-1]), sum(path.filled)
        side = "above" if elevation > 0 else "below"
        text = f"Picture taken from {abs(elevation)}° {side}." if elevation else "Picture taken level."
        _paragraph(layout, context, text + f"\n{filled} of {FRAMES} cameras are filled in." * bool(filled))
    else:
        _paragraph(layout, context, overlay.shown.problem, alert=True)


def _draw_settings(layout: Layout, context: Context) -> None:
    settings = context.scene.orbitmesh
    layout.row().prop(settings, "quality", expand=True)
    header, body = layout.panel("orbitmesh_settings", default_closed=True)
    header.label(text="Prop Settings")
    if body:
        body.use_property_split, body.use_property_decorate = True, False
        for name in ("seed", "triangles", "texture_size", "lods", "origin"):
            body.prop(settings, name)
        row = body.row(heading="Height", align=True)
        row.prop(settings, "use_height", text="")
        field = row.row(align=True)
        field.active = settings.use_height
        field.prop(settings, "height", text="")


class JobList(_Sidebar):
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
        pages = math.ceil(len(entries) / JOBS_PER_PAGE)
        first = (min(browsing.page, pages) - 1) * JOBS_PER_PAGE
        for entry in entries[first : first + JOBS_PER_PAGE]:
            _draw_job(self.layout.box().column(), context, jobs.client, entry)
        if pages > 1:
            self.layout.prop(browsing, "page", text=f"Page (of {pages})")
        if len(jobs.awaited()) > 1:
            self.layout.operator("orbitmesh.cancel_all")


def _draw_job(box: Layout, context: Context, client: Client, entry: Entry) -> None:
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
    if job and job.ended and not error:
        buttons.label(text=_outcome(job))
    if job and job.state == "done" and job.props and (entry.scene is None or entry.waiting):
        buttons.operator("orbitmesh.fetch", text="" if job.fetched else "Import", icon="IMPORT").job = entry.id
    end, icon = ("orbitmesh.cancel", "X") if entry.active else ("orbitmesh.delete", "TRASH")
    buttons.operator(end, text="", icon=icon, emboss=False).job = entry.id

    if entry.submit:
        box.progress(text="Sending" if entry.call else "Waiting to be sent", factor=entry.transferred)
    elif job and not job.ended:
        box.progress(
            text=progress_text(job), factor=job.done / max(job.total, 1) if job.stage == "download" else job.fraction
        )
        if job.can_finish and not job.finishing:
            box.operator("orbitmesh.finish").job = entry.id
    elif entry.waiting:
        _paragraph(box, context, entry.waiting)
    elif entry.downloads:
        box.progress(text="Receiving", factor=entry.transferred)
    if error:
        _paragraph(box, context, error, alert=True)
    if is_open and job:
        _draw_details(box, context, client, job)


def _draw_details(box: Layout, context: Context, client: Client, job: Job) -> None:
    if job.ended and job.viewset:
        row = box.row(align=True)
        row.operator("orbitmesh.build", text="Build Again" if job.props else "Build Prop").job = job.id
        if (picture := context.scene.orbitmesh.image) and picture.name == job.spec.name:
            reroll = row.operator("orbitmesh.generate", text="Re-roll")
            reroll.views_only = reroll.reroll = True
    icon, full_width = partial(runtime().thumbnails.of_blob, client, job.id), _width_px(context) / _ICON_PX
    row = box.row(align=True)
    if job.cutout:
        row.template_icon(icon(job.cutout), scale=full_width / 2)
    if job.views and job.sheet:
        browsing, mosaic = context.window_manager.orbitmesh, icon(job.sheet, mosaic_pixels)
        views = [icon(blob) for blob in job.views]  # all at once, so that dragging never waits
        row.template_icon(views[min(browsing.view, len(views)) - 1], scale=full_width / 2)
        box.prop(browsing, "view", slider=True)
        box.template_icon(mosaic, scale=full_width)
    for notice in job.notices:
        _paragraph(box, context, notice)


class Record(_Sidebar):
    bl_idname, bl_label, bl_options = "ORBITMESH_PT_record", "Made With", {"DEFAULT_CLOSED"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        return context.active_object is not None and mesh_import.RECORD in context.active_object

    def draw(self, context: Context) -> None:
        record, column = context.active_object[mesh_import.RECORD], self.layout.column(align=True)
        fields = context.scene.orbitmesh.bl_rna.properties
        for name in ("picture", "seed", "quality", "triangles", "texture_size", "lods", "origin", "height"):
            if name in record:
                field, value = fields["image" if name == "picture" else name], record[name]
                choice = field.enum_items.get(str(value)) if field.type == "ENUM" else None
                text = choice.name if choice else f"{value:g}" if name == "height" else str(value)
                row = column.row()
                row.label(text=field.name)
                row.label(text=text, translate=False)


CLASSES = (Main, JobList, Record)
