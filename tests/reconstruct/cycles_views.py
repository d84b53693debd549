"""Run by Blender's Python: renders a metal ball on a painted plinth from given cameras, under a sky and two lamps.

Arguments: a folder that holds poses.npy, the size in pixels, the metal's linear colour and roughness, and the paint's.
"""

import json
import math
import sys
from pathlib import Path

import bpy
import numpy as np
from mathutils import Matrix

folder, size, (metal, paint) = Path(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3])
bpy.ops.wm.read_factory_settings(use_empty=True)
scene = bpy.context.scene


def coat(finish, metallic):
    material = bpy.data.materials.new("coat")
    material.use_nodes = True
    inputs = material.node_tree.nodes["Principled BSDF"].inputs
    inputs["Base Color"].default_value, inputs["Roughness"].default_value = (*finish[:3], 1), finish[3]
    inputs["Metallic"].default_value = metallic
    bpy.context.object.data.materials.append(material)


bpy.ops.mesh.primitive_uv_sphere_add(segments=64, ring_count=32, radius=0.25, location=(0, 0, 0.2))
bpy.ops.object.shade_smooth()
coat(metal, 1)
bpy.ops.mesh.primitive_cube_add(size=1, location=(0, 0, -0.19), scale=(0.5, 0.5, 0.38), rotation=(0, 0, 0.5))
coat(paint, 0)
for energy, rotation in (2.0, (0.8, 0, 0.6)), (0.7, (1.2, 0, 3.6)):
    bpy.ops.object.light_add(type="SUN", rotation=rotation)
    bpy.context.object.data.energy, bpy.context.object.data.angle = energy, 0.3

scene.world = bpy.data.worlds.new("sky")
scene.world.use_nodes = True
nodes, links = scene.world.node_tree.nodes, scene.world.node_tree.links
axes, height = nodes.new("ShaderNodeSeparateXYZ"), nodes.new("ShaderNodeMapRange")
for index, value in enumerate((-0.3, 0.5, 0.15, 0.55), 1):  # dim below the horizon, and bright above
    height.inputs[index].default_value = value
links.new(nodes.new("ShaderNodeTexCoord").outputs["Generated"], axes.inputs[0])
links.new(axes.outputs["Z"], height.inputs[0])
links.new(height.outputs[0], nodes["Background"].inputs["Color"])

bpy.ops.object.camera_add()
scene.camera = bpy.context.object
scene.camera.data.angle = math.radians(33.8)
scene.render.engine, scene.render.film_transparent, scene.render.use_persistent_data = "CYCLES", True, True
scene.render.resolution_x = scene.render.resolution_y = size
scene.cycles.samples, scene.cycles.use_denoising = 24, False
scene.view_settings.view_transform = "Standard"
for view, pose in enumerate(np.load(folder / "poses.npy")):
    scene.camera.matrix_world = Matrix(pose.tolist())
    scene.render.filepath = str(folder / f"{view:02}.png")
    bpy.ops.render.render(write_still=True)
