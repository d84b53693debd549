# mypy: disable-error-code="arg-type, attr-defined, call-arg, index, operator, union-attr"
"""Puts props into the scene without touching the artist's selection or mode."""

from itertools import chain
from pathlib import PurePath

import bpy
import numpy as np
from mathutils import Matrix

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Job
from orbitmesh_protocol.orbit import DISTANCE
from orbitmesh_protocol.prop import Prop

from . import history
from .order import Order, record
from .reference_image import image_from_bytes

RECORD = "orbitmesh"
PREVIEW = "orbitmesh_preview"  # on a preview: its job, and the transform that we gave it
ROUGHNESS = 0.8


def obstacle(scene: bpy.types.Scene, job_id: str, asked: bool) -> str:
    """What the artist must finish before this job's result can land, or ""."""
    preview = find_preview(scene, job_id)
    return history.OBJECT_MODE if preview and preview.mode != "OBJECT" else history.obstacle(asked)


def find_preview(scene: bpy.types.Scene, job_id: str) -> bpy.types.Object | None:
    """Looked up afresh each time, because undo frees the objects that Python holds."""
    for obj in scene.objects:
        if PREVIEW in obj and obj[PREVIEW]["job"] == job_id and obj.type == "MESH":
            return obj
    return None


def land(scene: bpy.types.Scene, job: Job, props: list[Prop], final: bool) -> None:
    """Shows a preview, or the final prop with its LODs, in place of the job's earlier preview. One undo step."""
    name = prop_name(job) + ("" if final else " (preview)")
    names = [name, *(f"{name}_LOD{level}" for level in range(1, len(props)))]
    textures = _textures(names, props)
    pivot, scale, matrix = _placement(scene, Order.of(job), props[0].vertices)
    meshes = []
    for label, prop, images in zip(names, props, textures, strict=True):
        meshes.append(_mesh(label, (prop.vertices - pivot) * scale, prop))
        meshes[-1].materials.append(material := _material(label, *images))
        if not final:
            material[PREVIEW] = images[0][PREVIEW] = True

    obj = find_preview(scene, job.id)
    if obj:
        moved_by_artist = obj.matrix_basis @ Matrix(obj[PREVIEW]["matrix"]).inverted()
        obsolete, obj.data = obj.data, meshes[0]
        _remove_unused(obsolete)
        obj.name = obj.data.name = name
        obj.matrix_basis = moved_by_artist @ matrix
        del obj[PREVIEW]
    else:
        obj = bpy.data.objects.new(name, meshes[0])
        obj.matrix_basis = matrix
        scene.collection.objects.link(obj)
    if final:
        obj[RECORD] = record(job)
    else:
        obj[PREVIEW] = {"job": job.id, "matrix": [list(row) for row in matrix]}
    for level, mesh in enumerate(meshes[1:], 1):
        _add_lod(scene, obj, f"{obj.name}_LOD{level}", mesh)
    bpy.ops.ed.undo_push(message=f"Add {name}")


def prop_name(job: Job) -> str:
    """Short enough to leave room for suffixes in Blender's 63 bytes."""
    return (PurePath(job.spec.name).stem or "Prop").encode(errors="ignore")[:44].decode(errors="ignore")


def _placement(scene: bpy.types.Scene, order: Order | None, vertices: np.ndarray) -> tuple[np.ndarray, float, Matrix]:
    """The prop's origin in its cameras' frame, the scale to bake into it, and the object's unscaled transform."""
    if order is None:
        return np.zeros(3), 1.0, Matrix.Translation(scene.cursor.location)
    coordinates = np.ascontiguousarray(vertices.T)  # many times quicker to reduce
    low, high = coordinates.min(1), coordinates.max(1)
    middle = (low + high) / 2
    pivot = {"bottom": np.append(middle[:2], low[2]), "center": middle, "orbit": np.zeros(3)}[order.origin]
    scale = order.path.distance / DISTANCE if order.height is None else order.height / max(high[2] - low[2], 1e-9)
    on_centre = Matrix.Translation(order.path.centre) @ Matrix.Rotation(np.radians(order.path.heading_deg), 4, "Z")
    return pivot, scale, on_centre @ Matrix.Translation(pivot * scale)


