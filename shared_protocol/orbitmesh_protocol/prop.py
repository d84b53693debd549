"""A finished or previewed prop, and an artist's own mesh, as they are stored, sent and exported."""

import itertools
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from .errors import OrbitmeshError
from .options import COLLISION, TRIANGLES

FORMAT_VERSION = 2
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
JPEG_SIGNATURE = b"\xff\xd8\xff"
ROUGHNESS = 0.8  # of a prop that has no map of it

_PROP_MAGIC, _MESH_MAGIC = b"OMPROP", b"OMMESH"
# A magic and a version, then named sections. Numbers are little-endian, and unknown sections are ignored.
_PREFIX = struct.Struct("<6sHI")  # the last is the number of sections
_SECTION = struct.Struct("<24sI")  # a name and a length, followed by that many bytes
_MAX_SECTIONS = 256
_TEXTURE = "texture "
# Magic, version, vertex and face counts, and the two textures' lengths. Those five fields follow.
_VERSION_1_HEADER = struct.Struct("<6sHIIII")
_ARRAYS = {
    "vertices": ("<f4", (3,)),
    "faces": ("<i4", (3,)),
    "uvs": ("<f4", (3, 2)),
    "normals": ("<f4", (3, 3)),
    "polygon_sizes": ("<i4", ()),
    "placement": ("<f8", (4,)),
}


class _DamageError(Exception):
    """What is wrong with stored bytes, as the end of a sentence."""


@dataclass(frozen=True, eq=False)
class Hull:
    """A convex collision shape, in its prop's frame."""

    vertices: np.ndarray  # float32 [n, 3]
    faces: np.ndarray  # int32 [f, 3], counter-clockwise from outside


@dataclass(frozen=True, eq=False)
class Prop:
    """A textured mesh with +Z up and welded vertices."""

    vertices: np.ndarray  # float32 [n, 3]
    faces: np.ndarray  # int32 [f, 3], counter-clockwise from outside; triangles whatever the polygons are
    uvs: np.ndarray  # float32 [f, 3, 2], one per corner, origin at the bottom left
    # Picture files. "albedo": sRGB, always there. "normal": tangent space, +Y up. "orm": occlusion, roughness and
    # metalness in red, green and blue, linear.
    textures: Mapping[str, bytes]
    normals: np.ndarray | None = None  # float32 [f, 3, 3], one per corner; None is smooth, weighted by angle
    polygon_sizes: np.ndarray | None = None  # int32 [p], see `polygon_corners`; None is all triangles
    hulls: tuple[Hull, ...] = ()
    placement: np.ndarray = field(default_factory=lambda: np.eye(4))  # [4, 4], from the cameras' frame to the prop's

    @property
    def albedo(self) -> bytes:
        return self.textures["albedo"]

    @property
    def normal_map(self) -> bytes | None:
        return self.textures.get("normal")

    def polygons(self) -> tuple[np.ndarray, np.ndarray]:
        """Each polygon's number of corners [p], and all their corners in turn, as indices into `faces.ravel()`."""
        sizes = np.full(len(self.faces), 3, np.int32) if self.polygon_sizes is None else self.polygon_sizes
        return sizes, polygon_corners(sizes)

    def to_bytes(self) -> bytes:
        sections = _array_sections(self) | {_TEXTURE + name: data for name, data in self.textures.items()}
        for number, hull in enumerate(self.hulls):
            sections |= _array_sections(hull, f"hull {number} ")
        return _join(_PROP_MAGIC, sections)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Prop":
        """Reads what `to_bytes` wrote, in this or an earlier release, and refuses any mesh that could crash Blender."""
        try:
            sections = _split(_PROP_MAGIC, data)
            arrays = _read_mesh(sections)
            _require("uvs" in arrays, "it has no UVs")
            _require(len(arrays.get("placement", np.eye(4))) == 4, "its placement is not a matrix")
            return cls(**arrays, textures=_read_textures(sections), hulls=_read_hulls(sections))
        except _DamageError as fault:
            raise OrbitmeshError(f"The prop is damaged: {fault}. Fetch or build it again.") from None


@dataclass(frozen=True, eq=False)
class OwnMesh:
    """An artist's mesh to bake onto, +Z up. The fields mean what a prop's do, and it need not be closed."""

    vertices: np.ndarray
    faces: np.ndarray
    uvs: np.ndarray | None = None  # None has it unwrapped
    normals: np.ndarray | None = None  # None has sharp edges found by their angle
    polygon_sizes: np.ndarray | None = None

    def to_bytes(self) -> bytes:
        return _join(_MESH_MAGIC, _array_sections(self))

    @classmethod
    def from_bytes(cls, data: bytes) -> "OwnMesh":
        try:
            arrays = _read_mesh(_split(_MESH_MAGIC, data))
        except _DamageError as fault:
            raise OrbitmeshError(f"The mesh cannot be baked onto: {fault}.") from None
        arrays.pop("placement", None)
        return cls(**arrays)


def polygon_corners(sizes: np.ndarray) -> np.ndarray:
    """A polygon a, b, c, d, ... is stored as the consecutive triangles abc, acd, ... This picks its corners out."""
    polygon = np.repeat(np.arange(len(sizes)), sizes)
    rank = np.arange(len(polygon)) - (np.cumsum(sizes) - sizes)[polygon]
    first_triangle = (np.cumsum(sizes - 2) - (sizes - 2))[polygon]
    return 3 * first_triangle + np.where(rank < 2, rank, 3 * rank - 4)


