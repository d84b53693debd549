# mypy: disable-error-code="attr-defined, valid-type"
"""The panel's fields. `Settings` are saved with the scene; `Browsing` is not saved."""

import bpy
from bpy.props import BoolProperty, EnumProperty, FloatProperty, IntProperty, PointerProperty, StringProperty

from orbitmesh_protocol import options
from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import FRAMES

from . import camera_path

FORMAT = 1


def _path_chosen(settings: "Settings", context: bpy.types.Context) -> None:
    if settings.path:
        camera_path.ensure_centre(context, settings.path)


def _limited(limits: tuple[float, float]) -> dict:
    return {"min": limits[0], "max": limits[1], "options": set()}


class Settings(bpy.types.PropertyGroup):
    format: IntProperty(default=FORMAT, options={"HIDDEN"})
    image: PointerProperty(type=bpy.types.Image, name="Picture", description="One whole object, clearly lit")
    path: PointerProperty(
        type=bpy.types.Object,
        name="Camera Path",
        description="A curve that goes round the prop. Its start is where the picture was taken from",
        poll=lambda _, obj: obj.type == "CURVE",
        update=_path_chosen,
    )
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
            ("bottom", "Base", "Under the middle of the prop", 0),
            ("center", "Middle", "In the middle of the prop's bounding box", 1),
            ("orbit", "Path Centre", "At the point that the cameras face", 2),
        ],
    )

    def view_options(self) -> ViewOptions:
        return ViewOptions(steps=options.default_steps(self.quality), seed=self.seed)

    def mesh_options(self) -> MeshOptions:
        return MeshOptions(
            quality=self.quality,
            triangles=self.triangles,
            texture_size=int(self.texture_size),
            lods=self.lods,
            height=self.height if self.use_height else None,
            origin=self.origin,
            seed=self.seed,
        )


class Browsing(bpy.types.PropertyGroup):
    open_job: StringProperty()
    page: IntProperty(name="Page", min=1, default=1)
    view: IntProperty(name="View", description="Drag to turn the object", min=1, max=FRAMES, default=FRAMES // 2)


def register() -> None:
    bpy.types.Scene.orbitmesh = PointerProperty(type=Settings)
    bpy.types.WindowManager.orbitmesh = PointerProperty(type=Browsing)


def unregister() -> None:
    del bpy.types.Scene.orbitmesh, bpy.types.WindowManager.orbitmesh
