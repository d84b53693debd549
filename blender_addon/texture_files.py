# mypy: disable-error-code="arg-type, attr-defined, has-type, index, misc, union-attr"
"""Keeps props' textures in files while Blender runs, and packed in every .blend file that it saves.

Blender's OBJ exporter cannot take a packed image, and its FBX exporter only if told to embed it. A .blend file that
only points into this machine's folder would lose its textures on the way to a colleague.

Each running Blender has its own slot, and a texture's folder is named SLOT-DIGEST-COPY after the bytes first put there.
"""

import hashlib
import itertools
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import bpy
from bpy.app.handlers import persistent

from orbitmesh_protocol.file_layout import single_word

from . import images, materials, preferences, props

FOLDER = "orbitmesh_textures"  # an image whose path runs through a folder of this name is ours to pack and unpack
_DIGEST_DIGITS = 12

_newest_paths: dict[int, str] = {}  # by session_uid


def unpack(image: bpy.types.Image, stem: str, subfolder: str = "") -> None:
    """Moves a packed image into a file, or to the same bytes in `subfolder`. With no room on disk it stays packed."""
    data = image.packed_file.data
    name = single_word(stem) + images.suffix(data)
    taken = {path.parent.name for other, path in images.kept_in(FOLDER) if other != image}
    with suppress(OSError, sqlite3.Error):
        slot = f"{_slot()[0]}-"
        earlier, fresh = [single_word(subfolder)] if subfolder.startswith(slot) else [], slot + _digest(data)
        for folder in itertools.chain(earlier, (f"{fresh}-{copy}" for copy in itertools.count())):
            path = _home() / folder / name
            if folder.startswith(fresh) and not path.parent.exists():
                path.parent.mkdir(parents=True)
                path.write_bytes(data)
            # A file that differs has been painted on from another .blend file.
            if folder not in taken and path.is_file() and path.read_bytes() == data:
                break
        os.utime(path.parent)
        image.filepath_raw = _newest_paths[image.session_uid] = str(path)
        image.unpack(method="REMOVE")


def prune() -> Iterator[None]:
    """Deletes, one a step, this slot's textures that are long unused and were never changed on disk."""
    with suppress(OSError, sqlite3.Error):
        for folder in list(_home().glob(f"{_slot()[0]}-*-*")):
            yield
            if preferences.is_long_unused(folder) and all(
                path.parent.name != folder.name for _, path in images.kept_in(FOLDER)
            ):
                digests = {_digest(file.read_bytes()) for file in folder.iterdir()}
                if digests <= {folder.name.split("-")[1]}:
                    shutil.rmtree(folder)


def _home() -> Path:
    return preferences.user_folder() / FOLDER


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGEST_DIGITS]


@cache
def _slot() -> tuple[int, sqlite3.Connection]:
    """The lowest that no other Blender holds. SQLite's lock works on every system, and ends with its process."""
    _home().mkdir(exist_ok=True)
    number = 0
    while True:
        lock = sqlite3.connect(_home() / f"{number}.lock", timeout=0, isolation_level=None)
        try:
            lock.execute("BEGIN EXCLUSIVE")
            return number, lock
        except sqlite3.OperationalError as error:
            lock.close()
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
        number += 1


@persistent
def pack_all(*_: object) -> None:
    for image, _path in images.kept_in(FOLDER):
        if image.packed_file or not image.users:
            continue
        with suppress(RuntimeError, IndexError):  # its file is gone and was never read; the others are still packed
            if not image.is_dirty and not images.file_path(image).is_file():
                image.pixels[0] = image.pixels[0]  # Blender packs a changed image from memory
            image.pack()


@persistent
def _unpack_all(*_: object) -> None:
    for image, path in images.kept_in(FOLDER):
        if image.packed_file and not image.is_dirty:
            unpack(image, path.stem, path.parent.name)


@persistent
def _on_load(*_: object) -> None:
    pack_all()  # an autosave points at the files of the Blender that wrote it
    _unpack_all()
    # Format 1 packed its textures with no path.
    for obj in bpy.data.objects:
        if props.is_prop(obj) or props.is_prop(obj.parent):
            for role, node in materials.texture_nodes(obj.active_material).items():
                if node.image.packed_file and not node.image.filepath and not node.image.library:
                    unpack(node.image, f"{obj.name}_{role}")


@persistent
def _on_undo(*_: object) -> None:
    """Saving moves a painted texture to a new file. An undo of anything else must not point it back at the old one."""
    for image, _path in images.kept_in(FOLDER):
        if (newest := _newest_paths.get(image.session_uid, image.filepath)) != image.filepath:
            image.filepath_raw = newest


def release() -> None:
    pack_all()  # the file may be saved without us
    if _slot.cache_info().currsize:
        _slot()[1].close()
        _slot.cache_clear()


HANDLERS = {
    "save_pre": pack_all,
    "save_post": _unpack_all,
    "save_post_fail": _unpack_all,
    "load_post": _on_load,
    "undo_post": _on_undo,
    "redo_post": _on_undo,
}
if bpy.app.version >= (4, 3):  # before, a prop that is appended stays packed until the file is saved
    HANDLERS["blend_import_post"] = _unpack_all
