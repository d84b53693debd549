# mypy: disable-error-code="arg-type, attr-defined, union-attr"
"""Reads an artist's mesh to be baked onto, and gives it the UVs that it lacked."""

import bpy
import numpy as np

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import TRIANGLES
from orbitmesh_protocol.placement import transformed
from orbitmesh_protocol.prop import OwnMesh, Prop, fan_triangles

from . import meshes

_FOLD_SLACK = 1.01  # a fan of triangles that covers more than this many times its polygon has folded over


def read(obj: bpy.types.Object, depsgraph: bpy.types.Depsgraph, to_cameras: np.ndarray) -> OwnMesh:
    """As its modifiers leave it, in the cameras' frame."""
    mesh = obj.evaluated_get(depsgraph).data
    sizes, vertices = meshes.polygons(mesh)
    if not 0 < (count := (sizes - 2).sum()) <= TRIANGLES[1]:
        raise OrbitmeshError(f"{obj.name} has {count:,} triangles. Bake onto a mesh of 1 to {TRIANGLES[1]:,}.")
    layer = next((layer for layer in mesh.uv_layers if layer.active_render), mesh.uv_layers.active)
    if layer is None:
        _check_can_be_unwrapped(obj, mesh)
    if layer and sizes.max() > 4:  # the triangles that Blender draws, since a fan would fold in a concave n-gon
        corners = meshes.read(mesh.loop_triangles, "loops", np.int32, 3).ravel()
        sizes = np.full(count, 3, np.int32)
    else:
        corners = np.arange(len(vertices))
    triangles = corners[meshes.outward_order(sizes, to_cameras)][fan_triangles(sizes)]
    used, faces = np.unique(vertices[triangles], return_inverse=True)
    return OwnMesh(
        transformed(meshes.positions(mesh)[used], to_cameras),
        faces.reshape(-1, 3),
        meshes.read(layer.uv, "vector", np.float32, 2)[triangles] if layer else None,
        meshes.carried_normals(meshes.normals(mesh), to_cameras)[triangles],
        sizes,
    )


def _check_can_be_unwrapped(obj: bpy.types.Object, evaluated: bpy.types.Mesh) -> None:
    sizes, vertices = meshes.polygons(evaluated)
    if not np.array_equal(vertices, meshes.polygons(obj.data)[1]):
        raise OrbitmeshError(f"{obj.name} has no UVs, and modifiers that change its faces. Apply them, or unwrap it.")
    a, b, c = meshes.positions(evaluated)[vertices[fan_triangles(sizes)]].swapaxes(0, 1)
    areas, firsts = np.cross(b - a, c - a), np.cumsum(sizes - 2) - (sizes - 2)
    covered = np.add.reduceat(np.linalg.norm(areas, axis=1), firsts)
    if (covered > _FOLD_SLACK * np.linalg.norm(np.add.reduceat(areas, firsts), axis=1))[sizes > 4].any():
        raise OrbitmeshError(f"{obj.name} has no UVs, and a bent or concave n-gon. Triangulate that, or unwrap it.")


def take_uvs(mesh: bpy.types.Mesh, baked: Prop, to_cameras: np.ndarray) -> None:
    sizes, corners = baked.polygons()
    if not np.array_equal(sizes, meshes.polygons(mesh)[0]):
        raise OrbitmeshError("The backend has changed the mesh's faces. Unwrap it yourself, and bake again.")
    meshes.add_uvs(mesh, baked.uvs.reshape(-1, 2)[corners[meshes.outward_order(sizes, to_cameras)]])


def layout(mesh: bpy.types.Mesh) -> bytes:
    """What must stay the same for textures that are being baked to fit."""
    uvs = [meshes.read(layer.uv, "vector", np.float32, 2) for layer in mesh.uv_layers]
    return b"".join(array.tobytes() for array in (*meshes.polygons(mesh), *uvs))
