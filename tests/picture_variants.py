"""One clean RGBA picture, saved again in the ways that artists save theirs. Needs only numpy and Pillow.

Every entry of VARIANTS must give the framed input of the clean picture, and every entry of FAULTS a message.
"""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageCms

# Primaries adapted to D50, as ICC profiles state them: columns are red, green and blue.
SRGB = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
ADOBE_RGB = np.array([[0.6097, 0.2053, 0.1492], [0.3111, 0.6257, 0.0632], [0.0195, 0.0609, 0.7446]])


def save(pixels, kind="PNG", **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, kind, **options)
    return file.getvalue()


def over(rgba, colour=(255, 255, 255)):
    alpha = rgba[..., 3:] / 255
    return np.rint(rgba[..., :3] * alpha + np.array(colour) * (1 - alpha)).astype(np.uint8)


def grey(rgba):
    """The clean picture that the variants named grey* stand for."""
    return np.array(Image.fromarray(rgba).convert("LA").convert("RGBA"))


def _chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def _png(width, height, depth, colour_type, rows, extra=b""):
    header = _chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + extra + _chunk(b"IDAT", zlib.compress(rows)) + _chunk(b"IEND", b"")


def deep_png(pixels, extra=b""):
    """A 16-bit PNG of values from 0 to 255, which Pillow cannot write in colour."""
    height, width, channels = pixels.shape
    rows = b"".join(b"\0" + np.rint(row * 257.0).astype(">u2").tobytes() for row in pixels)
    return _png(width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], rows, extra)


def _fixed(values):
    return np.rint(np.array(values) * 65536).astype(">i4").tobytes()


def icc_profile(space, tags, kind=b"mntr", connection=b"XYZ "):
    white = _fixed([0.9642, 1, 0.8249])
    tags = {b"wtpt": b"XYZ \0\0\0\0" + white, **tags}
    table, body = struct.pack(">I", len(tags)), b""
    for name, data in tags.items():
        table += name + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    header = struct.pack(
        ">I4x4s4s4s4s12x4s28x", 128 + len(table + body), b"\2\x10\0\0", kind, space, connection, b"acsp"
    )
    return (header + white).ljust(128, b"\0") + table + body


def _gamma(exponent):
    return b"curv\0\0\0\0" + struct.pack(">IH", 1, round(exponent * 256))


def _linear(rgba):
    srgb = rgba[..., :3] / 255
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def _with_colour(rgba, colour):
    return np.dstack([np.rint(255 * colour.clip(0, 1)).astype(np.uint8), rgba[..., 3]])


def _adobe_rgb(rgba):
    tags = {}
    for name, primary in zip((b"r", b"g", b"b"), ADOBE_RGB.T, strict=True):
        tags |= {name + b"XYZ": b"XYZ \0\0\0\0" + _fixed(primary), name + b"TRC": _gamma(2.2)}
    colour = (_linear(rgba) @ np.linalg.solve(ADOBE_RGB, SRGB).T).clip(0) ** (1 / 2.2)
    return save(_with_colour(rgba, colour), icc_profile=icc_profile(b"RGB ", tags))


def _grey_profile(rgba):
    pixels = _with_colour(rgba, _linear(grey(rgba)) ** (1 / 1.5))[..., 2:]
    return save(pixels.copy(), icc_profile=icc_profile(b"GRAY", {b"kTRC": _gamma(1.5)}))


def _phone(rgba, orientation, turn):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return save(Image.fromarray(over(rgba)).transpose(turn), "JPEG", quality=92, exif=exif)


def _tight(rgba):
    return np.array(Image.fromarray(rgba).crop(Image.fromarray(rgba).getbbox()))


def _padded(rgba, rows, columns):
    return np.pad(rgba, (np.multiply(rows, len(rgba)), np.multiply(columns, len(rgba)), (0, 0)))


def _stray(rgba, alpha):
    rgba = _padded(rgba, (1, 0), (0, 1))
    rgba[2, -3] = 90, 20, 20, alpha
    return save(rgba)


def _hidden(rgba):
    noise = np.random.default_rng(0).integers(0, 256, rgba.shape, np.uint8) * np.uint8([1, 1, 1, 0])
    return save(np.where(rgba[..., 3:] == 0, noise, rgba))


def _photo(rgba):
    photo = Image.new("RGB", (8256, 5504), "white")
    photo.paste(Image.fromarray(over(rgba)).resize((4096, 4096), Image.Resampling.BILINEAR), (2500, 600))
    return save(photo, "JPEG", quality=90)


def _srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


