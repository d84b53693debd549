# mypy: disable-error-code="arg-type, attr-defined, index, override, union-attr, valid-type"
"""Chooses what a prop is made from: a picture and more of them, or views."""

import math
from functools import partial
from pathlib import Path

import bpy
from bpy.props import BoolProperty, IntProperty, StringProperty
from bpy_extras.view3d_utils import location_3d_to_region_2d

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.view_files import is_orbit, zip_folder

from .. import camera_path, drawing, more_pictures, overlay, reference_image
from ..views import editor, looking
from .base import BackendButton, Browser, Button, Context, ViewportTool, current_jobs, show_job


class OpenPicture(Browser, Button):
    """Open a picture, or views that you already have: a video of one turn, or a folder of frames"""

    bl_idname, bl_label, bl_options = "orbitmesh.open_picture", "Open", {"UNDO"}

    filepath: StringProperty(subtype="FILE_PATH", options={"HIDDEN"})
    filter_image: BoolProperty(default=True, options={"HIDDEN"})
    filter_movie: BoolProperty(default=True, options={"HIDDEN"})
    filter_glob: StringProperty(default="transforms*.json", options={"HIDDEN"})

    def run(self, context: Context) -> None:
        settings, path = context.scene.orbitmesh, Path(bpy.path.abspath(self.filepath))
        if self.filepath and is_orbit(path):
            if path.is_dir():
                zip_folder(path)  # refuses one with no views, as when Open was confirmed by mistake
            settings.image, settings.views_path = None, str(path)
        else:
            settings.image = reference_image.load(bpy.data, path)


class MendCutout(BackendButton):
    """See how the object is cut out, and paint on that before any views are drawn. It becomes the picture"""

    bl_idname, bl_label, bl_options = "orbitmesh.mend_cutout", "Mend Cut-out", {"UNDO"}

    def run(self, context: Context) -> None:
        image = context.scene.orbitmesh.image
        if not image:
            raise OrbitmeshError("Choose a picture first.")
        if looking.CUTOUT not in image:
            spec = {"picture": reference_image.picture_bytes(image), "cutout_only": True}
            show_job(context, current_jobs().add(image.name, context.scene, looking.Cutout(image), **spec))
        editor.ensure(context)
        if looking.CUTOUT in image:
            looking.close()
            editor.show(image)


class AddPicture(Browser, Button):
    """Add a picture of the back or a side. The views follow it, and the prop takes its colours"""

    bl_idname, bl_label, bl_options = "orbitmesh.add_picture", "Add Picture", {"UNDO"}

    filepath: StringProperty(subtype="FILE_PATH", options={"HIDDEN"})
    filter_image: BoolProperty(default=True, options={"HIDDEN"})

    def run(self, context: Context) -> None:
        image = reference_image.load(bpy.data, Path(bpy.path.abspath(self.filepath)))
        pictures = context.scene.orbitmesh.more_pictures
        taken = {each.side for each in pictures}
        added = pictures.add()
        added.image, added.side = image, next((side for side in more_pictures.SIDES if side not in taken), "camera")


class RemovePicture(Button):
    """Leave this picture out"""

    bl_idname, bl_label, bl_options = "orbitmesh.remove_picture", "Remove Picture", {"UNDO", "INTERNAL"}

    index: IntProperty(options={"HIDDEN"})

    def run(self, context: Context) -> None:
        context.scene.orbitmesh.more_pictures.remove(self.index)


class PickCamera(ViewportTool):
    """Click, in the viewport, the camera from which this picture was taken"""

    bl_idname, bl_label, bl_options = "orbitmesh.pick_camera", "Pick Camera", {"UNDO", "INTERNAL"}

    index: IntProperty(options={"HIDDEN"})
    view: IntProperty(default=-1, options={"HIDDEN", "SKIP_SAVE"})

    def run(self, context: Context) -> None:
        picture = context.scene.orbitmesh.more_pictures[self.index]
        picture.side, picture.view = "camera", self.view

    def invoke(self, context: Context, event: bpy.types.Event) -> set:
        try:
            path = camera_path.for_job(context)
        except OrbitmeshError as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        self._positions, hint = path.cameras()[:-1, :3, 3], "Click the camera from which the picture was taken"
        return self.begin(context, hint, "EYEDROPPER", partial(overlay.draw_cameras, path), self._label)

    def modal(self, context: Context, event: bpy.types.Event) -> set:
        is_navigation = event.type.startswith(("MIDDLEMOUSE", "WHEEL", "TRACKPAD"))
        return {"PASS_THROUGH"} if is_navigation else super().modal(context, event)

    def follow(self, event: bpy.types.Event, spot: tuple[int, int]) -> bool:
        seen = [location_3d_to_region_2d(self._region, self._region.data, each.tolist()) for each in self._positions]
        distances = {view: math.dist(spot, place) for view, place in enumerate(seen) if place is not None}
        self.view = min(distances, key=distances.__getitem__, default=-1)
        return event.type == "LEFTMOUSE" and event.value == "PRESS" and self.view >= 0

    def _label(self) -> None:
        for view, position in enumerate(self._positions):
            is_near = view == self.view
            drawing.draw_label(
                f"[ {view} ]" if is_near else str(view),
                position,
                drawing.COLOURS["picture" if is_near else "drawn"],
                10,
            )


CLASSES = (OpenPicture, MendCutout, AddPicture, RemovePicture, PickCamera)
