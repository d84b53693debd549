# mypy: disable-error-code="arg-type, attr-defined, call-arg, index, operator, union-attr"
"""Puts previews and props into the scene without touching the artist's selection or mode."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath

import bpy
import numpy as np
from mathutils import Matrix

from orbitmesh_protocol.call import Steps
from orbitmesh_protocol.engines import CONVENTIONS
from orbitmesh_protocol.file_layout import level_name
from orbitmesh_protocol.messages import Blob, Job
from orbitmesh_protocol.orbit import DISTANCE
from orbitmesh_protocol.placement import placement
from orbitmesh_protocol.prop import Prop

from . import materials, meshes, previews, stamps, texture_files
from .arrival import Arrival
from .job_note import JobNote, record
from .props import RECORD

_NAME_BYTES = 40  # leaves room for suffixes in Blender's 63


@dataclass(frozen=True)
class Levels:
    """A prop and its levels of detail, checked."""

    props: list[Prop]
    maps: dict[int, dict[str, bytes]]  # by level; one that is missing has the prop's own


class NewProp(Arrival):
    """Takes its preview's place, with its levels of detail and hulls as hidden children."""

    shows_previews = True

    def blobs(self, job: Job) -> tuple[Blob, ...]:
        return job.props if job.state == "done" else ()

    def read(self, files: list[bytes]) -> Steps[Levels]:
        props, maps = [], {}
        for level, file in enumerate(files):
            props.append(prop := Prop.from_bytes(file))
            yield
            if not level or prop.textures != props[0].textures:
                maps[level] = yield from materials.checked_maps(prop.textures)
        return Levels(props, maps)

    def replaced(self, scene: bpy.types.Scene, job: Job) -> list[bpy.types.Object]:
        return [preview] if (preview := previews.find(scene, job.id)) else []

    def land(self, scene: bpy.types.Scene, job: Job, levels: Levels) -> str | None:
        name = prop_name(job)
        resize, matrix = _place(scene, job, levels.props[0])
        if preview := previews.find(scene, job.id):
            previews.move(preview, matrix)
            obj = previews.supersede(preview, bpy.data.meshes.new(name))
            obj.name = name
        else:
            obj = add_object(name, matrix, [scene.collection])
        obj[RECORD] = record(job)
        furnish(scene, obj, levels, resize)
        bpy.ops.ed.undo_push(message=f"Add {name}")
        return None


def prop_name(job: Job) -> str:
    return (PurePath(job.spec.name).stem or "Prop").encode(errors="ignore")[:_NAME_BYTES].decode(errors="ignore")


def show_preview(scene: bpy.types.Scene, job: Job, prop: Prop) -> None:
    materials.check_readable(prop.albedo)
    resize, matrix = _place(scene, job, prop)
    earlier = previews.find(scene, job.id)
    preview = earlier or previews.add(scene, job.id, f"{prop_name(job)} (preview)", prop.albedo)
    meshes.fill(preview.data, prop, resize)
    previews.move(preview, matrix)
    if earlier:
        previews.repaint(preview, prop.albedo)
    else:
        bpy.ops.ed.undo_push(message=f"Preview {prop_name(job)}")


def add_object(name: str, matrix: Matrix, collections: list[bpy.types.Collection]) -> bpy.types.Object:
    """With an empty mesh."""
    obj = bpy.data.objects.new(name, bpy.data.meshes.new(name))
    obj.matrix_basis = matrix
    for collection in collections:
        collection.objects.link(obj)
    return obj


def furnish(scene: bpy.types.Scene, obj: bpy.types.Object, levels: Levels, matrix: np.ndarray) -> None:
    """Gives an object with an empty mesh the prop under `matrix`, with its materials and parts."""
    looks = {level: new_material(level_name(obj.name, level), maps) for level, maps in levels.maps.items()}
    for material in looks.values():
        store_textures(material)
    for level, prop in enumerate(levels.props):
        part = add_level(scene, obj, level) if level else obj
        meshes.fill(part.data, prop, matrix).materials.append(looks.get(level, looks[0]))
        stamps.stamp(part, matrix @ prop.placement)
    for number, hull in enumerate(levels.props[0].hulls):
        part = add_hull(scene, obj, number)
        meshes.fill_hull(part.data, hull, matrix)
        stamps.stamp(part, matrix @ levels.props[0].placement)


def new_material(name: str, maps: dict[str, bytes]) -> bpy.types.Material:
    material = materials.new_material(name, maps)
    for role, node in materials.texture_nodes(material).items():
        stamps.stamp_image(node.image, role)
    return material


def store_textures(material: bpy.types.Material) -> None:
    """Exporters copy textures into one folder, so each new one is named after its material, whose name is unique."""
    for image in {node.image for node in materials.image_nodes(material) if not node.image.filepath}:
        image.name = name = f"{material.name}_{stamps.role(image)}"
        texture_files.unpack(image, name)


def add_level(scene: bpy.types.Scene, prop: bpy.types.Object, level: int) -> bpy.types.Object:
    return _add_part(scene, prop, level_name(prop.name, level))


def add_hull(scene: bpy.types.Scene, prop: bpy.types.Object, number: int) -> bpy.types.Object:
    part = _add_part(scene, prop, CONVENTIONS[None].hull_name(prop.name, number))
    part.display_type = "WIRE"
    return part


def _add_part(scene: bpy.types.Scene, prop: bpy.types.Object, name: str) -> bpy.types.Object:
    part = add_object(name, Matrix(), prop.users_collection)
    part.parent, part.hide_render = prop, True
    for view_layer in scene.view_layers:
        with suppress(RuntimeError):  # that layer excludes its collection
            part.hide_set(True, view_layer=view_layer)
    return part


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
    turn = Matrix.Rotation(0 if options.straightens else np.radians(note.path.heading_deg), 4, "Z")
    return resize, Matrix.Translation(note.path.centre) @ turn
