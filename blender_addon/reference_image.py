# mypy: disable-error-code="attr-defined, has-type, misc, union-attr, var-annotated"
"""Turns an image of any kind into a picture file for the backend, in its true colours."""

import struct
from contextlib import suppress
from pathlib import Path

import bpy
import numpy as np

from orbitmesh_protocol.errors import OrbitmeshError

from . import images

# Blender reads these, and the backend the rest.
_BLENDER_SIGNATURES = (
    *(b"v/1\x01", b"#?R", b"SDPX", b"XPDS", b"\x80\x2a\x5f\xd7"),  # OpenEXR, Radiance, DPX and Cineon
    *(b"DDS ", b"\0\0\0\x0cjP", b"\xff\x4f\xff\x51", b"\x01\xda"),  # DDS, JPEG 2000 and SGI
)
_LINEAR_FORMATS = {"OPEN_EXR", "OPEN_EXR_MULTILAYER", "HDR", "DPX", "CINEON"}
# Nothing reads the last three, but such a picture must fail aloud, not pass for a stray file.
_SUFFIXES = {*bpy.path.extensions_image, ".avif", ".gif", ".jfif", ".psd", ".heic", ".heif", ".jxl"}
_ORIENTATION_TAG, _SAMPLE_FORMAT_TAG, _FLOAT_SAMPLES = 0x0112, 0x0153, 3
_EXIF_REACH = 1 << 17  # cameras write EXIF first, and a JPEG segment holds 64 KB


def is_image_empty(obj: bpy.types.Object | None) -> bool:
    return obj is not None and obj.type == "EMPTY" and isinstance(obj.data, bpy.types.Image)


def own_file(image: bpy.types.Image) -> bytes | None:
    """The image's file, if that is unedited and of a kind for the backend to decode."""
    if not images.is_unedited_file(image):
        return None
    file = images.stored_file(image)
    if not file:
        raise OrbitmeshError("The picture is not an image: its file is empty. Save it again.")
    is_float_tiff = _tiff_tag(file, _SAMPLE_FORMAT_TAG) == _FLOAT_SAMPLES
    return None if is_float_tiff or file.startswith(_BLENDER_SIGNATURES) else file


def picture_bytes(image: bpy.types.Image) -> bytes:
    """The image's own file if possible, and otherwise a PNG of what Blender holds."""
    return own_file(image) or images.encode_png(images.eight_bit(upright_pixels(image)))


def load(data: bpy.types.BlendData, path: Path) -> bpy.types.Image:
    with suppress(RuntimeError, OSError):
        if path.is_file():  # Blender would load a folder too
            return data.images.load(str(path), check_existing=True)
    raise OrbitmeshError(f"{path.name} cannot be opened. Choose a picture file.")


def file_bytes(path: Path) -> bytes:
    """`picture_bytes` for a file that is not to become part of the .blend file."""
    with bpy.data.temp_data() as scratch:
        return picture_bytes(load(scratch, path))


def pictures_in(folder: Path) -> list[Path]:
    try:
        paths = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".") and path.is_file()]
    except OSError as error:
        raise OrbitmeshError(f"The folder cannot be read ({error.strerror}). Choose another.") from None
    pictures = [path for path in paths if path.suffix.lower() in _SUFFIXES]
    if not pictures:
        raise OrbitmeshError("There are no pictures in that folder. Choose the folder that holds them directly.")
    return pictures


def upright_pixels(image: bpy.types.Image, longest: int | None = None) -> np.ndarray:
    """sRGB with straight alpha, float [h, w, 4], bottom row first, thinned out to about `longest` pixels.

    The scene's view transform plays no part.
    """
    pixels = images.pixels(image)
    step = max(max(pixels.shape[:2]) // longest, 1) if longest else 1
    pixels = np.nan_to_num(pixels[::step, ::step], copy=False)
    rgba = np.ones((*pixels.shape[:2], 4), np.float32)
    rgba[..., : max(image.channels, 3)] = pixels
    if image.is_float and (image.file_format in _LINEAR_FORMATS or not image.colorspace_settings.is_data):
        linear = np.clip(rgba[..., :3] / np.maximum(rgba[..., 3:], 1e-6), 0, 1)
        rgba[..., :3] = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return _turn(np.clip(rgba, 0, 1), _orientation(image))


def _orientation(image: bpy.types.Image) -> int:
    """A JPEG's EXIF orientation, which Blender ignores and has no way to read."""
    if image.source != "FILE" or image.file_format != "JPEG":
        return 1
    try:
        return _tiff_tag(images.stored_file(image)[:_EXIF_REACH].partition(b"Exif\0\0")[2], _ORIENTATION_TAG) or 1
    except OrbitmeshError:  # the file has gone
        return 1


def _tiff_tag(tiff: bytes, wanted: int) -> int | None:
    """The first value of a 16-bit tag in a TIFF file or an EXIF block. Blender has no library for this."""
    if not (order := {b"II*\0": "<", b"MM\0*": ">"}.get(tiff[:4])):
        return None
    with suppress(struct.error):
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (entries,) = struct.unpack_from(order + "H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * entries, 12):
            tag, _, count, offset = struct.unpack_from(order + "HHII", tiff, entry)
            if tag == wanted:
                return struct.unpack_from(order + "H", tiff, offset if count > 2 else entry + 8)[0]
    return None


def _turn(rgba: np.ndarray, orientation: int) -> np.ndarray:
    top_down = rgba[::-1]
    if orientation in (5, 6, 7, 8):
        top_down = top_down.transpose(1, 0, 2)
    if orientation in (2, 3, 6, 7):
        top_down = top_down[:, ::-1]
    if orientation in (3, 4, 7, 8):
        top_down = top_down[::-1]
    return top_down[::-1]
