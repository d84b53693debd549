# mypy: disable-error-code="arg-type, attr-defined, override, union-attr, valid-type"
"""What the buttons have in common."""

from collections.abc import Callable

import bpy
from bpy.props import BoolProperty, StringProperty

from orbitmesh_protocol.errors import OrbitmeshError

from .. import properties
from ..jobs import Entry, Jobs
from ..timer import runtime

Context = bpy.types.Context


def current_jobs() -> Jobs:
    jobs = runtime().jobs
    if not jobs:
        raise OrbitmeshError("There is no backend to work with. See the top of the orbitmesh panel.")
    return jobs


def show_job(context: Context, entry: Entry) -> None:
    """Opens the job in the list, and lets Solid shading show the textures that are coming."""
    context.window_manager.orbitmesh.open_job = entry.id
    context.window_manager.orbitmesh.page = 1
    context.scene.orbitmesh.format = properties.FORMAT  # a default is not written to the file
    space = context.space_data
    if space and space.type == "VIEW_3D" and space.shading.type == "SOLID" and space.shading.color_type == "MATERIAL":
        space.shading.color_type = "TEXTURE"


class Button(bpy.types.Operator):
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


class BackendButton(Button):
    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Start the backend first, at the top of the panel")
        return runtime().backend.connected


class JobButton(Button):
    job: StringProperty(options={"HIDDEN", "SKIP_SAVE"})

    @property
    def entry(self) -> Entry:
        entry = runtime().entry(self.job)
        if not entry:
            raise OrbitmeshError("That job is no longer on the backend.")
        return entry


class ViewportTool(Button):
    """Takes the mouse in the viewport until it is done, or Esc or the right button cancels it."""

    def begin(self, context: Context, hint: str, cursor: str, draw: Callable, label: Callable) -> set:
        self._area = context.area
        self._region = [region for region in context.area.regions if region.type == "WINDOW"][-1]
        add = bpy.types.SpaceView3D.draw_handler_add
        self._handlers = [add(draw, (), "WINDOW", "POST_VIEW"), add(label, (), "WINDOW", "POST_PIXEL")]
        self._area.header_text_set(f"{hint}. Esc cancels")
        context.window.cursor_modal_set(cursor)
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def follow(self, event: bpy.types.Event, spot: tuple[int, int]) -> bool:
        """Takes an event with the mouse's place in the viewport. True when it is time to `run`."""
        raise NotImplementedError

    def modal(self, context: Context, event: bpy.types.Event) -> set:
        self._area.tag_redraw()
        if event.type in ("ESC", "RIGHTMOUSE"):
            self.cancel(context)
            return {"CANCELLED"}
        if self.follow(event, (event.mouse_x - self._region.x, event.mouse_y - self._region.y)):
            self.cancel(context)
            return self.execute(context)
        return {"RUNNING_MODAL"}

    def cancel(self, context: Context) -> None:
        """Puts the viewport back as it was. Blender calls this too, when it loads a file."""
        for handler in self._handlers:
            bpy.types.SpaceView3D.draw_handler_remove(handler, "WINDOW")
        self._area.header_text_set(None)
        context.window.cursor_modal_restore()


class Browser:
    """Opens the file browser first, and keeps its choice in `filepath` or `directory`."""

    filter_folder: BoolProperty(default=True, options={"HIDDEN"})

    def invoke(self, context: Context, event: bpy.types.Event) -> set:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}
