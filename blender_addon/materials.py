# mypy: disable-error-code="arg-type, attr-defined, call-arg, index, return-value, union-attr, var-annotated"
"""A prop's material. Each map is an image of its own, linked straight to its input, which all exporters understand."""

from collections.abc import Mapping

import bpy

from orbitmesh_protocol.call import Steps
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.prop import ROUGHNESS

from . import images

ORM_ROLES = ("occlusion", "roughness", "metalness")  # in red, green and blue
INPUTS = {"albedo": "Base Color", "metalness": "Metallic", "roughness": "Roughness"}

# Blender's renderers work occlusion out for themselves. Its glTF exporter looks for the map in a group of this name.
_GLTF_GROUP = "glTF Material Output"
_TEXTURE_COLUMN_PX, _HELPER_COLUMN_PX, _ROW_PX = 550, 230, 290
_ROWS = ("albedo", "metalness", "roughness", "normal", "occlusion")
_UNREADABLE = "The prop is damaged: Blender cannot read its texture. Build it again."


def check_readable(file: bytes) -> None:
    with bpy.data.temp_data() as scratch:
        if not images.from_bytes(scratch, "texture", file).size[0]:
            raise OrbitmeshError(_UNREADABLE)


def checked_maps(textures: Mapping[str, bytes]) -> Steps[dict[str, bytes]]:
    """A prop's textures as picture files by role, one picture a step. This can fail, and changes nothing."""
    maps = {role: file for role, file in textures.items() if role in _ROWS}
    check_readable(maps["albedo"])
    yield
    if "orm" in textures:
        try:
            values = images.decode(textures["orm"])
        except OrbitmeshError:
            raise OrbitmeshError(_UNREADABLE) from None
        for channel, role in enumerate(ORM_ROLES):
            yield
            maps[role] = images.encode_png(values[..., [channel]])
        yield
    return maps


def new_image(name: str, role: str, file: bytes) -> bpy.types.Image:
    image = images.from_bytes(bpy.data, f"{name}_{role}", file)
    if role != "albedo":
        image.colorspace_settings.name = "Non-Color"
    return image


def new_material(name: str, maps: Mapping[str, bytes]) -> bpy.types.Material:
    material = bpy.data.materials.new(name)
    if material.node_tree is None:
        material.use_nodes = True
    nodes, links, shader = material.node_tree.nodes, material.node_tree.links, principled(material)
    shader.inputs["Roughness"].default_value = material.roughness = ROUGHNESS

    def add(kind: str, left: int, role: str) -> bpy.types.Node:
        node = nodes.new(kind)
        node.location = shader.location.x - left, shader.location.y - _ROW_PX * _ROWS.index(role)
        return node

    for role, file in maps.items():
        texture = add("ShaderNodeTexImage", _TEXTURE_COLUMN_PX, role)
        texture.image = new_image(name, role, file)
        if role == "normal":
            decode = add("ShaderNodeNormalMap", _HELPER_COLUMN_PX, role)
            links.new(decode.outputs["Normal"], shader.inputs["Normal"])
            target = decode.inputs["Color"]
        elif role == "occlusion":
            group = add("ShaderNodeGroup", _HELPER_COLUMN_PX, role)
            group.node_tree = _gltf_group()
            target = group.inputs["Occlusion"]
        else:
            target = shader.inputs[INPUTS[role]]
        links.new(texture.outputs["Color"], target)
    nodes.active = texture_nodes(material)["albedo"]  # the one that Solid shading shows
    return material


def _gltf_group() -> bpy.types.NodeTree:
    group = bpy.data.node_groups.get(_GLTF_GROUP) or bpy.data.node_groups.new(_GLTF_GROUP, "ShaderNodeTree")
    if "Occlusion" not in group.interface.items_tree:
        group.interface.new_socket("Occlusion", socket_type="NodeSocketFloat")
    return group


def principled(material: bpy.types.Material | None) -> bpy.types.Node | None:
    nodes = material.node_tree.nodes if material and material.node_tree else ()
    return next((node for node in nodes if node.type == "BSDF_PRINCIPLED"), None)  # names may be translated


def texture_nodes(material: bpy.types.Material | None) -> dict[str, bpy.types.Node]:
    """The image nodes that feed the material directly, by role, whoever put them there."""
    shader = principled(material)
    if shader is None:
        return {}
    sockets = {role: shader.inputs[name] for role, name in INPUTS.items()}
    if decode := _source(shader.inputs["Normal"], "NORMAL_MAP"):
        sockets["normal"] = decode.inputs["Color"]
    for node in material.node_tree.nodes:
        if node.type == "GROUP" and "Occlusion" in node.inputs:
            sockets["occlusion"] = node.inputs["Occlusion"]
    found = {role: _source(socket, "TEX_IMAGE") for role, socket in sockets.items()}
    return {role: node for role, node in found.items() if node and node.image}


def image_nodes(material: bpy.types.Material | None) -> list[bpy.types.Node]:
    """All that have an image, wherever they lead."""
    nodes = material.node_tree.nodes if material and material.node_tree else ()
    return [node for node in nodes if node.type == "TEX_IMAGE" and node.image]


def grouped_images(tree: bpy.types.NodeTree | None) -> bool:
    """Whether any of the tree's groups holds an image node, at any depth."""
    groups = [node.node_tree for node in tree.nodes if node.type == "GROUP" and node.node_tree] if tree else []
    return any(grouped_images(group) or any(node.type == "TEX_IMAGE" for node in group.nodes) for group in groups)


def _source(socket: bpy.types.NodeSocket, kind: str) -> bpy.types.Node | None:
    return next((link.from_node for link in socket.links if link.from_node.type == kind), None)
