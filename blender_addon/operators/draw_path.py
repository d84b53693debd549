# mypy: disable-error-code="arg-type, attr-defined, override, union-attr, valid-type"
"""Draws a camera path in one stroke, on a map of the cameras' sphere."""

from copy import copy

import bpy
import numpy as np
from bpy.props import CollectionProperty
from bpy_extras.view3d_utils import region_2d_to_location_3d

from orbitmesh_protocol.path import lift_stroke, ring_radius

from .. import camera_path, drawing
from .base import Button, Context
from .path import select_alone

_RINGS = {30: "30° above", 0: "Level", -30: "30° below"}
_LOWEST_SHOWN_DEG = -55
_VIEWPORT_SENSOR_MM = 72
_RING_COLOUR = (1.0, 1.0, 1.0, 0.6)
_VIEW_FIELDS = ("view_location", "view_rotation", "view_distance", "view_perspective")
_HINT = "Draw one line round the centre, starting where the picture was taken from. Esc cancels"


class DrawPath(Button):
    """Draw a camera path round the 3D cursor in one stroke. Nearer the centre is higher, and further out is lower"""

    bl_idname, bl_label, bl_options = "orbitmesh.draw_path", "Draw", {"UNDO"}

    # Seen from above, from the 3D cursor.
    stroke: CollectionProperty(type=bpy.types.OperatorMousePath, options={"HIDDEN", "SKIP_SAVE"})

    def run(self, context: Context) -> None:
        points, closed = lift_stroke(self._plan())
        select_alone(context, camera_path.add_curve(context, points, closed))

    def invoke(self, context: Context, event: bpy.types.Event) -> set:
        if not context.area or context.area.type != "VIEW_3D":
            self.report({"ERROR"}, "Draw works in the 3D Viewport")
            return {"CANCELLED"}
        self._area, self._centre = context.area, context.scene.cursor.location.copy()
        self._region = [region for region in context.area.regions if region.type == "WINDOW"][-1]
        self._pressed = False
        self._look_down(context.space_data)
        add = bpy.types.SpaceView3D.draw_handler_add
        self._handlers = [add(self._draw_map, (), "WINDOW", "POST_VIEW"), add(self._label, (), "WINDOW", "POST_PIXEL")]
        self._area.header_text_set(_HINT)
        context.window.cursor_modal_set("PAINT_BRUSH")
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: Context, event: bpy.types.Event) -> set:
        self._area.tag_redraw()
        if event.type in ("ESC", "RIGHTMOUSE"):
            self.cancel(context)
            return {"CANCELLED"}
        if event.type == "LEFTMOUSE" and event.value == "RELEASE" and self._pressed:
            self.cancel(context)
            return self.execute(context)
        if event.type == "LEFTMOUSE" and event.value == "PRESS":
            self._pressed = True  # on a busy machine, a press can carry a later position than the moves that follow
        elif self._pressed and "MOUSEMOVE" in event.type:
            spot = event.mouse_x - self._region.x, event.mouse_y - self._region.y
            place = region_2d_to_location_3d(self._region, self._region.data, spot, self._centre)
            self.stroke.add().loc = (place - self._centre).xy
        return {"RUNNING_MODAL"}

    def cancel(self, context: Context) -> None:
        """Puts the viewport back as it was. Blender calls this too, when it loads a file."""
        for handler in self._handlers:
            bpy.types.SpaceView3D.draw_handler_remove(handler, "WINDOW")
        for name, value in self._view.items():
            setattr(self._region.data, name, value)
        self._area.header_text_set(None)
        context.window.cursor_modal_restore()

    def _plan(self) -> np.ndarray:
        return np.array([point.loc[:] for point in self.stroke]).reshape(-1, 2)

    def _look_down(self, space: bpy.types.SpaceView3D) -> None:
        view, sides = self._region.data, (self._region.width, self._region.height)
        self._view = {name: copy(getattr(view, name)) for name in _VIEW_FIELDS}
        view.view_perspective, view.view_rotation, view.view_location = "ORTHO", (1, 0, 0, 0), self._centre
        width = 2 * ring_radius(_LOWEST_SHOWN_DEG) * max(sides) / min(sides)
        view.view_distance = width * space.lens / _VIEWPORT_SENSOR_MM

    def _in_scene(self, plan: np.ndarray) -> np.ndarray:
        return np.pad(plan, ((0, 0), (0, 1))) + self._centre

    def _draw_map(self) -> None:
        angles = np.linspace(0, 2 * np.pi, 97)
        circle = np.stack([np.cos(angles), np.sin(angles)], 1)
        for elevation_deg in _RINGS:
            ring = self._in_scene(ring_radius(elevation_deg) * circle)
            drawing.draw_lines("LINE_STRIP", ring, _RING_COLOUR, 1.0 if elevation_deg else 2.0)
        drawing.draw_lines("LINE_STRIP", self._in_scene(self._plan()), drawing.COLOURS["drawn"], 3.0)

    def _label(self) -> None:
        spots = self._in_scene(np.array([(0, -ring_radius(elevation_deg)) for elevation_deg in _RINGS]))
        for text, spot in zip(_RINGS.values(), spots, strict=True):
            drawing.draw_label(text, spot, _RING_COLOUR, 6)


CLASSES = (DrawPath,)
