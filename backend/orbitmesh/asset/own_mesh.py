"""Reads the mesh that an artist wants textures baked onto, from a GLB or OBJ file. Nothing here imports torch."""

import json
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import TRIANGLES
from orbitmesh_protocol.prop import OwnMesh, fan_triangles

from .arrays import area_vectors, distinct_rows, dot, unit

_MAX_FILE_BYTES = 256 * 2**20
# Hulls and lower levels of detail, as we name them, come back with an exported prop and are not part of it.
_NOT_THE_PROP = re.compile(r"^UCX_|(_collision_\d+|-convcolonly|_LOD[1-9])(\.\d+)?$")
_Z_UP = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
_COMPONENTS = {5121: "<u1", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3}
_TRIANGLE_LIST = 4
_GLB_HEADER = struct.Struct("<4s8xI4x")  # the magic, and the length of the JSON that follows
_CHUNK_HEADER_BYTES = 8


class _Part(NamedTuple):
    """Polygons, with one row for each of their corners in turn, +Y up."""

    name: str
    sizes: np.ndarray
    points: np.ndarray
    uvs: np.ndarray | None
    normals: np.ndarray | None


def read_mesh(path: Path) -> OwnMesh:
    """All of a file's objects as one mesh, welded by position. It has UVs and normals if all of them do."""
    reader = {".glb": _glb_parts, ".obj": _obj_parts}.get(path.suffix.lower())
    if reader is None:
        raise OrbitmeshError(f"Cannot read a mesh from {path}. Export it as .glb or .obj.")
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise OrbitmeshError(f"{path} is larger than {_MAX_FILE_BYTES >> 20} MB. Export it without its textures.")
        parts, triangles = [], 0
        for part in reader(path.read_bytes()):
            parts.append(part)
            if (triangles := triangles + (part.sizes - 2).sum()) > 2 * TRIANGLES[1]:  # room for levels of detail
                raise OrbitmeshError(f"{path} has more than {TRIANGLES[1]:,} triangles.")
        if not triangles:
            raise OrbitmeshError(f"{path} holds no faces.")
        mesh = _joined([part for part in parts if not _NOT_THE_PROP.search(part.name)] or parts)
    except OSError as error:
        raise OrbitmeshError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, struct.error):
        raise OrbitmeshError(f"{path} is damaged, or is not the kind of file that its name says.") from None
    return OwnMesh.from_bytes(mesh.to_bytes())  # the checks that a server would make


def _joined(parts: list[_Part]) -> OwnMesh:
    def column(name: str) -> Any:
        arrays = [getattr(part, name) for part in parts]
        return None if any(array is None for array in arrays) else np.concatenate(arrays)

    sizes, points, uvs, normals = map(column, ("sizes", "points", "uvs", "normals"))
    points = (points @ _Z_UP.T).astype(np.float32)
    if not np.isfinite(points).all():
        raise OrbitmeshError("The mesh has a vertex whose position is not a finite number.")
    _, vertex = distinct_rows(points)
    polygon = np.repeat(np.arange(len(sizes)), sizes)
    whole = np.bincount(polygon[distinct_rows(np.column_stack([polygon, vertex]))[0]]) == sizes  # not collapsed
    corners, sizes = _unfolded_fans(points, sizes)[whole.repeat(sizes - 2)], sizes[whole]
    _, first, faces = np.unique(vertex[corners], return_index=True, return_inverse=True)
    return OwnMesh(
        points[corners.ravel()[first]],
        faces.reshape(-1, 3),
        None if uvs is None else uvs[corners],
        None if normals is None else unit(normals @ _Z_UP.T)[corners],
        sizes if sizes.max() > 3 else None,
    )


