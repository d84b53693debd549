# mypy: disable-error-code="arg-type, assignment, attr-defined, call-overload, var-annotated"
"""Icons for the panel. Drawing may not touch Blender's data, so the panel asks and a later tick makes them."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import bpy
import bpy.utils.previews
import numpy as np

from orbitmesh_protocol.client import Client
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Blob

from . import images, reference_image

SIZE_PX = 256
KEPT = 120  # about five jobs' worth
BATCH_S = 0.003
_SHEET_ROWS, _SHEET_COLUMNS = 3, 7

Source = Callable[[], np.ndarray | None]  # gives None while it is not ready


def file_pixels(file: bytes, size: int = SIZE_PX) -> np.ndarray:
    with bpy.data.temp_data() as scratch:
        image = images.from_bytes(scratch, "the picture", file)
        if (longest := max(image.size)) > size:
            image.scale(*(max(side * size // longest, 1) for side in image.size))
        return reference_image.upright_pixels(image)


def image_pixels(image: bpy.types.Image) -> np.ndarray:
    file = reference_image.own_file(image)
    return file_pixels(file) if file else reference_image.upright_pixels(image, SIZE_PX)


def mosaic_pixels(sheet: bytes) -> np.ndarray:
    """Icons are square, so the sheet's 21 views are laid out again, five by five without the corners."""
    pixels = file_pixels(sheet, 2 * SIZE_PX)[::-1]
    side = min(len(pixels) // _SHEET_ROWS, pixels.shape[1] // _SHEET_COLUMNS)
    views = [view for row in np.array_split(pixels, _SHEET_ROWS) for view in np.array_split(row, _SHEET_COLUMNS, 1)]
    cells = np.zeros((25, side, side, 4), np.float32)
    cells[np.delete(np.arange(25), [0, 4, 20, 24])] = [view[:side, :side] for view in views]
    return cells.reshape(5, 5, side, side, 4).swapaxes(1, 2).reshape(5 * side, 5 * side, 4)[::-1]


class Thumbnails:
    def __init__(self) -> None:
        self.edits = 0  # counts changes to the picture, so that painting refreshes its icon
        self.made = 0
        self._icons = bpy.utils.previews.new()
        self._wanted: dict[str, Source] = {}
        self._shown: dict[int, str] = {}  # by image, the key of the icon that stands in while a newer one is made

    def close(self) -> None:
        bpy.utils.previews.remove(self._icons)

    def of_image(self, image: bpy.types.Image) -> int:
        uid = image.session_uid

        def source() -> np.ndarray:
            for candidate in bpy.data.images:
                if candidate.session_uid == uid:
                    return image_pixels(candidate)
            raise OrbitmeshError("The picture was removed.")

        key = f"{uid} {image.filepath} {self._version(image)}"
        if self._icon(key, source):
            self._shown[uid] = key
        icon = self._icons.get(self._shown.get(uid))
        return icon.icon_id if icon else 0

    def of_blob(
        self, client: Client, job_id: str, blob: Blob, decode: Callable[[bytes], np.ndarray] = file_pixels
    ) -> int:
        download = cache(lambda: client.download(job_id, blob))

        def source() -> np.ndarray | None:
            return decode(download().result()) if download().done else None

        return self._icon(blob.sha256, source)

    def forget_wanted(self) -> None:
        """For when the client that was fetching them has been closed. The panel asks again."""
        self._wanted.clear()

    def tick(self) -> None:
        """Makes the icons that are ready, for a few milliseconds."""
        deadline = time.monotonic() + BATCH_S
        for key, source in list(self._wanted.items()):
            try:
                pixels = source()
            except OrbitmeshError:  # Generate says what is wrong with an unreadable picture
                pixels = np.zeros((1, 1, 4), np.float32)
            if pixels is not None:
                self._store(key, pixels)
                del self._wanted[key]
            if time.monotonic() > deadline:
                break

    def _version(self, image: bpy.types.Image) -> object:
        if not images.is_unedited_file(image):
            return self.edits
        if image.packed_file:
            return f"packed {image.packed_file.size}"
        with suppress(OSError):
            return images.file_path(image).stat().st_mtime
        return None

    def _icon(self, key: str, source: Source) -> int:
        """0, a blank, until it has been made."""
        if key in self._icons:
            return self._icons[key].icon_id
        self._wanted.setdefault(key, source)
        return 0

    def _store(self, key: str, rgba: np.ndarray) -> None:
        if len(self._icons) >= KEPT:
            del self._icons[next(iter(self._icons))]
        premultiplied = np.concatenate([rgba[..., :3] * rgba[..., 3:], rgba[..., 3:]], -1)
        self.made += 1
        icon = self._icons.new(key)
        icon.image_size = rgba.shape[1], rgba.shape[0]
        icon.image_pixels_float.foreach_set(premultiplied.ravel())
