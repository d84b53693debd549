# mypy: disable-error-code="attr-defined"
"""An orbit video or a view folder, in the picture's place."""

from pathlib import Path

import bpy

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.view_files import is_orbit, zip_folder

from . import images
from .views import paintings


def chosen(scene: bpy.types.Scene) -> Path | None:
    """What was opened, or what lies behind a picture that moves."""
    settings, image = scene.orbitmesh, scene.orbitmesh.image
    if not image:
        return Path(bpy.path.abspath(settings.views_path)) if settings.views_path else None
    if not image.filepath or image.packed_file or image.is_dirty:
        return None
    path = images.file_path(image)
    if image.source == "SEQUENCE":
        return path.parent
    return path if path.is_file() and is_orbit(path) else None


def name(path: Path) -> str:
    return path.parent.name if path.suffix.lower() == ".json" else path.name


def read(path: Path, most_bytes: int) -> bytes:
    if path.is_dir() or path.suffix.lower() == ".json":
        paintings.sync()  # it may be one that is open for mending
        return zip_folder(path)
    try:
        if not 0 < (size := path.stat().st_size) <= most_bytes:
            fault = f"larger than the {most_bytes / 1e6:,.0f} MB that the backend takes" if size else "empty"
            raise OrbitmeshError(f"{path.name} is {fault}. Choose a video of one turn.")
        return path.read_bytes()
    except OSError as error:
        raise OrbitmeshError(f"{path.name} cannot be read ({error.strerror}). Open it again.") from None