def _unfolded_fans(points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each polygon's triangles, as a fan from a corner that sees all of it."""
    corners, ends = fan_triangles(sizes), np.cumsum(sizes - 2)
    polygon, areas = np.repeat(np.arange(len(sizes)), sizes - 2), area_vectors(points[corners].astype(np.float64))
    outward = np.add.reduceat(areas, ends - (sizes - 2))
    slack = -1e-4 * dot(outward, outward)
    for number in np.unique(polygon[dot(areas, outward[polygon]) < slack[polygon]]):
        fan = corners[ends[number] - (sizes[number] - 2) : ends[number]]
        turns = (fan[0, 0] + (fan - fan[0, 0] + turn) % sizes[number] for turn in range(sizes[number]))
        unfolded = next(
            (turned for turned in turns if (area_vectors(points[turned]) @ outward[number] >= slack[number]).all()),
            None,
        )
        if unfolded is not None:
            fan[:] = unfolded
        elif sizes[number] > 4:
            raise OrbitmeshError("The mesh has a deeply concave n-gon. Triangulate its n-gons, or export it as .glb.")
    return corners


def _obj_parts(data: bytes) -> Iterator[_Part]:
    tables: dict[str, list[list[str]]] = {"v": [], "vt": [], "vn": []}
    objects: dict[str, list[list[list[int]]]] = {}
    name = ""
    for line in data.decode("utf-8-sig", errors="replace").splitlines():
        kind, *words = line.partition("#")[0].split() or [""]
        if kind in tables:
            tables[kind].append(words[: 2 if kind == "vt" else 3])
        elif kind in ("o", "g"):
            name = " ".join(words)
        elif kind == "f" and len(words) >= 3:
            counts = [len(table) for table in tables.values()]
            objects.setdefault(name, []).append([_obj_corner(word, counts) for word in words])
    arrays = [np.array(table, float) for table in tables.values()]
    for name, polygons in objects.items():
        indices = np.concatenate(polygons).T
        uvs, normals = (arrays[n][indices[n]] if indices[n].min() >= 0 else None for n in (1, 2))
        yield _Part(name, np.array([len(polygon) for polygon in polygons]), arrays[0][indices[0]], uvs, normals)


def _obj_corner(word: str, counts: list[int]) -> list[int]:
    """The rows of a corner's position, UV and normal, or -1 for none. A negative number counts back from the latest."""
    numbers = [int(number or 0) for number in f"{word}//".split("/")[:3]]
    return [number - 1 if number >= 0 else count + number for number, count in zip(numbers, counts, strict=True)]


def _glb_parts(data: bytes) -> Iterator[_Part]:
    magic, length = _GLB_HEADER.unpack_from(data)
    if magic != b"glTF":
        raise ValueError("not a GLB file")
    document = json.loads(data[_GLB_HEADER.size : _GLB_HEADER.size + length])
    binary = data[_GLB_HEADER.size + length + _CHUNK_HEADER_BYTES :]
    if any(re.search("draco|meshopt|quantization", name) for name in document.get("extensionsRequired", ())):
        raise OrbitmeshError("The mesh is compressed. Export it again without compression.")

    def read(number: int) -> np.ndarray:
        accessor = document["accessors"][number]
        view, kind = document["bufferViews"][accessor["bufferView"]], np.dtype(_COMPONENTS[accessor["componentType"]])
        width, offset = _WIDTHS[accessor["type"]], view.get("byteOffset", 0) + accessor.get("byteOffset", 0)
        strides = view.get("byteStride") or width * kind.itemsize, kind.itemsize
        values = np.ndarray((accessor["count"], width), kind, binary, offset, strides)
        return values / np.iinfo(kind).max if accessor.get("normalized") else values

    def parts(number: int, parent: np.ndarray) -> Iterator[_Part]:
        node = document["nodes"][number]
        matrix = parent @ _node_matrix(node)
        for primitive in document["meshes"][node["mesh"]]["primitives"] if "mesh" in node else ():
            if primitive.get("mode", _TRIANGLE_LIST) != _TRIANGLE_LIST:
                continue
            attributes, linear = primitive["attributes"], matrix[:3, :3]
            points = read(attributes["POSITION"]) @ linear.T + matrix[:3, 3]
            faces = (read(primitive["indices"]) if "indices" in primitive else np.arange(len(points))).reshape(-1, 3)
            corners = (faces if np.linalg.det(linear) > 0 else faces[:, ::-1]).ravel()
            uvs = read(attributes["TEXCOORD_0"])[corners] * [1, -1] + [0, 1] if "TEXCOORD_0" in attributes else None
            normals = read(attributes["NORMAL"])[corners] @ np.linalg.inv(linear) if "NORMAL" in attributes else None
            yield _Part(node.get("name", ""), np.full(len(faces), 3), points[corners], uvs, normals)
        for child in node.get("children", ()):
            yield from parts(child, matrix)

    for root in document["scenes"][document.get("scene", 0)].get("nodes", ()):
        yield from parts(root, np.eye(4))


def _node_matrix(node: dict) -> np.ndarray:
    if "matrix" in node:
        return np.reshape(node["matrix"], (4, 4)).T
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix() * node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix
