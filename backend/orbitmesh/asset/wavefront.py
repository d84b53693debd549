"""Props and collision hulls as an OBJ file, and their material as an MTL file."""

import io
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageStat

from orbitmesh_protocol.file_layout import single_word
from orbitmesh_protocol.prop import ROUGHNESS, Hull, Prop

from .gltf import y_up
from .tangents import tangent_space


def encode_obj(meshes: Mapping[str, Prop | Hull], material: str | None) -> bytes:
    """One object for each mesh, by name, +Y up as importers expect."""
    sections = [] if material is None else [f"mtllib {single_word(material)}.mtl\n"]
    next_vertex = next_wedge = 1
    for name, mesh in meshes.items():
        # Blender names objects by `o`, and Unity by `g`.
        sections += [f"o {single_word(name)}\ng {single_word(name)}\n"]
        sections += [_lines("v %.9g %.9g %.9g\n", y_up(mesh.vertices))]
        if isinstance(mesh, Hull):
            sections += [_lines("f %d %d %d\n", mesh.faces + next_vertex)]
        else:
            wedges = tangent_space(mesh.vertices, mesh.faces, mesh.uvs, mesh.normals)
            sizes, corners = mesh.polygons()
            wedge = wedges.of_corner.ravel()[corners] + next_wedge
            numbers = np.stack([mesh.faces.ravel()[corners] + next_vertex, wedge, wedge], 1)
            pattern = "".join("f" + " %d/%d/%d" * size + "\n" for size in sizes.tolist())
            sections += [
                _lines("vt %.7f %.7f\n", wedges.uvs),
                _lines("vn %.5f %.5f %.5f\n", y_up(wedges.normals)),
                f"usemtl {single_word(material or name)}\ns 1\n",
                pattern % tuple(numbers.ravel().tolist()),
            ]
            next_wedge += len(wedges.uvs)
        next_vertex += len(mesh.vertices)
    return "".join(sections).encode()


def encode_mtl(name: str, files: Mapping[str, str], orm: bytes | None) -> bytes:
    """`files` names the textures by role. MTL has no slot for a packed map, so it gets that map's mean roughness."""
    roughness = ROUGHNESS if orm is None else ImageStat.Stat(Image.open(io.BytesIO(orm)).convert("RGB")).mean[1] / 255
    # Blender reads the exponent as roughness = 1 - sqrt(Ns / 1000).
    text = f"newmtl {name}\nKd 1 1 1\nKs 0.5 0.5 0.5\nNs {1000 * (1 - roughness) ** 2:g}\nillum 2\n"
    text += f"map_Kd {files['albedo']}\n"
    if "normal" in files:
        # Not map_Bump: Blender would load that as sRGB, which tilts every normal by almost 40 degrees.
        text += f"norm {files['normal']}\n"
    return text.encode()


def _lines(pattern: str, table: np.ndarray) -> str:
    return pattern * len(table) % tuple(table.ravel().tolist())
