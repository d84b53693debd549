# mypy: disable-error-code="arg-type, assignment, attr-defined, call-overload, var-annotated"
"""Icons for the panel. Drawing may not touch Blender's data, so the panel asks and a later tick makes them."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

import bpy
import bpy.utils.previews
import numpy as np

from orbitmesh_protocol.client import Client
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Blob

from . import reference_image

SIZE_PX = 256
KEPT = 120  # about five jobs' worth

Source = Callable[[], np.ndarray | None]  # gives None while it is not ready


def file_pixels(file: bytes) -> np.ndarray:
    with bpy.data.temp_data() as scratch:
        image = reference_image.image_from_bytes(scratch, "the picture", file)
        if (longest := max(image.size)) > SIZE_PX:
            image.scale(*(max(side * SIZE_PX // longest, 1) for side in image.size))
        return reference_image.upright_pixels(image)


def image_pixels(image: bpy.types.Image) -> np.ndarray:
    if reference_image.is_unedited_file(image):
        return file_pixels(reference_image.stored_file(image))
    return reference_image.upright_pixels(image, SIZE_PX)


class Thumbnails:
    def __init__(self) -> None:
        self.edits = 0  # counts changes to images, so that painting refreshes the picture's icon
        self._icons = bpy.utils.previews.new()
        self._wanted: dict[str, Source] = {}

    def close(self) -> None:
        bpy.utils.previews.remove(self._icons)

    def of_image(self, image: bpy.types.Image) -> int:
        uid = image.session_uid

        def source() -> np.ndarray:
            for candidate in bpy.data.images:
                if candidate.session_uid == uid:
                    return image_pixels(candidate)
            raise OrbitmeshError("The picture was removed.")

        return self._icon(f"{uid} {image.filepath} {image.is_dirty} {self.edits}", source)

    def of_blob(self, client: Client, job_id: str, blob: Blob) -> int:
        download = cache(lambda: client.download(job_id, blob))
        return self._icon(blob.sha256, lambda: file_pixels(download().result()) if download().done else None)

    def tick(self) -> bool:
        """Makes at most one icon. True if it did."""
        for key, source in self._wanted.items():
            pixels = np.zeros((1, 1, 4), np.float32)
            with suppress(OrbitmeshError):  # Generate says what is wrong with an unreadable picture
                if (made := source()) is None:
                    continue
                pixels = made
            self._store(key, pixels)
            del self._wanted[key]
            return True
        return False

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
        icon = self._icons.new(key)
        icon.image_size = rgba.shape[1], rgba.shape[0]
        icon.image_pixels_float.foreach_set(premultiplied.ravel())
