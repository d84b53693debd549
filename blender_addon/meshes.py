# mypy: disable-error-code="arg-type, attr-defined, union-attr"
"""Between Blender's meshes and arrays."""

import gc
import struct

import bpy
import numpy as np

from orbitmesh_protocol.placement import transformed
from orbitmesh_protocol.prop import Hull, Prop

UV_MAP = "UVMap"
_CORNER_VERTICES = ".corner_vert"  # many times quicker than `loops`


def fill(mesh: bpy.types.Mesh, prop: Prop, matrix: np.ndarray) -> bpy.types.Mesh:
    """Replaces the mesh's geometry with the prop's under `matrix` [4, 4]."""
    sizes, corners = prop.polygons()
    corners = corners[outward_order(sizes, matrix)]
    _set_polygons(mesh, transformed(prop.vertices, matrix), sizes, prop.faces.ravel()[corners])
    add_uvs(mesh, prop.uvs.reshape(-1, 2)[corners])
    mesh.shade_smooth()
    if prop.normals is not None:
        # The normal map is baked against these. Blender marks the edges across which they differ as sharp.
        set_normals(mesh, carried_normals(prop.normals.reshape(-1, 3)[corners], matrix))
    return mesh


def fill_hull(mesh: bpy.types.Mesh, hull: Hull, matrix: np.ndarray) -> bpy.types.Mesh:
    sizes = np.full(len(hull.faces), 3)
    _set_polygons(mesh, transformed(hull.vertices, matrix), sizes, hull.faces.ravel()[outward_order(sizes, matrix)])
    mesh.shade_flat()
    return mesh


def add_uvs(mesh: bpy.types.Mesh, uvs: np.ndarray) -> None:
    mesh.uv_layers.new(name=UV_MAP, do_init=False).uv.foreach_set("vector", uvs.ravel())


def set_normals(mesh: bpy.types.Mesh, normals: np.ndarray) -> None:
    """Blender reads them row by row, and tuples far quicker than an array's rows."""
    collects = gc.isenabled()
    gc.disable()  # so many new tuples would start collections that take longer than all the rest
    try:
        mesh.normals_split_custom_set(list(struct.iter_unpack("3f", np.ascontiguousarray(normals, np.float32))))
    finally:
        if collects:
            gc.enable()


def carried_normals(normals: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Unit normals [n, 3] of a surface that `matrix` has been applied to."""
    turned = normals @ np.linalg.pinv(matrix[:3, :3]).astype(np.float32)
    return turned / np.sqrt(np.einsum("ij,ij->i", turned, turned)).clip(1e-20)[:, None]


def outward_order(sizes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """All polygons' corners in turn. Where `matrix` mirrors, each polygon's run backwards from its first."""
    corners = np.arange(sizes.sum())
    if np.linalg.det(matrix[:3, :3]) >= 0:
        return corners
    first = np.repeat(np.cumsum(sizes) - sizes, sizes)
    return first + (first - corners) % np.repeat(sizes, sizes)


def read(items: bpy.types.bpy_prop_collection, field: str, kind: type, *row: int) -> np.ndarray:
    values: np.ndarray = np.empty((len(items), *row), kind)
    items.foreach_get(field, values.ravel())
    return values


def positions(mesh: bpy.types.Mesh) -> np.ndarray:
    return read(mesh.vertices, "co", np.float32, 3)


def normals(mesh: bpy.types.Mesh) -> np.ndarray:
    return read(mesh.corner_normals, "vector", np.float32, 3)


def polygons(mesh: bpy.types.Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Each polygon's number of corners, and the vertices of all their corners in turn."""
    starts = read(mesh.polygons, "loop_start", np.int32)
    vertices = read(mesh.attributes[_CORNER_VERTICES].data, "value", np.int32) if len(starts) else starts
    return np.diff(starts, append=np.int32(len(vertices))), vertices


def _set_polygons(mesh: bpy.types.Mesh, vertices: np.ndarray, sizes: np.ndarray, corners: np.ndarray) -> None:
    mesh.clear_geometry()
    mesh.vertices.add(len(vertices))
    mesh.loops.add(len(corners))
    mesh.polygons.add(len(sizes))
    mesh.attributes["position"].data.foreach_set("vector", vertices.astype(np.float32).ravel())
    mesh.attributes[_CORNER_VERTICES].data.foreach_set("value", corners.astype(np.int32))
    mesh.polygons.foreach_set("loop_start", (np.cumsum(sizes) - sizes).astype(np.int32))
    mesh.update(calc_edges=True)
