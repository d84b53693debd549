# mypy: disable-error-code="arg-type, attr-defined, call-arg, index, operator, type-var, union-attr"
"""Writes a prop as it now is in the scene, through Blender's own exporters, named and packed for an engine.

The exporters are given copies, which exist only for the length of the call.
"""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import bpy
import numpy as np
from mathutils import Matrix

from orbitmesh_protocol.engines import CONVENTIONS, Engine
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.file_layout import lay_out, single_word
from orbitmesh_protocol.prop import JPEG_SIGNATURE, PNG_SIGNATURE

from . import images, materials, meshes, props, reference_image

Block = TypeVar("Block", bound=bpy.types.ID)

_EXPORTERS = {
    ".fbx": (
        "export_scene.fbx",
        # Engines then see no turn of 90 degrees and no scale of 100 on the object.
        {"apply_scale_options": "FBX_SCALE_ALL", "bake_space_transform": True}
        | {"mesh_smooth_type": "EDGE", "use_tspace": True, "bake_anim": False, "path_mode": "STRIP"},
    ),
    ".glb": ("export_scene.gltf", {"export_format": "GLB", "export_tangents": True, "export_animations": False}),
    ".obj": ("wm.obj_export", {"export_object_groups": True, "path_mode": "STRIP"}),
}


def write(context: bpy.types.Context, prop: bpy.types.Object, folder: Path, suffix: str, engine: str | None) -> None:
    """Writes the prop's files into an empty folder. Its scale is applied, and its place in the scene is left behind."""
    name, levels, hulls = single_word(prop.name), props.levels(prop), props.hulls(prop)
    # FBX records the scene's unit; the other two are in metres.
    unit = 1 if suffix == ".fbx" else context.scene.unit_settings.scale_length
    depsgraph = context.evaluated_depsgraph_get()
    to_file = Matrix.Diagonal((*(unit * _scale(prop)), 1))
    with ExitStack() as scratch:
        shapes = {part: _shape(scratch, depsgraph, part, to_file, part is not prop) for part in (*levels, *hulls)}
        for hull in hulls:
            shapes[hull].materials.clear()
        if engine or suffix != ".glb":
            _write_materials(scratch, [shapes[level] for level in levels], folder, name, CONVENTIONS[engine], suffix)
        for stem, contents in lay_out(name, suffix, engine, len(levels), len(hulls)).items():
            collection = _temporary(scratch, bpy.data.collections, bpy.data.collections.new(stem))
            context.scene.collection.children.link(collection)
            group = _add_object(scratch, collection, f"{stem}_LODGroup", None) if contents.lod_group else None
            if group:
                group["fbx_type"] = "LodGroup"
            for label, level in contents.levels.items():
                _add_object(scratch, collection, label, shapes[levels[level]]).parent = group
            for label, number in contents.hulls.items():
                _add_object(scratch, collection, label, shapes[hulls[number]])
            context.view_layer.update()
            _run_exporter(folder / (stem + suffix), collection)


def _scale(prop: bpy.types.Object) -> np.ndarray:
    """In the scene, along the prop's own axes. A matrix does not say which axis is mirrored, but the object does."""
    scale = np.copysign(prop.matrix_world.to_scale()[:], prop.scale[:])
    if (scale.prod() < 0) != prop.matrix_world.is_negative:  # its parent mirrors it
        scale[0] *= -1
    return scale


def _run_exporter(path: Path, collection: bpy.types.Collection) -> None:
    operator, options = _EXPORTERS[path.suffix]
    module, function = operator.split(".")
    kind = path.suffix[1:].upper()
    if function not in dir(getattr(bpy.ops, module)):
        raise OrbitmeshError(f"Blender's exporter for {kind} is turned off. Turn it on in Preferences > Add-ons.")
    try:
        getattr(getattr(bpy.ops, module), function)(filepath=str(path), collection=collection.name, **options)
    except RuntimeError as error:
        raise OrbitmeshError(f"Blender's exporter for {kind} failed: {str(error).strip()[-200:]}") from None
    if not path.is_file():
        raise OrbitmeshError(f"Blender's exporter for {kind} did not write {path.name}.")
    if path.suffix == ".obj":  # importers take map_Bump for a height map, or for sRGB
        library = path.with_suffix(".mtl")
        library.write_bytes(re.sub(rb"(?m)^map_Bump( -bm \S+)?", b"norm", library.read_bytes()))


def _temporary(scratch: ExitStack, blocks: bpy.types.bpy_prop_collection, block: Block) -> Block:
    scratch.callback(blocks.remove, block)
    return block


def _take_name(scratch: ExitStack, blocks: bpy.types.bpy_prop_collection, block: bpy.types.ID, name: str) -> None:
    """Exporters write the names that things have in Blender, where no two may share one. The holder gets it back."""
    if (holder := blocks.get((name, None))) and holder != block:
        scratch.callback(setattr, holder, "name", name)
        scratch.callback(setattr, block, "name", "orbitmesh copy")
        holder.name = "orbitmesh original"
    block.name = name
    if block.name != name:
        raise OrbitmeshError(f"{name} is too long for a name in Blender. Give the prop a shorter one.")


