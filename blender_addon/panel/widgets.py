# mypy: disable-error-code="arg-type, attr-defined, index, operator, union-attr"
"""What the panels have in common."""

import re
import textwrap
from collections.abc import Iterable

import bpy

from ..views import editor

Context = bpy.types.Context
Layout = bpy.types.UILayout

SHOWN_SETTINGS = (
    *("seed", "quality", "sampler", "base", "symmetric", "triangles", "topology", "texture_size", "lods"),
    *("collision", "origin", "height", "straighten"),
)
_CHARACTER_PX, _MARGINS_PX = 6.0, 62


class Sidebar(bpy.types.Panel):
    bl_space_type, bl_region_type, bl_category = "VIEW_3D", "UI", "orbitmesh"


def width_px(context: Context) -> float:
    """The room inside a box, before the interface is scaled."""
    if not context.region:
        return 220
    return context.region.width / context.preferences.system.ui_scale - _MARGINS_PX


def paragraph(layout: Layout, context: Context, text: str, alert: bool = False) -> None:
    """Blender cuts long labels in the middle, so we wrap them, keeping a `command` on one line if it fits."""
    column = layout.column(align=True)
    column.scale_y, column.alert = 0.8, alert
    width = max(int(width_px(context) / _CHARACTER_PX), 16)

    def quoted(command: re.Match) -> str:
        fits = len(command[0]) <= width
        return '"' + command[1].replace(" ", "\N{NO-BREAK SPACE}" if fits else " ") + '"'

    text = re.sub("`(.*?)`", quoted, text)
    for line in (line for part in text.splitlines() for line in textwrap.wrap(part, width, break_on_hyphens=False)):
        column.label(text=line, translate=False)


def numbers(views: Iterable[int]) -> str:
    return ", ".join(map(str, views))


def paint_buttons(layout: Layout) -> None:
    row = layout.row(align=True)
    for blend in bpy.ops.orbitmesh.paint.get_rna_type().properties["blend"].enum_items:
        button = row.operator("orbitmesh.paint", text=blend.name, depress=blend.identifier == editor.brush_blend())
        button.blend = blend.identifier


def setting_text(context: Context, name: str, value: object) -> tuple[str, str]:
    """A setting's label and a value of it, as the panel words them."""
    field = context.scene.orbitmesh.bl_rna.properties[name]
    if field.type == "ENUM" and (choice := field.enum_items.get(str(value))):
        return field.name, choice.name
    if field.type == "BOOLEAN":
        return field.name, "On" if value else "Off"
    return field.name, "Off" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
