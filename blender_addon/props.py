# mypy: disable-error-code="operator, union-attr"
"""Finds props in the file, and their parts. Parts go by their names, so an artist may add or replace them."""

import re

import bpy

RECORD = "orbitmesh"  # the custom property that says what made a prop


def is_prop(obj: bpy.types.Object | None) -> bool:
    return obj is not None and obj.type == "MESH" and RECORD in obj


def selected(context: bpy.types.Context) -> list[bpy.types.Object]:
    """The props that are selected, or of which a part is."""
    found = (obj if is_prop(obj) else obj.parent for obj in context.view_layer.objects.selected)
    return list(dict.fromkeys(obj for obj in found if obj and is_prop(obj)))


def levels(prop: bpy.types.Object) -> list[bpy.types.Object]:
    """The prop itself, then its levels of detail."""
    return [prop, *_numbered_children(prop, "_LOD")]


def hulls(prop: bpy.types.Object) -> list[bpy.types.Object]:
    return _numbered_children(prop, "_collision_")


def _numbered_children(prop: bpy.types.Object, mark: str) -> list[bpy.types.Object]:
    """Blender adds .001 to a copy's name."""
    matches = {child: re.search(rf"{mark}(\d+)(\.\d+)?$", child.name) for child in prop.children}
    numbers = {child: int(match[1]) for child, match in matches.items() if match and child.type == "MESH"}
    return sorted(numbers, key=numbers.__getitem__)
