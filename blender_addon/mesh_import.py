# mypy: disable-error-code="arg-type, attr-defined, call-arg, index, operator, union-attr"
"""Puts previews and props into the scene without touching the artist's selection or mode."""

from contextlib import suppress
from pathlib import PurePath

import bpy
import numpy as np
from mathutils import Matrix

from orbitmesh_protocol.engines import CONVENTIONS
from orbitmesh_protocol.file_layout import level_name
from orbitmesh_protocol.messages import Job
from orbitmesh_protocol.orbit import DISTANCE
from orbitmesh_protocol.placement import placement
from orbitmesh_protocol.prop import Prop

from . import history, materials, meshes, previews, texture_files
from .job_note import JobNote, record
from .props import RECORD

_NAME_BYTES = 40  # leaves room for suffixes in Blender's 63


def obstacle(scene: bpy.types.Scene, job_id: str, asked: bool) -> str:
    """What the artist must finish before this job's result can land, or ""."""
    preview = previews.find(scene, job_id)
    return history.OBJECT_MODE if preview and preview.mode != "OBJECT" else history.obstacle(asked)


def prop_name(job: Job) -> str:
    return (PurePath(job.spec.name).stem or "Prop").encode(errors="ignore")[:_NAME_BYTES].decode(errors="ignore")


def show_preview(scene: bpy.types.Scene, job: Job, prop: Prop) -> None:
    maps = materials.checked_maps(prop.textures)
    resize, matrix = _place(scene, job, prop)
    earlier = previews.find(scene, job.id)
    preview = earlier or previews.add(scene, job.id, f"{prop_name(job)} (preview)", maps)
    meshes.fill(preview.data, prop, resize)
    previews.move(preview, matrix)
    if earlier:
        previews.repaint(preview, maps["albedo"])
    else:
        bpy.ops.ed.undo_push(message=f"Preview {prop_name(job)}")


def land(scene: bpy.types.Scene, job: Job, levels: list[Prop]) -> None:
    """Adds the prop, with its levels of detail and hulls as hidden children, in place of its preview. One undo step."""
    name = prop_name(job)
    looks = _materials(name, levels)
    resize, matrix = _place(scene, job, levels[0])
    shapes = [meshes.fill(bpy.data.meshes.new(name), level, resize) for level in levels]
    for shape, material in zip(shapes, looks, strict=True):
        shape.materials.append(material)

    if preview := previews.find(scene, job.id):
        previews.move(preview, matrix)
        obj = previews.supersede(preview, shapes[0])
        obj.name = name
    else:
        obj = bpy.data.objects.new(name, shapes[0])
        obj.matrix_basis = matrix
        scene.collection.objects.link(obj)
    obj[RECORD] = record(job)
    for level, shape in enumerate(shapes[1:], 1):
        _add_part(scene, obj, level_name(obj.name, level), shape)
    for number, hull in enumerate(levels[0].hulls):
        shape = meshes.fill_hull(bpy.data.meshes.new(name), hull, resize)
        _add_part(scene, obj, CONVENTIONS[None].hull_name(obj.name, number), shape).display_type = "WIRE"
    bpy.ops.ed.undo_push(message=f"Add {name}")


def _place(scene: bpy.types.Scene, job: Job, prop: Prop) -> tuple[np.ndarray, Matrix]:
    """The move and scale to bake into the mesh, and the object's unscaled transform.

    The prop's origin goes to the path's centre. Unless it is straightened, it also turns with the path.
    """
    note, options = JobNote.of(job.spec), job.spec.mesh_options
    if note is None or options is None:
        return np.eye(4), Matrix.Translation(scene.cursor.location)
    resize = placement(prop.vertices, note.origin, note.height)
    if note.height is None and options.height is None:
        resize[:3] *= note.path.distance / DISTANCE
    is_straight = options.straighten and options.origin != "orbit"
    turn = Matrix.Rotation(0 if is_straight else np.radians(note.path.heading_deg), 4, "Z")
    return resize, Matrix.Translation(note.path.centre) @ turn


def _materials(name: str, levels: list[Prop]) -> list[bpy.types.Material]:
    """One for each level; those with the prop's own textures share its material. Nothing is made if one is damaged."""
    owners = [0 if prop.textures == levels[0].textures else level for level, prop in enumerate(levels)]
    maps = {owner: materials.checked_maps(levels[owner].textures) for owner in dict.fromkeys(owners)}
    made = {owner: materials.new_material(level_name(name, owner), files) for owner, files in maps.items()}
    for material in made.values():
        for role, node in materials.texture_nodes(material).items():
            # Exporters copy textures into one folder, so each file is named after its material, whose name is unique.
            texture_files.unpack(node.image, f"{material.name}_{role}")
    return [made[owner] for owner in owners]


def _add_part(scene: bpy.types.Scene, prop: bpy.types.Object, name: str, mesh: bpy.types.Mesh) -> bpy.types.Object:
    part = bpy.data.objects.new(name, mesh)
    part.parent, part.hide_render, mesh.name = prop, True, name
    for collection in prop.users_collection:
        collection.objects.link(part)
    for view_layer in scene.view_layers:
        with suppress(RuntimeError):  # that layer excludes its collection
            part.hide_set(True, view_layer=view_layer)
    return part
