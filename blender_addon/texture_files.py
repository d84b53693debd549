# mypy: disable-error-code="arg-type, attr-defined, has-type, index, misc, union-attr"
"""Keeps props' textures in files while Blender runs, and packed in every .blend file that it saves.

Blender's OBJ exporter cannot take a packed image, and its FBX exporter only if told to embed it. A .blend file that
only points into this machine's folder would lose its textures on the way to a colleague.
"""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import bpy
from bpy.app.handlers import persistent

from orbitmesh_protocol.file_layout import single_word

from . import images, materials, preferences, props

FOLDER = "orbitmesh_textures"  # an image whose path runs through a folder of this name is ours to pack and unpack

_newest_paths: dict[int, str] = {}  # by session_uid


def unpack(image: bpy.types.Image, stem: str, subfolder: str = "") -> None:
    """Moves a packed image into a file, or to the same bytes in `subfolder`. With no room on disk it stays packed."""
    data = image.packed_file.data
    name = single_word(stem) + images.suffix(data)
    with suppress(OSError):
        path = _home() / single_word(subfolder).strip(".") / name
        # A file that differs has been painted on from another .blend file.
        if not (subfolder and path.is_file() and path.read_bytes() == data):
            path = _home() / secrets.token_hex(8) / name
            path.parent.mkdir(parents=True)
            path.write_bytes(data)
        image.filepath_raw = _newest_paths[image.session_uid] = str(path)
        image.unpack(method="REMOVE")


def _home() -> Path:
    return preferences.user_folder() / FOLDER


def _ours() -> Iterator[tuple[bpy.types.Image, PureWindowsPath]]:
    for image in bpy.data.images:
        path = PureWindowsPath(image.filepath.removeprefix("//"))  # reads either slash
        if path.parent.parent.name == FOLDER and not image.library and image.source == "FILE":
            yield image, path


@persistent
def pack_all(*_: object) -> None:
    for image, _path in _ours():
        if image.packed_file or not image.users:
            continue
        with suppress(RuntimeError, IndexError):  # its file is gone and was never read; the others are still packed
            if not image.is_dirty and not images.file_path(image).is_file():
                image.pixels[0] = image.pixels[0]  # Blender packs a changed image from memory
            image.pack()


@persistent
def _unpack_all(*_: object) -> None:
    for image, path in _ours():
        if image.packed_file and not image.is_dirty:
            unpack(image, path.stem, path.parent.name)


@persistent
def _on_load(*_: object) -> None:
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
    for image, _path in _ours():
        if (newest := _newest_paths.get(image.session_uid, image.filepath)) != image.filepath:
            image.filepath_raw = newest


HANDLERS = {
    "save_pre": pack_all,
    "save_post": _unpack_all,
    "save_post_fail": _unpack_all,
    "load_post": _on_load,
    "undo_post": _on_undo,
    "redo_post": _on_undo,
}
