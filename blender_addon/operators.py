# mypy: disable-error-code="arg-type, attr-defined, override, union-attr, valid-type"
"""The panel's buttons. Each returns at once; the tick does the waiting.

Those that start a job are undo steps, so that its result is not held back for redo steps that were left before.
"""

import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import bpy
import numpy as np
from bpy.props import BoolProperty, EnumProperty, FloatProperty, IntProperty, StringProperty

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import ELEVATION_DEG
from orbitmesh_protocol.orbit import DEFAULT_ELEVATION_DEG
from orbitmesh_protocol.path import CameraPath

from . import camera_path, properties, reference_image
from .jobs import Entry, Jobs
from .order import Order
from .timer import runtime

Context = bpy.types.Context


def _jobs() -> Jobs:
    jobs = runtime().jobs
    if not jobs:
        raise OrbitmeshError("There is no backend to work with. See the top of the orbitmesh panel.")
    return jobs


def _queue(context: Context, name: str, picture: Callable[[], bytes], path: CameraPath, mesh: bool) -> Entry:
    settings = context.scene.orbitmesh
    order, mesh_options = Order(path, settings.view_options()).split(settings.mesh_options())
    spec = {"orbit": path.orbit, "view_options": order.view_options, "mesh_options": mesh_options if mesh else None}
    return _jobs().add(name, context.scene, picture, note=order.note(), **spec)


def _show(context: Context, entry: Entry) -> None:
    """Opens the job in the list, and lets Solid shading show the textures that are coming."""
    context.window_manager.orbitmesh.open_job = entry.id
    context.window_manager.orbitmesh.page = 1
    context.scene.orbitmesh.format = properties.FORMAT  # a default is not written to the file
    space = context.space_data
    if space and space.type == "VIEW_3D" and space.shading.type == "SOLID" and space.shading.color_type == "MATERIAL":
        space.shading.color_type = "TEXTURE"


def _edit_alone(context: Context, obj: bpy.types.Object) -> None:
    if context.mode != "OBJECT":
        bpy.ops.object.mode_set(mode="OBJECT")
    for other in context.selected_objects:
        other.select_set(False)
    if obj.name not in context.view_layer.objects:
        raise OrbitmeshError(f"{obj.name} is not in this view layer. Turn its collection on in the Outliner.")
    obj.hide_set(False)
    obj.select_set(True)
    context.view_layer.objects.active = obj


class _Button(bpy.types.Operator):
    """Shows a failure as a message rather than as a traceback."""

    def run(self, context: Context) -> None:
        raise NotImplementedError

    def execute(self, context: Context) -> set:
        try:
            self.run(context)
        except OrbitmeshError as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        return {"FINISHED"}

    def warn_if_taken(self, context: Context, path: CameraPath) -> None:
        if obj := camera_path.object_at_centre(context, path):
            self.report({"WARNING"}, f"The prop will land inside {obj.name}. Move or hide that to see the prop")


class _BackendButton(_Button):
    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Start the backend first, at the top of the panel")
        return runtime().backend.connected


class _JobButton(_Button):
    job: StringProperty(options={"HIDDEN", "SKIP_SAVE"})

    @property
    def entry(self) -> Entry:
        entry = runtime().entry(self.job)
        if not entry:
            raise OrbitmeshError("That job is no longer on the backend.")
        return entry


class StartBackend(_Button):
    """Start the backend on this machine. It keeps working after Blender is closed"""

    bl_idname, bl_label = "orbitmesh.start_backend", "Start Backend"

    def run(self, context: Context) -> None:
        runtime().backend.start()


class StopBackend(_Button):
    """Stop the backend and free its GPU memory. Unfinished jobs carry on when it is next started"""

    bl_idname, bl_label = "orbitmesh.stop_backend", "Stop Backend"

    def run(self, context: Context) -> None:
        runtime().backend.stop()


class OpenPicture(_Button):
    """Open an image file and use it as the picture"""

    bl_idname, bl_label, bl_options = "orbitmesh.open_picture", "Open Picture", {"UNDO"}

    filepath: StringProperty(subtype="FILE_PATH", options={"HIDDEN"})
    filter_image: BoolProperty(default=True, options={"HIDDEN"})
    filter_folder: BoolProperty(default=True, options={"HIDDEN"})

    def invoke(self, context: Context, event: bpy.types.Event) -> set:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def run(self, context: Context) -> None:
        context.scene.orbitmesh.image = reference_image.load(bpy.data, Path(bpy.path.abspath(self.filepath)))


