# mypy: disable-error-code="arg-type, attr-defined, index, operator, union-attr"
"""Tells what the artist has edited from what is as it arrived, and where a prop lies among its cameras.

Applying an object's transform, or moving its origin, changes every vertex and is no edit. So positions are not hashed
but sketched: a few random weighted sums, which an affine map carries along and any other change breaks.
"""

import hashlib

import bpy
import numpy as np

from orbitmesh_protocol.errors import OrbitmeshError

from . import images, materials, meshes

STAMP = "orbitmesh_stamp"  # on a mesh and on an image
PLACEMENT = "orbitmesh_placement"  # on an object: from the cameras' frame to its mesh's, when that was stamped
FORMAT = 1

_SKETCH_ROWS = 8  # four fix the affine map, and the rest test it
# What single precision may add to each term of a sum.
_POSITION_NOISE, _NORMAL_NOISE = 3e-7, 2e-4
_FLAGS = {"sharp_edge": bool, "sharp_face": bool, "material_index": np.int32}
_CHECKED_ELSEWHERE = {"position", "custom_normal", *_FLAGS}


def stamp(obj: bpy.types.Object, placement: np.ndarray, ours: bool = True) -> None:
    """A mesh that is not `ours` counts as edited for good."""
    mesh = obj.data
    fields = {"format": FORMAT, "sketch": _sketch(meshes.positions(mesh)).ravel().tolist()}
    mesh[STAMP] = fields | ({"digest": _digest(mesh), "bend": _bend(mesh)} if ours else {})
    obj[PLACEMENT] = placement.ravel().tolist()


def stamp_image(image: bpy.types.Image, role: str) -> None:
    image[STAMP] = {"format": FORMAT, "role": role, "digest": hashlib.sha256(images.stored_file(image)).hexdigest()}


def role(image: bpy.types.Image) -> str | None:
    """None for an image of the artist's."""
    return image[STAMP]["role"] if STAMP in image else None


def placement(obj: bpy.types.Object) -> np.ndarray:
    """From the cameras' frame to the object's own, [4, 4]."""
    applied = _applied(obj.data)
    return (np.eye(4) if applied is None else applied) @ np.reshape(obj[PLACEMENT], (4, 4))


def is_edited(obj: bpy.types.Object) -> bool:
    """Whether its mesh holds any of the artist's work. Modifiers belong to the object, and do not count."""
    mesh = obj.data
    if PLACEMENT not in obj or obj.vertex_groups or mesh.shape_keys or _applied(mesh) is None:
        return True
    if mesh[STAMP].get("digest") != _digest(mesh):
        return True
    return abs(mesh[STAMP]["bend"] - _bend(mesh)) > _NORMAL_NOISE * np.sqrt(len(mesh.loops))


def is_painted(material: bpy.types.Material | None) -> bool:
    """Whether any of its images has been changed, is the artist's, or lies in a group that others may share."""
    if material and materials.grouped_images(material.node_tree):
        return True
    return not all(_is_as_it_came(node.image) for node in materials.image_nodes(material))


def _is_as_it_came(image: bpy.types.Image) -> bool:
    if STAMP not in image or not images.is_unedited_file(image):
        return False
    try:
        return hashlib.sha256(images.stored_file(image)).hexdigest() == image[STAMP]["digest"]
    except OrbitmeshError:  # its file is gone, so what Blender holds may be the only copy
        return False


def _sketch(positions: np.ndarray) -> np.ndarray:
    weights = np.random.RandomState(0).random_sample((len(positions), _SKETCH_ROWS)) - 0.5  # the same in every NumPy
    return np.column_stack([weights.T @ positions, weights.sum(0)])


def _applied(mesh: bpy.types.Mesh) -> np.ndarray | None:
    """The affine map that the vertices have been through since the stamp, or None if they have changed otherwise."""
    if STAMP not in mesh or not mesh.vertices:
        return None
    positions = meshes.positions(mesh)
    then, now = np.reshape(mesh[STAMP]["sketch"], (_SKETCH_ROWS, 4)), _sketch(positions)
    change = np.linalg.lstsq(then, now - then, rcond=1e-6)[0]
    slack = _POSITION_NOISE * np.sqrt(len(positions)) * np.abs(positions).max()
    return np.eye(4) + change.T if np.abs(then + then @ change - now).max() <= slack else None


def _digest(mesh: bpy.types.Mesh) -> str:
    """Of the polygons, UVs and flags, and the names of any other attributes."""
    arrays = [*meshes.polygons(mesh), *(meshes.read(layer.uv, "vector", np.float32, 2) for layer in mesh.uv_layers)]
    for name, kind in _FLAGS.items():
        if name in mesh.attributes:  # one that is false throughout comes and goes with Edit Mode
            arrays.append(np.flatnonzero(meshes.read(mesh.attributes[name].data, "value", kind)).astype(np.int32))
    names = sorted(name for name in set(mesh.attributes.keys()) - _CHECKED_ELSEWHERE if not name.startswith("."))
    return hashlib.sha256(repr(names).encode() + b"".join(array.tobytes() for array in arrays)).hexdigest()


def _bend(mesh: bpy.types.Mesh) -> float:
    """A sum over the normals that a turn leaves alone. Blender's releases store them too differently to hash."""
    normals = meshes.normals(mesh)
    return float(np.einsum("ij,ij->i", normals[1:], normals[:-1]).sum(dtype=np.float64))
