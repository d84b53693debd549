"""A prop as an OBJ file with its material and textures."""

import re
import zlib

import numpy as np

from orbitmesh_protocol.prop import Prop

from .gltf import ROUGHNESS, image_format, y_up
from .tangents import shading_frames


def encode_obj(prop: Prop, name: str) -> tuple[bytes, dict[str, bytes]]:
    """The OBJ file, +Y up as importers expect, and the files that belong beside it by name."""
    stem = _single_word(name)
    albedo_name = f"{stem}_albedo.{image_format(prop.albedo)}"
    beside = {albedo_name: prop.albedo}
    # Blender reads the exponent as roughness = 1 - sqrt(Ns / 1000).
    material = f"newmtl {stem}\nKd 1 1 1\nKs 0.5 0.5 0.5\nNs {1000 * (1 - ROUGHNESS) ** 2:g}\nillum 2\n"
    material += f"map_Kd {albedo_name}\n"
    if prop.normal_map:
        beside[f"{stem}_normal.png"] = prop.normal_map
        # Not map_Bump: Blender would load that as sRGB, which tilts every normal by almost 40 degrees.
        material += f"norm {stem}_normal.png\n"
    beside[f"{stem}.mtl"] = material.encode()

    frames = shading_frames(prop.vertices, prop.faces, prop.uvs)
    normals = np.zeros_like(prop.vertices)
    normals[prop.faces] = frames.normals[frames.wedges]
    corners = np.stack([prop.faces, frames.wedges, prop.faces], -1).reshape(-1, 9) + 1
    sections = [
        f"mtllib {stem}.mtl\no {stem}\n",
        _lines("v %.9g %.9g %.9g\n", y_up(prop.vertices)),
        _lines("vt %.7f %.7f\n", frames.uvs),
        _lines("vn %.5f %.5f %.5f\n", y_up(normals)),
        f"usemtl {stem}\ns 1\n",
        _lines("f %d/%d/%d %d/%d/%d %d/%d/%d\n", corners),
    ]
    return "".join(sections).encode(), beside


def _single_word(name: str) -> str:
    """OBJ has no quoting. A changed name gets a checksum, so that "a b" cannot overwrite the textures of "a_b"."""
    word = re.sub(r"[^\w.-]|^-", "_", name)
    return word if word == name else f"{word}_{zlib.crc32(name.encode(errors='replace')):08x}"


def _lines(pattern: str, table: np.ndarray) -> str:
    return pattern * len(table) % tuple(table.ravel().tolist())
