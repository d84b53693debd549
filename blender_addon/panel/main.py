# mypy: disable-error-code="arg-type, attr-defined, index, operator, union-attr"
"""Top to bottom: backend, picture, path, settings, and the buttons that start work."""

from orbitmesh_protocol.orbit import FRAMES

from .. import brought_views, camera_path, overlay
from ..operators.path import UseCurve
from ..preferences import Preferences
from ..timer import runtime
from ..views import editor, looking
from .widgets import Context, Layout, Sidebar, paint_buttons, paragraph

_SETTING_GROUPS = (
    ("seed", "sampler"),
    ("base", "symmetric"),
    ("triangles", "topology", "texture_size", "lods", "collision"),
)


class Main(Sidebar):
    bl_idname, bl_label = "ORBITMESH_PT_main", "orbitmesh"

    def draw(self, context: Context) -> None:
        layout = self.layout
        _draw_backend(layout.box(), context)
        _draw_picture(layout, context)
        _draw_path(layout, context)
        _draw_settings(layout, context)
        column = layout.column(align=True)
        row = column.row(align=True)
        row.scale_y = 1.5
        row.operator("orbitmesh.generate", icon="PLAY")
        row = column.row(align=True)
        row.operator("orbitmesh.generate", text="Preview Views").views_only = True
        row.operator("orbitmesh.queue_folder", text="Folder…", icon="FILE_FOLDER")


def _draw_backend(box: Layout, context: Context) -> None:
    backend = runtime().backend
    status = backend.status()
    row = box.row()
    row.label(text=status.headline, icon=status.icon, translate=False)
    if backend.can_stop:
        row.operator("orbitmesh.stop_backend", text="", icon="QUIT", emboss=False)
    if status.advice:
        paragraph(box, context, status.advice)
    if status.action == "start":
        box.operator("orbitmesh.start_backend", icon="PLAY")
    elif status.action == "licence":
        box.operator("wm.url_open", text="Open the Licence Page", icon="URL").url = status.page
    elif status.action == "online":
        box.operator("screen.userpref_show", text="Open Preferences", icon="PREFERENCES").section = "SYSTEM"
    elif status.action == "preferences":
        button = box.operator("preferences.addon_show", text="Open Preferences", icon="PREFERENCES")
        button.module = Preferences.bl_idname


def _draw_picture(layout: Layout, context: Context) -> None:
    settings, views = context.scene.orbitmesh, brought_views.chosen(context.scene)
    column = layout.column(align=True)
    row = column.row(align=True)
    if views and not settings.image:
        row.prop(settings, "views_path", text="", icon="RENDER_ANIMATION")
    else:
        row.prop(settings, "image", text="", placeholder="Picture")
    row.operator("orbitmesh.open_picture", text="" if settings.image or views else "Open", icon="FILEBROWSER")
    if views:
        paragraph(layout, context, f"The views come from {brought_views.name(views)}.")
        layout.prop(settings, "views_follow_path")
    elif settings.image:
        column.box().template_icon(runtime().thumbnails.of_image(settings.image), scale=5)
        if looking.CUTOUT in settings.image and editor.shown() == settings.image:
            paint_buttons(column)
        row = column.row(align=True)
        row.operator("orbitmesh.mend_cutout")
        row.operator("orbitmesh.add_picture")
        _draw_more_pictures(layout, context)
    else:
        paragraph(layout, context, "Open a picture or an orbit video, or click a reference image in the viewport.")
        layout.operator("orbitmesh.example")


def _draw_more_pictures(layout: Layout, context: Context) -> None:
    for number, picture in enumerate(context.scene.orbitmesh.more_pictures):
        column = layout.column(align=True)
        row = column.row(align=True)
        row.prop(picture, "image", text="", placeholder="Picture")
        row.operator("orbitmesh.remove_picture", text="", icon="TRASH").index = number
        row = column.row(align=True)
        row.prop(picture, "side", text="")
        if picture.side == "camera":
            row.prop(picture, "view", text="")
        row.operator("orbitmesh.pick_camera", text="", icon="EYEDROPPER").index = number


def _draw_path(layout: Layout, context: Context) -> None:
    column = layout.column(align=True)
    row = column.row(align=True)
    row.prop(context.scene.orbitmesh, "path", text="", icon="CURVE_BEZCIRCLE", placeholder="Camera Path")
    row.operator("orbitmesh.select_centre", text="", icon="EMPTY_AXIS")
    row = column.row(align=True)
    row.operator_menu_enum("orbitmesh.add_orbit", "kind", text="Add Orbit")
    row.operator("orbitmesh.draw_path", icon="GREASEPENCIL")
    if UseCurve.poll(context):
        column.operator("orbitmesh.use_curve")

    path, settings = overlay.shown.path, context.scene.orbitmesh
    if not camera_path.chosen_curve(context.scene):
        column.prop(settings, "elevation")
        paragraph(layout, context, "With no path, the cameras circle the 3D cursor.")
    elif path:
        column.prop(settings, "path_elevation")
        if filled := sum(path.filled):
            paragraph(layout, context, f"{filled} of {FRAMES} cameras are filled in.")
    else:
        paragraph(layout, context, overlay.shown.problem, alert=True)


def _draw_settings(layout: Layout, context: Context) -> None:
    settings = context.scene.orbitmesh
    layout.row().prop(settings, "quality", expand=True)
    header, body = layout.panel("orbitmesh_settings", default_closed=True)
    header.label(text="Prop Settings")
    if not body:
        return
    body.use_property_split, body.use_property_decorate = True, False
    for names in _SETTING_GROUPS:
        column = body.column()
        for name in names:
            column.prop(settings, name)
        body.separator(factor=0.3)
    column = body.column()
    column.prop(settings, "origin")
    row = column.row(heading="Height", align=True)
    row.prop(settings, "use_height", text="")
    field = row.row(align=True)
    field.active = settings.use_height
    field.prop(settings, "height", text="")
    row = column.row()
    row.active = settings.origin != "orbit"
    row.prop(settings, "straighten")
