# mypy: disable-error-code="attr-defined, has-type, misc, union-attr, var-annotated"
"""Between Blender's images, picture files and arrays. Arrays run from the bottom row up, as Blender's do."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import bpy
import numpy as np

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.prop import PNG_SIGNATURE

_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # by the number of channels
_PNG_FILTER_UP = 2


def from_bytes(data: bpy.types.BlendData, name: str, file: bytes) -> bpy.types.Image:
    """A packed image, with no file on disk. It is taken to be sRGB with straight alpha."""
    image = data.images.new(name, 1, 1)
    image.pack(data=file, data_len=len(file))
    image.source = "FILE"
    return image


def is_unedited_file(image: bpy.types.Image) -> bool:
    return image.source == "FILE" and not image.is_dirty


def file_path(image: bpy.types.Image) -> Path:
    return Path(bpy.path.abspath(image.filepath, library=image.library))


def kept_in(folder: str) -> Iterator[tuple[bpy.types.Image, PureWindowsPath]]:
    """This file's images whose paths lead into a subfolder of a folder of this name, on whichever machine."""
    for image in bpy.data.images:
        if folder in image.filepath and not image.library and image.source == "FILE":
            path = PureWindowsPath(image.filepath.removeprefix("//"))  # reads either slash
            if path.parent.parent.name == folder:
                yield image, path


def stored_file(image: bpy.types.Image) -> bytes:
    if image.packed_file:
        return image.packed_file.data
    path = file_path(image)
    try:
        return path.read_bytes()
    except OSError as error:
        raise OrbitmeshError(f"{path.name} cannot be read ({error.strerror}). Open the picture again.") from None


def suffix(file: bytes) -> str:
    return ".png" if file.startswith(PNG_SIGNATURE) else ".jpeg"


def pixels(image: bpy.types.Image) -> np.ndarray:
    """Float [h, w, channels], as Blender holds them."""
    width, height = image.size
    if not width or not height:
        raise OrbitmeshError(f"Blender cannot read the pixels of {image.name}. Save it as a PNG and open that.")
    values = np.empty((height, width, image.channels), np.float32)
    image.pixels.foreach_get(values.ravel())
    return values


def decode(file: bytes) -> np.ndarray:
    """uint8 [h, w, 4], as stored in the file."""
    with bpy.data.temp_data() as scratch:
        image = from_bytes(scratch, "the picture", file)
        image.colorspace_settings.name = "Non-Color"
        return eight_bit(pixels(image))


def eight_bit(values: np.ndarray) -> np.ndarray:
    levels = np.empty(values.shape, np.uint8)
    for row, into in zip(values, levels, strict=True):  # whole, a large image's temporaries take longer than the sums
        into[:] = row.clip(0, 1) * 255 + 0.5
    return levels


def encode_png(values: np.ndarray) -> bytes:
    """From uint8 [h, w, 1, 3 or 4]. Blender writes greyscale only through the scene's own output settings."""
    height, width, channels = values.shape
    rows = np.diff(values[::-1].reshape(height, -1), axis=0, prepend=np.uint8(0))
    chunks = {
        b"IHDR": struct.pack(">IIBBxxx", width, height, 8, _PNG_COLOUR_TYPES[channels]),
        b"IDAT": zlib.compress(np.insert(rows, 0, _PNG_FILTER_UP, axis=1).tobytes(), 1),
        b"IEND": b"",
    }
    return PNG_SIGNATURE + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks.items()
    )
