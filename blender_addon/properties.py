# mypy: disable-error-code="arg-type, attr-defined, valid-type"
"""The panel's fields. `Settings` are saved with the scene; `Browsing` is not saved."""

import math
from contextlib import suppress

import bpy
from bpy.props import (
    BoolProperty,
    CollectionProperty,
    EnumProperty,
    FloatProperty,
    IntProperty,
    PointerProperty,
    StringProperty,
)

from orbitmesh_protocol import options
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.job_spec import MAX_VIEWS
from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import DEFAULT_ELEVATION_DEG, FRAMES

from . import camera_path, overlay
from .more_pictures import MorePicture
from .views import looking

FORMAT = 2  # fields are only ever added, and choices keep their numbers, so older files need no migration


def _picture_chosen(settings: "Settings", _: bpy.types.Context) -> None:
    if settings.image:
        settings.views_path = ""


def _path_chosen(settings: "Settings", context: bpy.types.Context) -> None:
    if settings.path:
        camera_path.ensure_centre(context, settings.path)


def _path_elevation(_: "Settings") -> float:
    path = overlay.shown.path
    return math.radians(path.orbit.elevations_deg[-1]) if path else 0.0


def _set_path_elevation(settings: "Settings", angle: float) -> None:
    if curve := camera_path.chosen_curve(settings.id_data):
        with suppress(OrbitmeshError):  # the panel says what is wrong with the path
            camera_path.set_elevation(curve, math.degrees(angle))
        overlay.refresh(settings.id_data)


def _engine_chosen(settings: "Settings", _: bpy.types.Context) -> None:
    settings.export_format = "fbx" if settings.engine in ("unity", "unreal") else "glb"


def elevation_field(**more: object) -> object:
    low, high = options.ELEVATION_DEG
    return FloatProperty(
        name="Picture's Elevation",
        description="How far above the object the picture was taken from. If this is wrong, the prop leans",
        subtype="ANGLE",
        precision=0,
        step=100,
        default=math.radians(DEFAULT_ELEVATION_DEG),
        **_limited((math.radians(low + 1), math.radians(high - 1))),
        **more,
    )


def _limited(limits: tuple[float, float]) -> dict:
    return {"min": limits[0], "max": limits[1], "options": set()}


