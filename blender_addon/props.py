# mypy: disable-error-code="operator, union-attr"
"""Finds props in the file, and their parts. Parts go by their names, so an artist may add or replace them."""

import re
from typing import Any

import bpy

RECORD = "orbitmesh"  # the custom property that says what made a prop
DENSE = "orbitmesh_dense"  # the same on a dense surface, which is not exported


def is_prop(obj: bpy.types.Object | None) -> bool:
    return obj is not None and obj.type == "MESH" and RECORD in obj


def record_of(obj: bpy.types.Object) -> Any:
    """That of a prop or a dense surface, and None for anything else."""
    return obj.get(RECORD, obj.get(DENSE)) if obj.type == "MESH" else None


def selected(context: bpy.types.Context) -> list[bpy.types.Object]:
    """The props that are selected, or of which a part is."""
    found = (obj if is_prop(obj) else obj.parent for obj in context.view_layer.objects.selected)
    return list(dict.fromkeys(obj for obj in found if obj and is_prop(obj)))


def levels(prop: bpy.types.Object) -> list[bpy.types.Object]:
    """The prop itself, then its levels of detail."""
    return [prop, *_numbered_children(prop, "_LOD")]


def hulls(prop: bpy.types.Object) -> list[bpy.types.Object]:
    return list(_numbered_children(prop, "_collision_"))


def numbered_levels(prop: bpy.types.Object) -> dict[int, bpy.types.Object]:
    return {number: child for child, number in _numbered_children(prop, "_LOD").items()}


def numbered_hulls(prop: bpy.types.Object) -> dict[int, bpy.types.Object]:
    return {number: child for child, number in _numbered_children(prop, "_collision_").items()}


def _numbered_children(prop: bpy.types.Object, mark: str) -> dict[bpy.types.Object, int]:
    """In the order of their numbers. Blender adds .001 to a copy's name."""
    matches = {child: re.search(rf"{mark}(\d+)(\.\d+)?$", child.name) for child in prop.children}
    numbers = {child: int(match[1]) for child, match in matches.items() if match and child.type == "MESH"}
    return dict(sorted(numbers.items(), key=lambda pair: pair[1]))
