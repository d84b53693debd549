"""Views that come as one file with no name: a video, an animation, or a ZIP archive of a view folder."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.view_files import inner_parts, unzip_files

from ..render.viewset import ViewSet
from .picture import open_picture


def read_upload(data: bytes, scratch: Path, read: Callable[[Path], ViewSet]) -> ViewSet:
    """Lays the files out below `scratch`, for as long as `read` takes."""
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=scratch) as folder:
        try:
            return read(_lay_out(data, Path(folder)))
        except OrbitmeshError as error:  # the server's paths mean nothing to the client
            text = str(error).replace(f"{folder}{os.sep}", "").replace(folder, "the folder")
            raise OrbitmeshError(text.replace("upload.mp4", "The file").replace("upload.gif", "The file")) from None


def _lay_out(data: bytes, folder: Path) -> Path:
    if not data.startswith(b"PK"):
        file = folder / ("upload.gif" if _is_picture(data) else "upload.mp4")  # either stands for its whole kind
        file.write_bytes(data)
        return file
    files = {inner_parts(name): content for name, content in unzip_files(data).items()}
    files = {parts: content for parts, content in files.items() if parts and parts[0] != "__MACOSX"}
    try:
        for parts, content in files.items():
            folder.joinpath(*parts[:-1]).mkdir(parents=True, exist_ok=True)
            folder.joinpath(*parts).write_bytes(content)
    except OSError as error:
        raise OrbitmeshError(f"Cannot unpack the views: {error.strerror}.") from None
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder  # a file manager zips the folder itself


def _is_picture(data: bytes) -> bool:
    try:
        with open_picture(data, "The file"):
            return True
    except OrbitmeshError:
        return False
