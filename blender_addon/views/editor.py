# mypy: disable-error-code="arg-type, assignment, attr-defined, call-arg, index, union-attr"
"""The Image Editor in which views and cut-outs are shown and painted."""

import bpy

from orbitmesh_protocol.errors import OrbitmeshError

_SHARE = 0.4  # of the viewport that is split for it


def find() -> tuple[bpy.types.Window, bpy.types.Area] | None:
    places = ((window, area) for window in bpy.context.window_manager.windows for area in window.screen.areas)
    return next((place for place in places if place[1].ui_type == "IMAGE_EDITOR"), None)


def ensure(context: bpy.types.Context) -> None:
    """Opens one beside the viewport, unless there is one already."""
    if context.area and not find() and bpy.ops.screen.area_split.poll():
        before = set(context.screen.areas)
        bpy.ops.screen.area_split(direction="VERTICAL", factor=_SHARE)
        for area in set(context.screen.areas) - before:
            area.ui_type = "IMAGE_EDITOR"


def show(image: bpy.types.Image) -> None:
    if not (place := find()):
        return
    window, area = place
    space = area.spaces.active
    is_resized = not space.image or space.image.size[:] != image.size[:]
    space.image, space.display_channels = image, "COLOR_ALPHA"
    region = next(region for region in area.regions if region.type == "WINDOW")
    if is_resized and not bpy.app.background:
        with bpy.context.temp_override(window=window, area=area, region=region):
            bpy.ops.image.view_all(fit_view=True)


def shown() -> bpy.types.Image | None:
    return place[1].spaces.active.image if (place := find()) else None


def brush_blend() -> str | None:
    """How the brush mixes, or None unless the editor is painting."""
    place, brush = find(), bpy.context.tool_settings.image_paint.brush
    return brush.blend if place and brush and place[1].spaces.active.mode == "PAINT" else None


def paint(blend: str) -> None:
    if place := find():
        space = place[1].spaces.active
        space.ui_mode, space.show_region_tool_header = "PAINT", True  # that has the brush's colour and size
        if not (brush := bpy.context.tool_settings.image_paint.brush):
            raise OrbitmeshError("Blender has no brush to paint with. Choose one in the Image Editor.")
        brush.blend = blend


def stop_painting() -> None:
    if brush_blend():
        paint("MIX")
        find()[1].spaces.active.ui_mode = "VIEW"
