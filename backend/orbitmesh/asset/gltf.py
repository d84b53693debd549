"""A prop as one binary glTF 2.0 file."""

import json
import struct

import numpy as np

from orbitmesh_protocol.prop import PNG_SIGNATURE, Prop

from .tangents import shading_frames

_VERTEX_BUFFER, _INDEX_BUFFER = 34962, 34963
_UINT32, _FLOAT = 5125, 5126
_LINEAR, _LINEAR_MIPMAP_LINEAR = 9729, 9987
ROUGHNESS = 0.8


def y_up(vectors: np.ndarray) -> np.ndarray:
    """Turns the first three columns from +Z up to +Y up, with the prop's front towards +Z."""
    return np.column_stack([vectors[:, 0], vectors[:, 2], -vectors[:, 1], vectors[:, 3:]])


def image_format(data: bytes) -> str:
    return "png" if data.startswith(PNG_SIGNATURE) else "jpeg"


def encode_glb(prop: Prop, name: str) -> bytes:
    binary = bytearray()
    views: list[dict] = []
    accessors: list[dict] = []

    def add_view(data: bytes, **fields: int) -> int:
        views.append({"buffer": 0, "byteOffset": len(binary), "byteLength": len(data), **fields})
        binary.extend(data + bytes(-len(data) % 4))
        return len(views) - 1

    def add_accessor(data: bytes, target: int, **fields: object) -> int:
        accessors.append({"bufferView": add_view(data, target=target), **fields})
        return len(accessors) - 1

    def add_attribute(values: np.ndarray) -> int:
        values = values.astype("<f4")
        shape = {"componentType": _FLOAT, "count": len(values), "type": f"VEC{values.shape[1]}"}
        bounds = {"min": values.min(0).tolist(), "max": values.max(0).tolist()}
        return add_accessor(values.tobytes(), _VERTEX_BUFFER, **shape, **bounds)

    frames = shading_frames(prop.vertices, prop.faces, prop.uvs)
    attributes = {
        "POSITION": add_attribute(y_up(frames.positions)),
        "NORMAL": add_attribute(y_up(frames.normals)),
        "TEXCOORD_0": add_attribute(frames.uvs * [1, -1] + [0, 1]),  # glTF's origin is the top left
    }
    corners = frames.wedges.astype("<u4")
    indices = add_accessor(corners.tobytes(), _INDEX_BUFFER, componentType=_UINT32, count=corners.size, type="SCALAR")
    surface = {"baseColorTexture": {"index": 0}, "metallicFactor": 0, "roughnessFactor": ROUGHNESS}
    material, images = {"name": name, "pbrMetallicRoughness": surface}, {"albedo": prop.albedo}
    if prop.normal_map:
        attributes["TANGENT"] = add_attribute(y_up(frames.tangents))
        material["normalTexture"], images["normal"] = {"index": 1}, prop.normal_map

    document = {
        "asset": {"version": "2.0", "generator": "orbitmesh"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"name": name, "mesh": 0}],
        "meshes": [{"name": name, "primitives": [{"attributes": attributes, "indices": indices, "material": 0}]}],
        "materials": [material],
        "samplers": [{"magFilter": _LINEAR, "minFilter": _LINEAR_MIPMAP_LINEAR}],
        "textures": [{"source": number, "sampler": 0} for number in range(len(images))],
        "images": [
            {"name": f"{name}_{role}", "mimeType": f"image/{image_format(data)}", "bufferView": add_view(data)}
            for role, data in images.items()
        ],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": len(binary)}],
    }
    text = json.dumps(document, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN\0") + binary
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks
