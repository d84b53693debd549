"""Run by Blender's Python: imports each file, and saves the positions and normals that Cycles shades it with."""

import sys
from pathlib import Path

import bpy
import numpy as np


def render(material, socket, path):
    nodes, links = material.node_tree.nodes, material.node_tree.links
    shift = nodes.new("ShaderNodeVectorMath")  # emission cannot be negative
    shift.inputs[1].default_value = 1, 1, 1
    links.new(socket, shift.inputs[0])
    links.new(shift.outputs[0], next(node for node in nodes if node.type == "OUTPUT_MATERIAL").inputs[0])
    bpy.context.scene.render.filepath = path
    bpy.ops.render.render(write_still=True)
    pixels = np.array(bpy.data.images.load(path).pixels).reshape(-1, 4)
    return pixels[pixels[:, 3] == 1, :3] - 1


def import_obj(filepath):
    """With Blender's own tangents and the normal map wired in, as the add-on's props are."""
    bpy.ops.wm.obj_import(filepath=filepath)
    tree = bpy.context.object.active_material.node_tree
    assert [(image.size[0], "albedo" in image.name) for image in bpy.data.images] == [(512, True)]
    texture = tree.nodes.new("ShaderNodeTexImage")
    texture.image = bpy.data.images.load(str(next(Path(filepath).parent.glob("*_normal.png"))))
    texture.image.colorspace_settings.name = "Non-Color"
    tree.links.new(texture.outputs[0], tree.nodes.new("ShaderNodeNormalMap").inputs["Color"])


for path in sys.argv[1:]:
    bpy.ops.wm.read_homefile(use_empty=True)
    (bpy.ops.import_scene.gltf if path.endswith(".glb") else import_obj)(filepath=path)
    bpy.ops.object.camera_add(location=(0.8, -1.13, 0.8), rotation=(1.047, 0, 0.616))
    scene = bpy.context.scene
    scene.camera = bpy.context.object
    scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 1, False
    scene.render.resolution_x = scene.render.resolution_y = 128
    scene.render.film_transparent, scene.render.image_settings.file_format = True, "OPEN_EXR"
    (material,) = next(item for item in scene.objects if item.type == "MESH").data.materials
    geometry = material.node_tree.nodes.new("ShaderNodeNewGeometry").outputs
    mapped = next(node for node in material.node_tree.nodes if node.type == "NORMAL_MAP").outputs[0]
    sockets = geometry["Position"], mapped, geometry["Normal"]
    np.save(f"{path}.npy", [render(material, socket, f"{path}{n}.exr") for n, socket in enumerate(sockets)])
