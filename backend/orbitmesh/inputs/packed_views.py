"""A view set as bytes, without loss, to travel between a client and a server and to lie in the job store.

After the header comes one zlib stream: the cameras, the frames, then the full-size pictures by view.
Version 2 puts a table between the two, with a row for each view. Job stores still hold version 1, which has none.
"""

import struct
import zlib

import numpy as np

from orbitmesh_protocol.errors import OrbitmeshError

from ..render.viewset import ViewSet
from .frames import check_picture_sizes, check_set_size
from .transforms import is_rigid
from .views import skip_views

VERSION = 2

_MAGIC = b"OMVS"
_HEADER = struct.Struct("<4sHHHd")  # magic, version, views, size, field of view
_ROW = np.dtype([("reference", "u1"), ("skipped", "u1"), ("picture_side", "<u2")])  # a side of 0 for no picture
_CAMERA_BYTES = 16 * 8
_DAMAGED = "The packed views are damaged. Send them again."


def pack_views(views: ViewSet) -> bytes:
    count, size = views.rgba.shape[:2]
    rows = [
        (view in views.references, view in views.skipped, len(views.pictures.get(view, ()))) for view in range(count)
    ]
    arrays = [
        views.camera_to_world.astype("<f8"),
        views.rgba,
        *(views.pictures[view] for view in sorted(views.pictures)),
    ]
    body = zlib.compress(b"".join(array.tobytes() for array in arrays), 1)
    return _HEADER.pack(_MAGIC, VERSION, count, size, views.fov_deg) + np.array(rows, _ROW).tobytes() + body


def unpack_views(data: bytes) -> ViewSet:
    """The inverse of `pack_views`, for bytes from anywhere: limits are checked before anything is inflated."""
    if len(data) < _HEADER.size or data[:4] != _MAGIC:
        raise OrbitmeshError(_DAMAGED)
    _, version, count, size, fov_deg = _HEADER.unpack_from(data)
    if not 1 <= version <= VERSION:
        raise OrbitmeshError(
            f"The packed views are in format {version}, not {VERSION}. Update orbitmesh on both sides."
        )
    check_set_size(count, size)
    body_start = _HEADER.size + (count * _ROW.itemsize if version > 1 else 0)
    if len(data) < body_start or not 0 < fov_deg < 180:
        raise OrbitmeshError(_DAMAGED)
    table = np.frombuffer(data, _ROW, count, _HEADER.size) if version > 1 else np.zeros(count, _ROW)
    sides = {view: side for view, side in enumerate(table["picture_side"].tolist()) if side}
    check_picture_sizes(list(sides.values()))

    lengths = [count * _CAMERA_BYTES, count * size * size * 4, *(side * side * 4 for side in sides.values())]
    poses, frames, *pictures = _inflate(memoryview(data)[body_start:], lengths)
    cameras = poses.view("<f8").reshape(count, 4, 4)
    if not is_rigid(cameras):
        raise OrbitmeshError(_DAMAGED)
    views = ViewSet(
        frames.reshape(count, size, size, 4),
        cameras,
        fov_deg,
        references=frozenset(np.flatnonzero(table["reference"]).tolist()),
        pictures={
            view: flat.reshape(side, side, 4) for (view, side), flat in zip(sides.items(), pictures, strict=True)
        },
    )
    return skip_views(views, np.flatnonzero(table["skipped"]).tolist())


def _inflate(stream: memoryview, lengths: list[int]) -> list[np.ndarray]:
    """The stream's bytes in parts of exactly these lengths."""
    inflater = zlib.decompressobj()
    try:
        body = inflater.decompress(stream, sum(lengths) + 1)
    except zlib.error:
        raise OrbitmeshError(_DAMAGED) from None
    if len(body) != sum(lengths) or not inflater.eof or inflater.unused_data:
        raise OrbitmeshError(_DAMAGED)
    return [part.copy() for part in np.split(np.frombuffer(body, np.uint8), np.cumsum(lengths[:-1]))]
