# mypy: disable-error-code="arg-type, attr-defined, union-attr"
"""Fills Blender's meshes from arrays."""

import bpy
import numpy as np

from orbitmesh_protocol.placement import transformed
from orbitmesh_protocol.prop import Hull, Prop


def fill(mesh: bpy.types.Mesh, prop: Prop, resize: np.ndarray) -> bpy.types.Mesh:
    """Replaces the mesh's geometry. `resize` [4, 4] may move and scale it, but not turn it."""
    sizes, corners = prop.polygons()
    _set_polygons(mesh, transformed(prop.vertices, resize), sizes, prop.faces.ravel()[corners])
    mesh.uv_layers.new(name="UVMap", do_init=False).uv.foreach_set("vector", prop.uvs.reshape(-1, 2)[corners].ravel())
    mesh.shade_smooth()
    if prop.normals is not None:
        # The normal map is baked against these. Blender marks the edges across which they differ as sharp.
        mesh.normals_split_custom_set(prop.normals.reshape(-1, 3)[corners])
    return mesh


def fill_hull(mesh: bpy.types.Mesh, hull: Hull, resize: np.ndarray) -> bpy.types.Mesh:
    _set_polygons(mesh, transformed(hull.vertices, resize), np.full(len(hull.faces), 3), hull.faces.ravel())
    mesh.shade_flat()
    return mesh


def _set_polygons(mesh: bpy.types.Mesh, vertices: np.ndarray, sizes: np.ndarray, corners: np.ndarray) -> None:
    mesh.clear_geometry()
    mesh.vertices.add(len(vertices))
    mesh.loops.add(len(corners))
    mesh.polygons.add(len(sizes))
    mesh.attributes["position"].data.foreach_set("vector", vertices.astype(np.float32).ravel())
    mesh.loops.foreach_set("vertex_index", corners.astype(np.int32))
    mesh.polygons.foreach_set("loop_start", (np.cumsum(sizes) - sizes).astype(np.int32))
    mesh.update(calc_edges=True)
