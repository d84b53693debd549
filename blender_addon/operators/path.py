# mypy: disable-error-code="arg-type, attr-defined, override, union-attr, valid-type"
"""Adds and chooses camera paths."""

import bpy
import numpy as np
from bpy.props import EnumProperty, IntProperty

from orbitmesh_protocol.errors import OrbitmeshError

from .. import camera_path, overlay
from ..properties import elevation_field
from .base import Button, Context


def select_alone(context: Context, obj: bpy.types.Object) -> None:
    if context.mode != "OBJECT":
        bpy.ops.object.mode_set(mode="OBJECT")
    for other in context.selected_objects:
        other.select_set(False)
    if obj.name not in context.view_layer.objects:
        raise OrbitmeshError(f"{obj.name} is not in this view layer. Turn its collection on in the Outliner.")
    obj.hide_set(False)
    obj.select_set(True)
    context.view_layer.objects.active = obj


class AddOrbit(Button):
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
    elevation: elevation_field()
    seed: IntProperty(name="Seed", description="Chooses among dynamic orbits", min=0)

    def run(self, context: Context) -> None:
        if not self.properties.is_property_set("elevation", ghost=False):
            settings = context.scene.orbitmesh
            overlay.refresh(context.scene)
            self.elevation = settings.path_elevation if overlay.shown.path else settings.elevation
        points = camera_path.control_points(self.kind, float(np.degrees(self.elevation)), self.seed)
        select_alone(context, camera_path.add_curve(context, points, closed=True))


class UseCurve(Button):
    """Use the active curve as the camera path"""

    bl_idname, bl_label, bl_options = "orbitmesh.use_curve", "Use Selected Curve", {"UNDO"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        active = context.active_object
        return bool(active and active.type == "CURVE" and active != context.scene.orbitmesh.path)

    def run(self, context: Context) -> None:
        context.scene.orbitmesh.path = context.active_object


class SelectCentre(Button):
    """Select the point that the cameras face and the prop is centred on, so that you can move it (G)"""

    bl_idname, bl_label, bl_options = "orbitmesh.select_centre", "Select Centre", {"UNDO"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        return camera_path.chosen_curve(context.scene) is not None

    def run(self, context: Context) -> None:
        select_alone(context, camera_path.ensure_centre(context, context.scene.orbitmesh.path))


CLASSES = (AddOrbit, UseCurve, SelectCentre)
