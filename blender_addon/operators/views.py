# mypy: disable-error-code="arg-type, attr-defined, index, override, union-attr, valid-type"
"""Looks at a job's views, mends them, and builds from them.

A job's own views never change. Each build or redraw sends the skips and paintings along, and so may fail harmlessly.
"""

from dataclasses import replace

import bpy
from bpy.props import BoolProperty, EnumProperty, IntProperty

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Job
from orbitmesh_protocol.orbit import FRAMES

from ..job_note import JobNote
from ..mesh_import import NewProp
from ..views import editor, looking
from ..views.folder import ViewFolder
from .base import Button, Context, JobButton, current_jobs, show_job
from .generate import another_seed, warn_if_taken


def _open_views() -> looking.OpenViews:
    if not (views := looking.current()):
        raise OrbitmeshError("No views are open. Press Look and Mend on a job.")
    return views


def _changes(job: Job) -> tuple[dict[int, bytes], set[int]]:
    """The paintings, and all the views to skip."""
    folder = ViewFolder.of(job)
    return (folder.painted(), folder.skipped()) if folder else ({}, set(job.skipped))


class Look(JobButton):
    """Step through these views at full size, and skip, redraw or paint on those that are wrong"""

    bl_idname, bl_label, bl_options = "orbitmesh.look", "Look and Mend", {"UNDO"}

    def run(self, context: Context) -> None:
        if self.entry.scene is not None and not isinstance(self.entry.arrival, looking.Views):
            raise OrbitmeshError("This job's prop is on its way. Look when it has arrived.")
        current_jobs().fetch(self.entry, context.scene, looking.Views())
        editor.ensure(context)


class CloseViews(Button):
    """Put the views away. Your skips and paintings are kept"""

    bl_idname, bl_label = "orbitmesh.close_views", "Close Views"

    def run(self, context: Context) -> None:
        editor.stop_painting()
        looking.close()
        for area in context.screen.areas:
            area.tag_redraw()


class ShowView(Button):
    """Show this view"""

    bl_idname, bl_label, bl_options = "orbitmesh.show_view", "View", {"INTERNAL"}

    view: IntProperty(options={"HIDDEN"})

    def run(self, context: Context) -> None:
        context.window_manager.orbitmesh.view = self.view


class SkipView(Button):
    """Leave this view out of the prop, or take it back in"""

    bl_idname, bl_label = "orbitmesh.skip_view", "Skip"

    def run(self, context: Context) -> None:
        views = _open_views()
        if views.view == views.folder.count - 1:
            raise OrbitmeshError("This is the picture's own view, which the others follow. It cannot be skipped.")
        views.folder.set_skipped(views.view, views.view not in views.folder.skipped())
        looking.show_view(None, context)


class Paint(Button):
    bl_idname, bl_label = "orbitmesh.paint", "Paint"

    blend: EnumProperty(
        items=[
            ("MIX", "Paint", "Paint colour in the Image Editor. The prop takes it as it is"),
            ("ERASE_ALPHA", "Erase", "Paint away what is not part of the object"),
            ("ADD_ALPHA", "Restore", "Paint back what was cut away"),
        ]
    )

    @classmethod
    def description(cls, context: Context, button: "Paint") -> str:
        return button.bl_rna.properties["blend"].enum_items[button.blend].description

    def run(self, context: Context) -> None:
        editor.ensure(context)
        if looking.current():
            looking.show_view(None, context)
        elif image := context.scene.orbitmesh.image:
            editor.show(image)
        editor.paint(self.blend)


class RevertView(Button):
    """Throw away what has been painted on this view since it came"""

    bl_idname, bl_label = "orbitmesh.revert_view", "Revert"

    def invoke(self, context: Context, event: bpy.types.Event) -> set:
        return context.window_manager.invoke_confirm(self, event, message="Your painting on this view is deleted.")

    def run(self, context: Context) -> None:
        views = _open_views()
        views.folder.put(views.view, views.folder.received.pngs[views.view])


class Redraw(JobButton):
    bl_idname, bl_label, bl_options = "orbitmesh.redraw", "Redraw", {"UNDO"}

    every: BoolProperty(options={"HIDDEN", "SKIP_SAVE"})

    @classmethod
    def description(cls, context: Context, button: "Redraw") -> str:
        which = "all the views" if button.every else "this range of views"
        return f"Draw {which} again with a new seed. Your own pictures and paintings stay, and the others follow them"

    def run(self, context: Context) -> None:
        job, browsing, settings = self.entry.job, context.window_manager.orbitmesh, context.scene.orbitmesh
        first, last = (0, FRAMES - 2) if self.every else (browsing.redraw_first, browsing.redraw_last)
        wanted = {(first + step) % FRAMES for step in range((last - first) % FRAMES + 1)} - {FRAMES - 1}
        (painted, skipped), note = _changes(job), JobNote.of(job.spec)
        if not (redrawn := wanted - {*painted, *job.references}):
            raise OrbitmeshError("Those views are all your own, and would stay. Choose others, or revert them.")
        options = note.view_options if note and note.view_options else settings.view_options()
        options = replace(options, seed=another_seed(options.seed))
        note = note and JobNote(note.path, note.view_options and options)
        spec = {"views_of": job.id, "painted": painted, "skip": skipped - redrawn, "redraw": redrawn}
        spec |= {"view_options": options, "note": note.text() if note else ""}
        arrival = looking.Views(ViewFolder.of(job), painted, opens=False)
        show_job(context, current_jobs().add(job.spec.name, context.scene, arrival, **spec))


class Build(JobButton):
    """Build a prop from these views, with your skips and paintings and the settings above"""

    bl_idname, bl_label, bl_options = "orbitmesh.build", "Build Prop", {"UNDO"}

    def run(self, context: Context) -> None:
        job, options, note = self.entry.job, context.scene.orbitmesh.mesh_options(), ""
        if earlier := JobNote.of(job.spec):
            if earlier.view_options:
                options = replace(options, seed=earlier.view_options.seed)
            note = JobNote(earlier.path, earlier.view_options).text()
            warn_if_taken(self, context, earlier.path)
        painted, skipped = _changes(job)
        spec = {"views_of": job.id, "painted": painted, "skip": None if skipped == set(job.skipped) else skipped}
        show_job(
            context,
            current_jobs().add(job.spec.name, context.scene, NewProp(), mesh_options=options, note=note, **spec),
        )


CLASSES = (Look, CloseViews, ShowView, SkipView, Paint, RevertView, Redraw, Build)