class AddOrbit(_Button):
    """Add an editable camera path round the 3D cursor"""

    bl_idname, bl_label, bl_options = "orbitmesh.add_orbit", "Add Orbit", {"REGISTER", "UNDO"}

    kind: EnumProperty(
        name="Shape",
        items=[
            ("sine", "Sine", "Rises and dips, so it sees the top and the underside. Best for most props"),
            ("static", "Static", "Stays level"),
            ("dynamic", "Dynamic", "Wanders up and down at random"),
        ],
    )
    elevation: FloatProperty(
        name="Picture's Elevation",
        description="How far above the object the picture was taken from",
        subtype="ANGLE",
        default=np.radians(DEFAULT_ELEVATION_DEG),
        min=np.radians(ELEVATION_DEG[0] + 1),
        max=np.radians(ELEVATION_DEG[1] - 1),
    )
    seed: IntProperty(name="Seed", description="Chooses among dynamic orbits", min=0)

    def run(self, context: Context) -> None:
        points = camera_path.control_points(self.kind, float(np.degrees(self.elevation)), self.seed)
        _edit_alone(context, camera_path.add_curve(context, "Camera Path", points))


class DrawPath(_Button):
    """Draw a camera path round the 3D cursor in one stroke, starting where the picture was taken from"""

    bl_idname, bl_label, bl_options = "orbitmesh.draw_path", "Draw", {"UNDO"}

    def run(self, context: Context) -> None:
        _edit_alone(context, camera_path.add_curve(context, "Camera Path"))
        bpy.ops.object.mode_set(mode="EDIT")
        if context.area:
            # A stroke lies in the plane of the screen, so only from above does a drawn loop go round the prop.
            region = next(region for region in context.area.regions if region.type == "WINDOW")
            with context.temp_override(region=region):
                bpy.ops.view3d.view_axis(type="TOP")
            bpy.ops.wm.tool_set_by_id(name="builtin.draw")