class Settings(bpy.types.PropertyGroup):
    format: IntProperty(default=FORMAT, options={"HIDDEN"})
    image: PointerProperty(
        type=bpy.types.Image, name="Picture", description="One whole object, clearly lit", update=_picture_chosen
    )
    more_pictures: CollectionProperty(type=MorePicture)
    views_path: StringProperty(
        name="Views", description="A video of one turn, or a view folder. Clear this to use a picture"
    )
    views_follow_path: BoolProperty(
        name="Filmed Along the Path",
        description="The 21 frames were taken from the path's cameras. Otherwise their own cameras are used, or found",
        options=set(),
    )
    path: PointerProperty(
        type=bpy.types.Object,
        name="Camera Path",
        description="A curve that goes round the prop. Its start is where the picture was taken from",
        poll=lambda _, obj: obj.type == "CURVE",
        update=_path_chosen,
    )
    elevation: elevation_field()  # with no path
    path_elevation: elevation_field(get=_path_elevation, set=_set_path_elevation)
    quality: EnumProperty(
        name="Quality",
        default=MeshOptions.quality,
        options=set(),
        items=[
            ("draft", "Draft", "A quick look at the shape", 0),
            ("standard", "Standard", "Good enough to ship", 1),
            ("best", "Best", "Slowest. Also refines the sides that no camera saw", 2),
        ],
    )
    seed: IntProperty(name="Seed", description="Another seed imagines another back", **_limited(options.SEED))
    triangles: IntProperty(
        name="Triangles",
        description="The prop never has more than this",
        default=MeshOptions.triangles,
        **_limited(options.TRIANGLES),
    )
    texture_size: EnumProperty(
        name="Texture Size",
        default=str(MeshOptions.texture_size),
        options=set(),
        items=[(str(size), f"{size} px", "", size) for size in (256, 512, 1024, 2048, 4096)],
    )
    lods: IntProperty(
        name="Extra LODs",
        description="Hidden children of the prop, each with half the triangles of the one before",
        **_limited(options.LODS),
    )
    use_height: BoolProperty(
        name="Set Height", description="Otherwise the prop is as large as the path's cameras see it", options=set()
    )
    height: FloatProperty(name="Height", default=1.0, subtype="DISTANCE", **_limited(options.HEIGHT_M))
    origin: EnumProperty(
        name="Origin",
        default=MeshOptions.origin,
        options=set(),
        items=[
            ("bottom", "Base", "Under the middle of the prop, which then stands on the path's centre", 0),
            ("center", "Middle", "In the middle of the prop's bounding box", 1),
            ("orbit", "Path Centre", "At the point that the cameras face, so that the prop lines up with them", 2),
        ],
    )
    topology: EnumProperty(
        name="Topology",
        default=MeshOptions.topology,
        options=set(),
        items=[
            ("triangles", "Triangles", "The closest fit for the budget", 0),
            ("quads", "Quads", "Even quads to edit or subdivide, each counting as two triangles", 1),
        ],
    )
    collision: IntProperty(
        name="Collision Hulls",
        description="At most this many convex hulls, as hidden children of the prop",
        **_limited(options.COLLISION),
    )
    base: EnumProperty(
        name="Underside",
        default=MeshOptions.base,
        options=set(),
        items=[
            ("flat", "Flat", "An underside that no camera saw is cut flat, so that the prop can stand", 0),
            ("free", "Free", "Keeps whatever shape the views allow", 1),
        ],
    )
    symmetric: BoolProperty(name="Symmetric", description="Make the left and right halves alike", options=set())
    straighten: BoolProperty(
        name="Straighten",
        description="Square the prop to the axes. Otherwise its pictured side faces the path's start",
        default=MeshOptions.straighten,
        options=set(),
    )
    sampler: EnumProperty(
        name="Sampler",
        default=ViewOptions.sampler,
        options=set(),
        items=[
            ("dpmpp", "DPM++", "Draws the views in fewer steps", 0),
            ("euler", "Euler", "SV3D's official sampler", 1),
        ],
    )
    engine: EnumProperty(
        name="Engine",
        description="Whose names and texture packing the files get",
        options=set(),
        update=_engine_chosen,
        items=[
            ("none", "Any", "A file for each level of detail, and one for the hulls", 0),
            ("unity", "Unity", "Levels of detail in one file, and a mask map", 1),
            ("unreal", "Unreal", "A LOD group, UCX hulls, an ORM map and a DirectX normal map", 2),
            ("godot", "Godot", "Hulls that become collision shapes, and an ORM map", 3),
        ],
    )
    export_format: EnumProperty(
        name="Format",
        default="glb",
        options=set(),
        items=[("fbx", "FBX", "", 0), ("glb", "GLB", "", 1), ("obj", "OBJ", "", 2)],
    )

    def view_options(self) -> ViewOptions:
        steps = options.default_steps(self.quality, self.sampler)
        return ViewOptions(steps=steps, seed=self.seed, sampler=self.sampler)

    def mesh_options(self) -> MeshOptions:
        return MeshOptions(
            quality=self.quality,
            triangles=self.triangles,
            texture_size=int(self.texture_size),
            lods=self.lods,
            height=self.height if self.use_height else None,
            origin=self.origin,
            seed=self.seed,
            base=self.base,
            symmetric=self.symmetric,
            topology=self.topology,
            collision=self.collision,
            straighten=self.straighten,
        )


class Browsing(bpy.types.PropertyGroup):
    open_job: StringProperty()
    page: IntProperty(name="Page", min=1, default=1)
    view: IntProperty(
        name="View",
        description="Drag to turn the object",
        min=0,
        max=MAX_VIEWS - 1,
        soft_max=FRAMES - 1,
        default=FRAMES // 2,
        update=looking.show_view,
    )
    through: BoolProperty(
        name="Through Its Camera",
        description="Look at the scene from this view's camera, with the view behind the prop",
        update=looking.show_view,
    )
    redraw_first: IntProperty(name="From", description="The first view to redraw", min=0, max=FRAMES - 2, default=8)
    redraw_last: IntProperty(name="To", description="The last view to redraw", min=0, max=FRAMES - 2, default=12)


def register() -> None:
    bpy.types.Scene.orbitmesh = PointerProperty(type=Settings)
    bpy.types.WindowManager.orbitmesh = PointerProperty(type=Browsing)


def unregister() -> None:
    del bpy.types.Scene.orbitmesh, bpy.types.WindowManager.orbitmesh
