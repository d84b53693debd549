# mypy: disable-error-code="attr-defined, call-arg, has-type, index, misc, union-attr"
"""Keeps what is painted on views and cut-outs in files, where no undo, failed job or crash can reach it.

The files are the originals. Strokes in Blender are saved to them, and changes from other programs are read from them.
"""

import time
from contextlib import suppress
from pathlib import Path

import bpy
from bpy.app.handlers import persistent

from orbitmesh_protocol.errors import OrbitmeshError

from .. import history, images, preferences

FOLDER = "orbitmesh_views"
SYNC_S = 1.0

_read_at: dict[int, int] = {}  # by an image's session_uid, its file's time when the two were last alike
_due = 0.0


def home() -> Path:
    return preferences.user_folder() / FOLDER


def loaded(folder: Path) -> dict[str, bpy.types.Image]:
    """The images of a folder's files, by file name."""
    return {path.name: image for image, path in images.kept_in(FOLDER) if path.parent.name == folder.name}


def load(path: Path, name: str) -> bpy.types.Image:
    if not (image := loaded(path.parent).get(path.name)):
        try:
            image = bpy.data.images.load(str(path))
        except RuntimeError:
            raise OrbitmeshError(f"{path} cannot be read. Put it back, or delete its folder.") from None
        image.name = name
    _follow_file(image)
    return image


def reload(path: Path) -> None:
    """Gives up any strokes that are not in the file."""
    if image := loaded(path.parent).get(path.name):
        image.reload()


def sync() -> None:
    """Afterwards, each file holds what its image shows."""
    for image, _ in images.kept_in(FOLDER):
        if image.is_dirty:
            try:
                image.save()
            except RuntimeError:
                raise OrbitmeshError(f"Your painting cannot be saved to {image.filepath}. Is the disk full?") from None
            _read_at.pop(image.session_uid, None)
        _follow_file(image)


def tick() -> None:
    global _due
    if time.monotonic() >= _due:
        _due = time.monotonic() + SYNC_S
        _keep_safe()


def _follow_file(image: bpy.types.Image) -> None:
    with suppress(OSError):
        written = images.file_path(image).stat().st_mtime_ns
        if not image.is_dirty:
            if image.packed_file:  # by Automatically Pack Resources
                image.unpack(method="REMOVE")
            if _read_at.get(image.session_uid, written) != written:
                image.reload()
            _read_at[image.session_uid] = written


@persistent
def _keep_safe(*_: object) -> None:
    """Not while there are steps to redo: an undo that runs on through the strokes must leave them in the file."""
    if not history.is_tool_running() and not bpy.ops.ed.redo.poll():
        _sync_quietly()


@persistent
def _sync_quietly(*_: object) -> None:
    with suppress(OrbitmeshError):  # the image stays marked as changed, so Blender warns before it is dropped
        sync()


HANDLERS = {"undo_pre": _keep_safe, "save_pre": _sync_quietly, "load_pre": _sync_quietly}