VARIANTS = {  # file name: its bytes, from a square uint8 RGBA picture
    "wide.png": lambda rgba: save(_padded(rgba, (0, 0), (3, 1))),
    "tall.png": lambda rgba: save(_padded(rgba, (1, 3), (0, 0))),
    "touching the edge.png": lambda rgba: save(_tight(rgba)),
    "touching the edge on white.png": lambda rgba: save(over(_tight(rgba))),
    "phone.jpg": lambda rgba: _phone(rgba, 6, Image.Transpose.ROTATE_90),
    "selfie.jpg": lambda rgba: _phone(rgba, 2, Image.Transpose.FLIP_LEFT_RIGHT),
    "cmyk.jpg": lambda rgba: save(Image.fromarray(over(rgba)).convert("CMYK"), "JPEG", quality=95),
    "cmyk.tif": lambda rgba: save(Image.fromarray(over(rgba)).convert("CMYK"), "TIFF", icc_profile=_srgb_profile()),
    "palette.png": lambda rgba: save(Image.fromarray(rgba).quantize(256)),
    "grey.png": lambda rgba: save(Image.fromarray(rgba).convert("LA")),
    "grey 16-bit.png": lambda rgba: deep_png(over(grey(rgba))[..., :1]),
    "grey 16-bit with alpha.png": lambda rgba: deep_png(grey(rgba)[..., 2:]),
    "grey 16-bit.tif": lambda rgba: save(over(grey(rgba))[..., 0] * np.uint16(257), "TIFF"),
    "grey profile.png": _grey_profile,
    "16-bit.png": deep_png,
    "gamma 1.5.png": lambda rgba: deep_png(
        np.dstack([255 * (rgba[..., :3] / 255) ** (2.2 / 1.5), rgba[..., 3]]), _chunk(b"gAMA", struct.pack(">I", 66667))
    ),
    "srgb profile.png": lambda rgba: save(rgba, icc_profile=_srgb_profile()),
    "adobe rgb.png": _adobe_rgb,
    "long history.png": lambda rgba: deep_png(rgba, _chunk(b"zTXt", b"History\0\0" + zlib.compress(b"x" * 3 * 10**6))),
    "lossless.webp": lambda rgba: save(rgba, "WEBP", lossless=True),
    "lossy.webp": lambda rgba: save(rgba, "WEBP", quality=90),
    "targa.tga": lambda rgba: save(rgba, "TGA", compression="tga_rle"),
    "tiff.tiff": lambda rgba: save(rgba, "TIFF", compression="tiff_lzw"),
    "UPPER.PNG": save,
    "我的 道具 (1).png": save,
    "45 megapixels.jpg": _photo,
    "opaque rgba.png": lambda rgba: save(Image.fromarray(over(rgba)).convert("RGBA")),
    "80 percent opacity.png": lambda rgba: save(np.rint(rgba * [1, 1, 1, 0.8]).astype(np.uint8)),
    "faint stray pixel.png": lambda rgba: _stray(rgba, 3),
    "solid stray pixel.png": lambda rgba: _stray(rgba, 255),
    "faint veil.png": lambda rgba: save(np.maximum(rgba, np.uint8([0, 0, 0, 2]))),
    "hidden colour.png": _hidden,
    "teal backdrop.png": lambda rgba: save(over(rgba, (0, 110, 130))),
    "black backdrop.jpg": lambda rgba: save(over(rgba, (0, 0, 0)), "JPEG", quality=92),
}

FAULTS = {  # file name: its bytes, and words that the message must hold
    "transparent.png": (lambda rgba: save(rgba * np.uint8([1, 1, 1, 0])), "fully transparent"),
    "blank.jpg": (lambda rgba: save(np.full((200, 300, 3), 240, np.uint8), "JPEG"), "blank"),
    "truncated.png": (lambda rgba: (data := save(rgba))[: len(data) // 2], "truncated"),
    "truncated.jpg": (lambda rgba: (data := save(over(rgba), "JPEG"))[: len(data) * 3 // 4], "truncated"),
    "empty.png": (lambda rgba: b"", "not an image"),
    "text.png": (lambda rgba: b"<html>Not found</html>", "not an image"),
    "huge.png": (lambda rgba: _png(10_000, 10_000, 8, 6, b""), "limit of 80 megapixels"),
    "vast.png": (lambda rgba: _png(90_000, 90_000, 8, 6, b""), "limit of 80 megapixels"),
}


def write_variant(name, rgba, folder):
    """Writes one entry of VARIANTS or FAULTS into the folder, and returns its path."""
    path = folder / name
    path.write_bytes(VARIANTS[name](rgba) if name in VARIANTS else FAULTS[name][0](rgba))
    return path


def clean_for(name, rgba):
    """The picture whose framed input the named variant must give."""
    return grey(rgba) if name.startswith("grey") else rgba