def fan_triangles(sizes: np.ndarray) -> np.ndarray:
    """The reverse of `polygon_corners`: the triangles [f, 3], as indices into all the polygons' corners in turn."""
    polygon = np.repeat(np.arange(len(sizes)), sizes - 2)
    second = np.arange(len(polygon)) + 2 * polygon + 1
    return np.stack([(np.cumsum(sizes) - sizes)[polygon], second, second + 1], 1)


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise _DamageError(fault)


def _array_sections(record: object, prefix: str = "") -> dict[str, bytes]:
    arrays = {name: getattr(record, name, None) for name in _ARRAYS}
    return {
        prefix + name: array.astype(_ARRAYS[name][0]).tobytes() for name, array in arrays.items() if array is not None
    }


def _join(magic: bytes, sections: Mapping[str, bytes]) -> bytes:
    parts = [_PREFIX.pack(magic, FORMAT_VERSION, len(sections))]
    for name, data in sections.items():
        parts += [_SECTION.pack(name.encode(), len(data)), data]
    return b"".join(parts)


def _split(magic: bytes, data: bytes) -> dict[str, bytes]:
    _require(len(data) >= _VERSION_1_HEADER.size and data[: len(magic)] == magic, "it does not start as it should")
    _, version, count = _PREFIX.unpack_from(data)
    if version == 1:
        return _split_version_1(data)
    if version != FORMAT_VERSION:
        raise OrbitmeshError(
            f"The prop is in format {version}, but this orbitmesh reads formats up to {FORMAT_VERSION}. "
            "Install the same version of the add-on and the backend."
        )
    _require(count <= _MAX_SECTIONS, "it has too many sections")
    sections, at = {}, _PREFIX.size
    for _ in range(count):
        _require(at + _SECTION.size <= len(data), "its length does not match its header")
        name, size = _SECTION.unpack_from(data, at)
        at += _SECTION.size + size
        sections[name.rstrip(b"\0").decode("latin-1")] = bytes(data[at - size : at])
    _require(at == len(data), "its length does not match its header")
    return sections


def _split_version_1(data: bytes) -> dict[str, bytes]:
    _, _, vertex_count, face_count, albedo_size, normal_size = _VERSION_1_HEADER.unpack_from(data)
    sizes = {"vertices": 12 * vertex_count, "faces": 12 * face_count, "uvs": 24 * face_count}
    sizes |= {_TEXTURE + "albedo": albedo_size} | ({_TEXTURE + "normal": normal_size} if normal_size else {})
    ends = list(itertools.accumulate(sizes.values(), initial=_VERSION_1_HEADER.size))
    _require(ends[-1] == len(data), "its length does not match its header")
    return {name: bytes(data[start:end]) for name, (start, end) in zip(sizes, itertools.pairwise(ends), strict=True)}


def _read_mesh(sections: Mapping[str, bytes], prefix: str = "") -> dict[str, np.ndarray]:
    arrays = {}
    for name, (kind, shape) in _ARRAYS.items():
        if (data := sections.get(prefix + name)) is not None:
            row = np.dtype((kind, shape))
            _require(len(data) % row.itemsize == 0, f"its {name} have the wrong length")
            arrays[name] = np.frombuffer(data, row).copy()
            _require(np.isfinite(arrays[name]).all(), "a coordinate is not a finite number")
    _require("vertices" in arrays and "faces" in arrays, "it has no mesh")
    vertices, faces = arrays["vertices"], arrays["faces"]
    _require(0 < len(faces) <= TRIANGLES[1], f"it has {len(faces):,} triangles, not 1 to {TRIANGLES[1]:,}")
    _require(len(vertices) <= faces.size, "it has more vertices than corners")
    _require(faces.min() >= 0 and faces.max() < len(vertices), "a triangle names a vertex that does not exist")
    _require((faces != np.roll(faces, 1, axis=1)).all(), "a triangle names one vertex twice")
    for name in "uvs", "normals":
        _require(len(arrays.get(name, faces)) == len(faces), f"its {name} have the wrong length")
    if "polygon_sizes" in arrays:
        _check_polygons(arrays["polygon_sizes"].astype(np.int64), faces)
    return arrays


def _check_polygons(sizes: np.ndarray, faces: np.ndarray) -> None:
    _require((sizes >= 3).all() and (sizes - 2).sum() == len(faces), "its polygons do not match its triangles")
    corners = faces.ravel()[polygon_corners(sizes)]
    _require((corners[fan_triangles(sizes)] == faces).all(), "its polygons do not match its triangles")
    named = np.repeat(np.arange(len(sizes)), sizes) * faces.size + corners
    _require(np.diff(np.sort(named)).all(), "a polygon names one vertex twice")


def _read_textures(sections: Mapping[str, bytes]) -> dict[str, bytes]:
    textures = {name.removeprefix(_TEXTURE): data for name, data in sections.items() if name.startswith(_TEXTURE)}
    is_picture = textures.get("albedo", b"").startswith((PNG_SIGNATURE, JPEG_SIGNATURE))
    _require(is_picture, "its colour texture is not a PNG or JPEG file")
    for name, data in textures.items():
        _require(name.isascii() and name.isalnum(), "a texture's name is not a word")  # it becomes part of a file's
        _require(name == "albedo" or data.startswith(PNG_SIGNATURE), f"its {name} map is not a PNG file")
    return textures


def _read_hulls(sections: Mapping[str, bytes]) -> tuple[Hull, ...]:
    prefixes = [f"hull {number} " for number in range(COLLISION[1])]
    meshes = [_read_mesh(sections, prefix) for prefix in prefixes if prefix + "faces" in sections]
    return tuple(Hull(mesh["vertices"], mesh["faces"]) for mesh in meshes)
