# mypy: disable-error-code="arg-type, attr-defined, override, union-attr, valid-type"
"""Draws a camera path in one stroke, on a map of the cameras' sphere."""

from copy import copy

import bpy
import numpy as np
from bpy.props import CollectionProperty
from bpy_extras.view3d_utils import region_2d_to_location_3d

from orbitmesh_protocol.path import lift_stroke, ring_radius

from .. import camera_path, drawing
from .base import Context, ViewportTool
from .path import select_alone

_RINGS = {30: "30° above", 0: "Level", -30: "30° below"}
_LOWEST_SHOWN_DEG = -55
_VIEWPORT_SENSOR_MM = 72
_RING_COLOUR = (1.0, 1.0, 1.0, 0.6)
_VIEW_FIELDS = ("view_location", "view_rotation", "view_distance", "view_perspective")
_HINT = "Draw one line round the centre, starting where the picture was taken from"


class DrawPath(ViewportTool):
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
        self._centre, self._pressed = context.scene.cursor.location.copy(), False
        running = self.begin(context, _HINT, "PAINT_BRUSH", self._draw_map, self._label)
        self._look_down(context.space_data)
        return running

    def follow(self, event: bpy.types.Event, spot: tuple[int, int]) -> bool:
        if event.type == "LEFTMOUSE" and event.value == "PRESS":
            self._pressed = True  # on a busy machine, a press can carry a later position than the moves that follow
        elif self._pressed and "MOUSEMOVE" in event.type:
            place = region_2d_to_location_3d(self._region, self._region.data, spot, self._centre)
            self.stroke.add().loc = (place - self._centre).xy
        return event.type == "LEFTMOUSE" and event.value == "RELEASE" and self._pressed

    def cancel(self, context: Context) -> None:
        super().cancel(context)
        for name, value in self._view.items():
            setattr(self._region.data, name, value)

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