def _textures(names: list[str], props: list[Prop]) -> list[list[bpy.types.Image]]:
    """Each prop's colour and, if it has one, normal map. These can fail, so they are made before anything else."""
    textures = []
    for name, prop in zip(names, props, strict=True):
        textures.append([image_from_bytes(bpy.data, f"{name} Color", prop.albedo)])
        if prop.normal_map:
            textures[-1].append(image_from_bytes(bpy.data, f"{name} Normal", prop.normal_map))
            textures[-1][1].colorspace_settings.name = "Non-Color"
    # Asking for a size decodes the image. The viewport is about to decode this one anyway; the rest can wait.
    if not textures[0][0].size[0]:
        for image in chain(*textures):
            bpy.data.images.remove(image)
        raise OrbitmeshError("The prop is damaged: Blender cannot read its texture. Build it again.")
    return textures


def _mesh(name: str, vertices: np.ndarray, prop: Prop) -> bpy.types.Mesh:
    mesh = bpy.data.meshes.new(name)
    mesh.vertices.add(len(vertices))
    mesh.loops.add(prop.faces.size)
    mesh.polygons.add(len(prop.faces))
    mesh.attributes["position"].data.foreach_set("vector", vertices.astype(np.float32).ravel())
    mesh.loops.foreach_set("vertex_index", prop.faces.ravel())
    mesh.polygons.foreach_set("loop_start", np.arange(0, prop.faces.size, 3, dtype=np.int32))
    mesh.uv_layers.new(name="UVMap", do_init=False).uv.foreach_set("vector", prop.uvs.ravel())
    mesh.update(calc_edges=True)
    mesh.shade_smooth()
    return mesh


def _material(name: str, albedo: bpy.types.Image, normal_map: bpy.types.Image | None = None) -> bpy.types.Material:
    material = bpy.data.materials.new(name)
    if material.node_tree is None:
        material.use_nodes = True
    nodes, links = material.node_tree.nodes, material.node_tree.links
    surface = next(node for node in nodes if node.type == "BSDF_PRINCIPLED")  # names may be translated
    surface.inputs["Roughness"].default_value = material.roughness = ROUGHNESS

    def add(kind: str, left: int, down: int) -> bpy.types.Node:
        node = nodes.new(kind)
        node.location = surface.location.x - left, surface.location.y - down
        return node

    colour = add("ShaderNodeTexImage", 550, 0)
    colour.image = albedo
    links.new(colour.outputs["Color"], surface.inputs["Base Color"])
    if normal_map:
        bumps, decode = add("ShaderNodeTexImage", 550, 300), add("ShaderNodeNormalMap", 230, 300)
        bumps.image = normal_map
        links.new(bumps.outputs["Color"], decode.inputs["Color"])
        links.new(decode.outputs["Normal"], surface.inputs["Normal"])
    nodes.active = colour  # the one that Solid shading shows
    return material


def _add_lod(scene: bpy.types.Scene, prop: bpy.types.Object, name: str, mesh: bpy.types.Mesh) -> None:
    lod = bpy.data.objects.new(name, mesh)
    lod.parent, lod.hide_render = prop, True
    scene.collection.objects.link(lod)
    for view_layer in scene.view_layers:
        lod.hide_set(True, view_layer=view_layer)


def _remove_unused(mesh: bpy.types.Mesh) -> None:
    """Drops a preview's data, except what the artist has used elsewhere or added."""
    materials = [material for material in mesh.materials if material and PREVIEW in material]
    images = {node.image for material in materials for node in material.node_tree.nodes if node.type == "TEX_IMAGE"}
    previews = [image for image in images if image and PREVIEW in image]
    for blocks, owner in (([mesh], bpy.data.meshes), (set(materials), bpy.data.materials), (previews, bpy.data.images)):
        for block in blocks:
            if not block.users:
                owner.remove(block)
