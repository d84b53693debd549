# mypy: disable-error-code="arg-type, attr-defined, index, operator, union-attr"
"""What is shown while a job's views are open."""

from orbitmesh_protocol.orbit import FRAMES

from ..views import looking
from .widgets import Context, Layout, Sidebar, numbers, paint_buttons, paragraph

_COLUMNS = 7
_MOST_BUTTONS = 42  # longer turns have the slider alone


class ViewsPanel(Sidebar):
    bl_idname, bl_label = "ORBITMESH_PT_views", "Views"

    @classmethod
    def poll(cls, context: Context) -> bool:
        return looking.current() is not None

    def draw_header_preset(self, context: Context) -> None:
        self.layout.operator("orbitmesh.close_views", text="", icon="X", emboss=False)

    def draw(self, context: Context) -> None:
        layout, views, browsing = self.layout, looking.current(), context.window_manager.orbitmesh
        job, skipped, painted = views.job, views.folder.skipped(), views.folder.saved_over()
        suspects = [view for view in job.suspects if view not in (*skipped, *painted)]
        column = layout.column(align=True)
        if views.folder.count <= _MOST_BUTTONS:
            _draw_grid(column, views, suspects, skipped)
        row = column.row(align=True)
        row.prop(browsing, "view", slider=True)
        row.prop(browsing, "through", text="", icon="VIEW_CAMERA")
        own = sorted({*job.references, *painted} - {views.folder.count - 1})
        lists = {"Agree least": suspects, "Skipped": sorted(skipped), "Your own": own}
        if lines := [f"{label}: {numbers(each)}" for label, each in lists.items() if each]:
            paragraph(layout, context, "\n".join(lines))

        column = layout.column(align=True)
        paint_buttons(column)
        row = column.row(align=True)
        row.operator("orbitmesh.skip_view", depress=views.view in skipped)
        revert = row.row(align=True)
        revert.enabled = views.view in painted
        revert.operator("orbitmesh.revert_view")
        row.operator("wm.path_open", text="Files").filepath = str(views.folder.path)
        if views.folder.count == FRAMES:
            row = layout.row(align=True)
            row.operator("orbitmesh.redraw").job = job.id
            row.prop(browsing, "redraw_first", text="")
            row.prop(browsing, "redraw_last", text="to")
        layout.operator("orbitmesh.build", icon="PLAY").job = job.id


def _draw_grid(layout: Layout, views: looking.OpenViews, suspects: list[int], skipped: set[int]) -> None:
    grid = layout.grid_flow(row_major=True, columns=_COLUMNS, even_columns=True, align=True)
    for view in range(views.folder.count):
        cell = grid.row(align=True)
        cell.alert, cell.active = view in suspects, view not in skipped
        cell.operator("orbitmesh.show_view", text=str(view), depress=view == views.view).view = view
