"""Props and collision hulls as one binary glTF 2.0 file."""

import json
import struct
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from orbitmesh_protocol.prop import PNG_SIGNATURE, ROUGHNESS, Hull, Prop

from .tangents import tangent_space

_VERTEX_BUFFER, _INDEX_BUFFER = 34962, 34963
_UINT32, _FLOAT = 5125, 5126
_LINEAR, _LINEAR_MIPMAP_LINEAR = 9729, 9987


def y_up(vectors: np.ndarray) -> np.ndarray:
    """Turns the first three columns from +Z up to +Y up, with the prop's front towards +Z."""
    return np.column_stack([vectors[:, 0], vectors[:, 2], -vectors[:, 1], vectors[:, 3:]])


def image_format(data: bytes) -> str:
    return "png" if data.startswith(PNG_SIGNATURE) else "jpeg"


def encode_glb(meshes: Mapping[str, Prop | Hull], material: str | None) -> bytes:
    """One node for each mesh, by name. The props share the first one's textures, in a material of the given name."""
    file = _File()
    nodes = []
    for name, mesh in meshes.items():
        primitive = _prop(file, mesh) if isinstance(mesh, Prop) else _hull(file, mesh)
        nodes.append(file.add("nodes", name=name, mesh=file.add("meshes", name=name, primitives=[primitive])))
    file.add("scenes", nodes=nodes)
    if material is not None:
        _add_material(file, material, next(mesh for mesh in meshes.values() if isinstance(mesh, Prop)).textures)
    return file.to_bytes()


class _File:
    def __init__(self) -> None:
        self._binary = bytearray()
        self._lists: dict[str, list[dict]] = defaultdict(list)

    def add(self, kind: str, **fields: object) -> int:
        self._lists[kind].append(fields)
        return len(self._lists[kind]) - 1

    def view(self, data: bytes, **fields: int) -> int:
        number = self.add("bufferViews", buffer=0, byteOffset=len(self._binary), byteLength=len(data), **fields)
        self._binary.extend(data + bytes(-len(data) % 4))
        return number

    def attribute(self, values: np.ndarray) -> int:
        values = values.astype("<f4")
        view = self.view(values.tobytes(), target=_VERTEX_BUFFER)
        shape = {"componentType": _FLOAT, "count": len(values), "type": f"VEC{values.shape[1]}"}
        return self.add("accessors", bufferView=view, **shape, min=values.min(0).tolist(), max=values.max(0).tolist())

    def indices(self, faces: np.ndarray) -> int:
        view = self.view(faces.astype("<u4").tobytes(), target=_INDEX_BUFFER)
        return self.add("accessors", bufferView=view, componentType=_UINT32, count=faces.size, type="SCALAR")

    def to_bytes(self) -> bytes:
        document = {"asset": {"version": "2.0", "generator": "orbitmesh"}, "scene": 0, **self._lists}
        text = json.dumps(document | {"buffers": [{"byteLength": len(self._binary)}]}, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text
        chunks += struct.pack("<I4s", len(self._binary), b"BIN\0") + self._binary
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


def _prop(file: _File, prop: Prop) -> dict:
    wedges = tangent_space(prop.vertices, prop.faces, prop.uvs, prop.normals)
    attributes = {
        "POSITION": file.attribute(y_up(wedges.positions)),
        "NORMAL": file.attribute(y_up(wedges.normals)),
        "TEXCOORD_0": file.attribute(wedges.uvs * [1, -1] + [0, 1]),  # glTF's origin is the top left
    }
    if prop.normal_map:
        attributes["TANGENT"] = file.attribute(y_up(wedges.tangents))
    return {"attributes": attributes, "indices": file.indices(wedges.of_corner), "material": 0}


def _hull(file: _File, hull: Hull) -> dict:
    return {"attributes": {"POSITION": file.attribute(y_up(hull.vertices))}, "indices": file.indices(hull.faces)}


def _add_material(file: _File, name: str, textures: Mapping[str, bytes]) -> None:
    sampler = file.add("samplers", magFilter=_LINEAR, minFilter=_LINEAR_MIPMAP_LINEAR)

    def texture(role: str) -> dict[str, int]:
        data = textures[role]
        kind = f"image/{image_format(data)}"
        image = file.add("images", name=f"{name}_{role}", mimeType=kind, bufferView=file.view(data))
        return {"index": file.add("textures", source=image, sampler=sampler)}

    surface: dict[str, object] = {"baseColorTexture": texture("albedo")}
    maps = {"normalTexture": texture("normal")} if "normal" in textures else {}
    if "orm" in textures:
        surface["metallicRoughnessTexture"] = maps["occlusionTexture"] = texture("orm")
    else:
        surface |= {"metallicFactor": 0, "roughnessFactor": ROUGHNESS}
    file.add("materials", name=name, pbrMetallicRoughness=surface, **maps)
