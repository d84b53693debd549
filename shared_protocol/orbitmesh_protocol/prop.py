"""A finished or previewed prop, as it is stored, sent and exported."""

import struct
from dataclasses import dataclass

import numpy as np

from .errors import OrbitmeshError
from .options import TRIANGLES

FORMAT_VERSION = 1
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
JPEG_SIGNATURE = b"\xff\xd8\xff"

_MAGIC = b"OMPROP"
# Magic, version, vertex and face counts, and the two textures' lengths. The five fields follow, little-endian.
_HEADER = struct.Struct("<6sHIIII")


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise OrbitmeshError(f"The prop is damaged: {fault}. Fetch or build it again.")


@dataclass(frozen=True, eq=False)
class Prop:
    """A closed, smooth-shaded triangle mesh with +Z up and welded vertices."""

    vertices: np.ndarray  # float32 [n, 3]
    faces: np.ndarray  # int32 [f, 3], counter-clockwise from outside
    uvs: np.ndarray  # float32 [f, 3, 2], one per corner, origin at the bottom left
    albedo: bytes  # a PNG or JPEG file, sRGB
    normal_map: bytes | None = None  # a PNG file, tangent space, +Y up

    def to_bytes(self) -> bytes:
        normal_map = self.normal_map or b""
        sizes = len(self.vertices), len(self.faces), len(self.albedo), len(normal_map)
        arrays = self.vertices.astype("<f4"), self.faces.astype("<i4"), self.uvs.astype("<f4")
        header = _HEADER.pack(_MAGIC, FORMAT_VERSION, *sizes)
        return b"".join([header, *(array.tobytes() for array in arrays), self.albedo, normal_map])

    @classmethod
    def from_bytes(cls, data: bytes) -> "Prop":
        """Reads what `to_bytes` wrote, and refuses any mesh that could crash Blender."""
        _require(len(data) >= _HEADER.size and data[: len(_MAGIC)] == _MAGIC, "it does not start as a prop does")
        _, version, vertex_count, face_count, albedo_size, normal_size = _HEADER.unpack_from(data)
        if version != FORMAT_VERSION:
            raise OrbitmeshError(
                f"The prop is in format {version}, but this orbitmesh reads format {FORMAT_VERSION}. "
                "Install the same version of the add-on and the backend."
            )
        _require(0 < face_count <= TRIANGLES[1], f"it has {face_count:,} triangles")
        _require(vertex_count <= 3 * face_count, "it has more vertices than corners")
        faces_at = _HEADER.size + 12 * vertex_count
        uvs_at = faces_at + 12 * face_count
        albedo_at = uvs_at + 24 * face_count
        normal_at = albedo_at + albedo_size
        _require(len(data) == normal_at + normal_size, "its length does not match its header")

        vertices = np.frombuffer(data, "<f4", 3 * vertex_count, _HEADER.size).astype(np.float32).reshape(-1, 3)
        faces = np.frombuffer(data, "<i4", 3 * face_count, faces_at).astype(np.int32).reshape(-1, 3)
        uvs = np.frombuffer(data, "<f4", 6 * face_count, uvs_at).astype(np.float32).reshape(-1, 3, 2)
        albedo, normal_map = bytes(data[albedo_at:normal_at]), bytes(data[normal_at:])
        _require(np.isfinite(vertices).all() and np.isfinite(uvs).all(), "a coordinate is not a finite number")
        _require(faces.min() >= 0 and faces.max() < vertex_count, "a triangle names a vertex that does not exist")
        _require((faces != np.roll(faces, 1, axis=1)).all(), "a triangle names one vertex twice")
        _require(albedo.startswith((PNG_SIGNATURE, JPEG_SIGNATURE)), "its colour texture is not a PNG or JPEG file")
        _require(not normal_map or normal_map.startswith(PNG_SIGNATURE), "its normal map is not a PNG file")
        return cls(vertices, faces, uvs, albedo, normal_map or None)