def _shape(
    scratch: ExitStack, depsgraph: bpy.types.Depsgraph, part: bpy.types.Object, to_file: Matrix, is_child: bool
) -> bpy.types.Mesh:
    """The part's mesh with its modifiers applied, in the file's frame."""
    mesh = bpy.data.meshes.new_from_object(
        part.evaluated_get(depsgraph), preserve_all_data_layers=True, depsgraph=depsgraph
    )
    _temporary(scratch, bpy.data.meshes, mesh)
    matrix = to_file @ part.matrix_parent_inverse @ part.matrix_basis if is_child else to_file
    # Normals are stored relative to their faces, so an uneven scale or a mirror would not carry them along.
    normals = meshes.carried_normals(meshes.normals(mesh), np.array(matrix))
    carried = mesh.attributes.new("orbitmesh_normal", "FLOAT_VECTOR", "CORNER")
    carried.data.foreach_set("vector", normals.ravel())
    mesh.transform(matrix)
    if matrix.is_negative:
        mesh.flip_normals()
    carried = mesh.attributes["orbitmesh_normal"]
    carried.data.foreach_get("vector", normals.ravel())
    mesh.attributes.remove(carried)
    meshes.set_normals(mesh, normals)
    return mesh


def _add_object(
    scratch: ExitStack, collection: bpy.types.Collection, name: str, mesh: bpy.types.Mesh | None
) -> bpy.types.Object:
    obj = _temporary(scratch, bpy.data.objects, bpy.data.objects.new(name, mesh))
    _take_name(scratch, bpy.data.objects, obj, name)
    if mesh:
        _take_name(scratch, bpy.data.meshes, mesh, name)
    collection.objects.link(obj)
    return obj


def _write_materials(
    scratch: ExitStack, shapes: list[bpy.types.Mesh], folder: Path, name: str, engine: Engine, suffix: str
) -> None:
    """Writes the textures, and gives the meshes copies of their materials that point at those files."""
    originals = dict.fromkeys(material for shape in shapes for material in shape.materials if material)
    copies = {}
    for number, original in enumerate(originals):
        stem = f"{name}_{number}" if number else name
        copy = copies[original] = _temporary(scratch, bpy.data.materials, original.copy())
        _take_name(scratch, bpy.data.materials, copy, stem)
        files = _write_textures(copy, folder, stem, engine)
        if suffix != ".glb":  # that holds its own, packed as glTF prescribes
            _point_at(scratch, copy, files)
    for shape in shapes:
        for slot, material in enumerate(shape.materials):
            shape.materials[slot] = copies.get(material)


def _write_textures(material: bpy.types.Material, folder: Path, stem: str, engine: Engine) -> dict[str, Path]:
    """The files of the images that a file can refer to, by their nodes' names."""
    nodes = materials.texture_nodes(material)
    paths: dict[str, Path] = {}

    def save(role: str, file: bytes) -> Path:
        path = folder / f"{stem}_{engine.texture_role(role)}{images.suffix(file)}"
        path.write_bytes(file)
        return path

    if nodes.keys() & materials.ORM_ROLES:
        save("orm", images.encode_png(engine.convert("orm", _orm(material))))
    roles = {node.name: role for role, node in nodes.items()}
    for node in material.node_tree.nodes if material.node_tree else ():
        role = roles.get(node.name, f"map{len(paths)}")
        if node.type == "TEX_IMAGE" and node.image and node.outputs["Color"].links and role not in materials.ORM_ROLES:
            paths[node.name] = save(role, _texture_file(node.image, role, engine))
    return paths


def _texture_file(image: bpy.types.Image, role: str, engine: Engine) -> bytes:
    if engine.texture_role(role) != role:
        return images.encode_png(engine.convert(role, images.eight_bit(images.pixels(image)[..., :3])))
    if images.is_unedited_file(image) and (file := images.stored_file(image)).startswith(
        (PNG_SIGNATURE, JPEG_SIGNATURE)
    ):
        return file
    is_data = image.colorspace_settings.is_data
    return images.encode_png(
        images.eight_bit(images.pixels(image) if is_data else reference_image.upright_pixels(image))
    )


def _orm(material: bpy.types.Material) -> np.ndarray:
    """uint8 [h, w, 3] at the largest map's size. Where the artist has removed a map, its input's value stands in."""
    nodes, inputs = materials.texture_nodes(material), materials.principled(material).inputs
    maps = []
    for role in materials.ORM_ROLES:
        value = inputs[materials.INPUTS[role]].default_value if role in materials.INPUTS else 1
        maps.append(images.pixels(nodes[role].image)[..., 0] if role in nodes else np.full((1, 1), value))
    height, width = np.max([each.shape for each in maps], axis=0)
    rows, columns = np.arange(height)[:, None], np.arange(width)
    enlarged = [each[rows * each.shape[0] // height, columns * each.shape[1] // width] for each in maps]
    return images.eight_bit(np.stack(enlarged, -1))


def _point_at(scratch: ExitStack, material: bpy.types.Material, files: dict[str, Path]) -> None:
    """FBX and OBJ have no slot for a packed map, so the material gets its maps' means instead."""
    for role, node in materials.texture_nodes(material).items():
        if role in materials.ORM_ROLES:
            for socket in [link.to_socket for link in node.outputs["Color"].links]:
                if socket.type == "VALUE":
                    socket.default_value = images.pixels(node.image)[..., 0].mean()
            node.image = None
    for name, path in files.items():
        material.node_tree.nodes[name].image = _temporary(scratch, bpy.data.images, bpy.data.images.load(str(path)))
    for node in list(material.node_tree.nodes) if material.node_tree else ():
        if node.type == "TEX_IMAGE" and not node.image:
            material.node_tree.nodes.remove(node)
