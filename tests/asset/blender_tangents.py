"""Run by Blender's Python: imports an OBJ file, and saves its corners' normals, and the tangents that Blender makes."""

import sys

import bpy
import numpy as np

bpy.ops.wm.read_homefile(use_empty=True)
bpy.ops.wm.obj_import(filepath=sys.argv[1], forward_axis="NEGATIVE_Z", up_axis="Y")
mesh = bpy.context.object.data
mesh.transform(bpy.context.object.matrix_world)
mesh.calc_tangents()
np.save(f"{sys.argv[1]}.npy", [[corner.normal, corner.tangent, corner.bitangent] for corner in mesh.loops])
