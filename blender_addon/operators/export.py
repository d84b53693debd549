# mypy: disable-error-code="arg-type, attr-defined, override, union-attr, valid-type"
"""Sends props to an engine."""

from pathlib import Path

import bpy
from bpy.props import BoolProperty, StringProperty

from orbitmesh_protocol.errors import OrbitmeshError

from .. import props
from ..export_folder import export_props
from .base import Browser, Button, Context


class Export(Browser, Button):
    """Write the selected props into a folder, with their levels of detail, collision hulls and textures"""

    bl_idname, bl_label, bl_options = "orbitmesh.export", "Export", {"UNDO"}

    directory: StringProperty(subtype="DIR_PATH", options={"HIDDEN"})
    force: BoolProperty(
        name="Replace Other Files",
        description="Also replace files that this scene did not export, or that have been changed since",
        options={"SKIP_SAVE"},
    )

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Select a prop, in Object Mode")
        return context.mode == "OBJECT" and bool(props.selected(context))

    def run(self, context: Context) -> None:
        if not self.directory:
            raise OrbitmeshError("Choose a folder to export to.")
        settings, chosen = context.scene.orbitmesh, props.selected(context)
        engine = None if settings.engine == "none" else settings.engine
        folder = Path(bpy.path.abspath(self.directory))
        count = export_props(context, chosen, folder, f".{settings.export_format}", engine, self.force)
        self.report({"INFO"}, f"Exported {count} {'file' if count == 1 else 'files'} to {folder}")
        for prop in chosen:
            parts = {*props.levels(prop), *props.hulls(prop), *chosen}
            if others := [child.name for child in prop.children if child.type == "MESH" and child not in parts]:
                self.report({"WARNING"}, f"Left out {', '.join(others)}: join to {prop.name} to export with it")


CLASSES = (Export,)
