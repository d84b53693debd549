# mypy: disable-error-code="attr-defined, call-arg, union-attr"
"""Says when a tick may change the file.

Each such change must be followed by an undo step, or the next undo crashes Blender. That step would record a drag half
done, would discard whatever can be redone, and does not fit between the strokes of the painting modes.
"""

from collections.abc import Iterable

import bpy

OBJECT_MODE = "Waiting for Object Mode"


def is_tool_running() -> bool:
    """Such as a drag or a stroke."""
    running = [operator for window in bpy.context.window_manager.windows for operator in window.modal_operators]
    return any({"UNDO", "BLOCKING", "MACRO"} & set(operator.bl_options) for operator in running if operator)


def obstacle(asked: bool, changed: Iterable[bpy.types.Object] = ()) -> str:
    """What the artist must finish first, or "". A change that was `asked` for may discard redo steps."""
    if is_tool_running():
        return "Waiting for the active tool"
    if not bpy.context.mode.startswith(("OBJECT", "POSE", "EDIT_")) or any(obj.mode != "OBJECT" for obj in changed):
        return OBJECT_MODE
    if bpy.app.is_job_running("RENDER"):
        return "Waiting for the render"
    if not asked and bpy.ops.ed.redo.poll():
        return "Waiting, so as not to lose your redo steps"
    return ""
