# mypy: disable-error-code="attr-defined, valid-type"
"""Further pictures of the same object, each at a place on the path."""

import bpy
from bpy.props import EnumProperty, IntProperty, PointerProperty

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.orbit import FRAMES, Orbit, Place

from . import reference_image

SIDES = {"back": 180.0, "right": 90.0, "left": 270.0}  # azimuths, in the order in which they are offered


class MorePicture(bpy.types.PropertyGroup):
    image: PointerProperty(type=bpy.types.Image, name="Picture", description="The same object, from another side")
    side: EnumProperty(
        name="Taken From",
        options=set(),
        items=[
            ("back", "Back", "Opposite the first picture, and from as high", 0),
            ("right", "Right", "A quarter turn to the first picture's right, and from as high", 1),
            ("left", "Left", "A quarter turn to the first picture's left, and from as high", 2),
            ("camera", "Camera", "From one of the path's cameras", 3),
        ],
    )
    view: IntProperty(name="Camera", min=0, max=FRAMES - 2, default=FRAMES // 2, options=set())

    def place(self, orbit: Orbit) -> Place:
        if self.side == "camera":
            return orbit.azimuths_deg[self.view], orbit.elevations_deg[self.view]
        return SIDES[self.side], None


def chosen(scene: bpy.types.Scene) -> list[MorePicture]:
    return [each for each in scene.orbitmesh.more_pictures if each.image]


def by_view(scene: bpy.types.Scene, orbit: Orbit) -> dict[int, MorePicture]:
    """Each at the camera that will be moved to it."""
    taken: dict[int, MorePicture] = {}
    for each in chosen(scene):
        view = orbit.nearest_view(each.place(orbit)[0])
        if view in taken:
            raise OrbitmeshError(f"{taken[view].image.name} and {each.image.name} are both at camera {view}. Move one.")
        taken[view] = each
    return taken


def for_job(scene: bpy.types.Scene, orbit: Orbit) -> list[tuple[float, float | None, bytes]]:
    return [(*each.place(orbit), reference_image.picture_bytes(each.image)) for each in by_view(scene, orbit).values()]
