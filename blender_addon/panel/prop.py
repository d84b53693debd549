# mypy: disable-error-code="arg-type, attr-defined, index, operator, union-attr"
"""What is shown while a prop is selected."""

from .. import baking, props
from ..operators.bake import target_and_source
from .widgets import SHOWN_SETTINGS, Context, Sidebar, setting_text


class UpdatePanel(Sidebar):
    bl_idname, bl_label = "ORBITMESH_PT_update", "Selected Prop"

    @classmethod
    def poll(cls, context: Context) -> bool:
        return bool(props.selected(context) or target_and_source(context))

    def draw(self, context: Context) -> None:
        column, count = self.layout.column(), len(props.selected(context))
        column.use_property_split, column.use_property_decorate = True, False
        for name in baking.SETTINGS:
            column.prop(context.scene.orbitmesh, name)
        column = self.layout.column(align=True)
        column.operator(
            "orbitmesh.update", text=f"Update {count} Props" if count > 1 else "Update", icon="FILE_REFRESH"
        )
        pair = target_and_source(context)
        text = f"Bake onto {pair[0].name}" if pair and pair[0] != pair[1] else "Bake onto My Mesh"
        column.operator("orbitmesh.bake_onto", text=text, translate=False)
        column.operator("orbitmesh.dense_surface")


class ExportPanel(Sidebar):
    bl_idname, bl_label = "ORBITMESH_PT_export", "Export"

    @classmethod
    def poll(cls, context: Context) -> bool:
        return bool(props.selected(context))

    def draw(self, context: Context) -> None:
        settings, count = context.scene.orbitmesh, len(props.selected(context))
        self.layout.prop(settings, "engine")
        self.layout.row().prop(settings, "export_format", expand=True)
        self.layout.operator(
            "orbitmesh.export", text=f"Export {count} Props…" if count > 1 else "Export…", icon="EXPORT"
        )


class RecordPanel(Sidebar):
    bl_idname, bl_label, bl_options = "ORBITMESH_PT_record", "Made With", {"DEFAULT_CLOSED"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        return props.is_prop(context.active_object)

    def draw(self, context: Context) -> None:
        record, column = context.active_object[props.RECORD], self.layout.column(align=True)
        if record.get("finished_early"):
            column.label(text="Finished early", icon="INFO")
        for name in ("picture", *SHOWN_SETTINGS):
            if name in record:
                label, text = setting_text(context, "image" if name == "picture" else name, record[name])
                row = column.row()
                row.label(text=label)
                row.label(text=text, translate=False)