class UseCurve(_Button):
    """Use the active curve as the camera path"""

    bl_idname, bl_label, bl_options = "orbitmesh.use_curve", "Use Selected Curve", {"UNDO"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        active = context.active_object
        return bool(active and active.type == "CURVE" and active != context.scene.orbitmesh.path)

    def run(self, context: Context) -> None:
        context.scene.orbitmesh.path = context.active_object


class SelectCentre(_Button):
    """Select the point that the cameras face and the prop is centred on, so that you can move it (G)"""

    bl_idname, bl_label, bl_options = "orbitmesh.select_centre", "Select Centre", {"UNDO"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        return camera_path.chosen_curve(context.scene) is not None

    def run(self, context: Context) -> None:
        _edit_alone(context, camera_path.ensure_centre(context, context.scene.orbitmesh.path))


class Generate(_BackendButton):
    bl_idname, bl_label, bl_options = "orbitmesh.generate", "Generate", {"UNDO"}

    views_only: BoolProperty(options={"HIDDEN", "SKIP_SAVE"})
    reroll: BoolProperty(options={"HIDDEN", "SKIP_SAVE"})

    @classmethod
    def description(cls, context: Context, button: "Generate") -> str:
        if button.reroll:
            return "Draw this picture's views again, along the present path and with a new seed"
        if button.views_only:
            return "Look at the cut-out and the 21 views before building the prop"
        return "Turn the picture into a prop at the path's centre"

    def run(self, context: Context) -> None:
        runtime().follow_selection(context, asked=True)
        settings = context.scene.orbitmesh
        if not settings.image:
            raise OrbitmeshError("Choose a picture first: open one in the panel, or click a reference image.")
        path, picture = camera_path.for_job(context), reference_image.picture_bytes(settings.image)
        if self.reroll:
            settings.seed = (settings.seed + random.randrange(1, 100_000)) % 100_000
        _show(context, _queue(context, settings.image.name, lambda: picture, path, mesh=not self.views_only))
        if not self.views_only:
            self.warn_if_taken(context, path)


class QueueFolder(_BackendButton):
    """Make a prop of every picture in a folder, with these settings, and lay them out side by side"""

    bl_idname, bl_label, bl_options = "orbitmesh.queue_folder", "Queue Folder", {"UNDO"}

    directory: StringProperty(subtype="DIR_PATH", options={"HIDDEN"})
    filter_image: BoolProperty(default=True, options={"HIDDEN"})
    filter_folder: BoolProperty(default=True, options={"HIDDEN"})

    invoke = OpenPicture.invoke

    def run(self, context: Context) -> None:
        files = reference_image.pictures_in(Path(bpy.path.abspath(self.directory)))
        path, settings = camera_path.for_job(context), context.scene.orbitmesh
        # The cameras see about 0.6 of their distance; a prop of a set height may be wider than it is tall.
        spacing = 2 * settings.height if settings.use_height else 0.75 * path.distance
        right, behind = spacing * path.orbit_to_scene()[:3, :2].T / np.linalg.norm(path.orbit_to_scene()[:3, 0])
        columns = int(np.ceil(np.sqrt(len(files))))
        entries = []
        for index, file in enumerate(files):
            x, y, z = (path.centre + index % columns * right + index // columns * behind).tolist()
            placed = replace(path, centre=(x, y, z))
            entries.append(_queue(context, file.name, partial(reference_image.file_bytes, file), placed, mesh=True))
        _show(context, entries[0])
        self.report({"INFO"}, f"Queued {len(files)} pictures")


class Build(_JobButton):
    """Build a prop from these views, with the settings above"""

    bl_idname, bl_label, bl_options = "orbitmesh.build", "Build Prop", {"UNDO"}

    def run(self, context: Context) -> None:
        entry, settings = self.entry, context.scene.orbitmesh
        order, options = entry.job and Order.of(entry.job), settings.mesh_options()
        if order:
            order, options = order.split(replace(options, seed=order.view_options.seed))
            self.warn_if_taken(context, order.path)
        spec = {"views_of": entry.id, "mesh_options": options, "note": order.note() if order else ""}
        _show(context, _jobs().add(entry.name, context.scene, None, **spec))


class OpenJob(_JobButton):
    """Show or hide this job's details"""

    bl_idname, bl_label, bl_options = "orbitmesh.open_job", "Details", {"INTERNAL"}

    def run(self, context: Context) -> None:
        browsing = context.window_manager.orbitmesh
        browsing.open_job = "" if browsing.open_job == self.job else self.job


class Cancel(_JobButton):
    """Stop this job. Views that it has drawn are kept"""

    bl_idname, bl_label = "orbitmesh.cancel", "Cancel"

    def run(self, context: Context) -> None:
        _jobs().cancel(self.entry)


class Finish(_JobButton):
    """Stop refining, and make the prop from the shape so far"""

    bl_idname, bl_label = "orbitmesh.finish", "Finish Now"

    def run(self, context: Context) -> None:
        _jobs().finish(self.entry)


class Fetch(_JobButton):
    """Bring this job's prop into the scene"""

    bl_idname, bl_label = "orbitmesh.fetch", "Import"

    def run(self, context: Context) -> None:
        _jobs().fetch(self.entry, context.scene)
        _show(context, self.entry)


class Delete(_JobButton):
    """Remove this job and its results from the backend. Props in the scene stay"""

    bl_idname, bl_label = "orbitmesh.delete", "Delete Job"

    def invoke(self, context: Context, event: bpy.types.Event) -> set:
        entry = runtime().entry(self.job)
        if entry and entry.job and entry.job.viewset and not entry.job.fetched:
            message = "Its result has not been imported."
            return context.window_manager.invoke_confirm(self, event, message=message, confirm_text="Delete")
        return self.execute(context)

    def run(self, context: Context) -> None:
        _jobs().delete(self.entry)


class CancelAll(_Button):
    """Cancel every unfinished job that was started from this file"""

    bl_idname, bl_label = "orbitmesh.cancel_all", "Cancel All"

    def run(self, context: Context) -> None:
        for entry in reversed(_jobs().awaited()):
            _jobs().cancel(entry)


class Refresh(_BackendButton):
    """Read the backend's job list again"""

    bl_idname, bl_label = "orbitmesh.refresh", "Refresh"

    def run(self, context: Context) -> None:
        _jobs().refresh()


CLASSES = (
    *(StartBackend, StopBackend, OpenPicture, AddOrbit, DrawPath, UseCurve, SelectCentre, Generate, QueueFolder),
    *(Build, OpenJob, Cancel, Finish, Fetch, Delete, CancelAll, Refresh),
)
