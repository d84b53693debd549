"""Finds the pictures of a batch."""

from collections import Counter
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.view_files import PICTURE_SUFFIXES

from ..events import Notice, Report
from ..runtime.output import written_files

CONTACT_SHEET = "contact_sheet.png"
# Formats that cannot be read are listed too: such a picture must fail aloud, not pass for a stray file.
EXTENSIONS = (*PICTURE_SUFFIXES, ".dds", ".exr", ".heic", ".heif", ".jp2", ".jxl")
STRAYS_NAMED = 5


def find_pictures(paths: list[Path], output: Path, report: Report) -> dict[str, Path]:
    """Pictures by label: the file's name, or its path where two share a name. Subfolders are not searched."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise OrbitmeshError(f"There is no file or folder {path}.")
        for picture in _in_folder(path, output, report) if path.is_dir() else [path]:
            found.setdefault(picture.parent.resolve() / picture.name, picture)
    names = Counter(picture.name for picture in found.values())
    return {picture.name if names[picture.name] == 1 else picture.as_posix(): picture for picture in found.values()}


def _in_folder(folder: Path, output: Path, report: Report) -> list[Path]:
    files = sorted(file for file in folder.iterdir() if not file.is_dir() and not file.name.startswith("."))
    if folder.resolve() == output.resolve():
        ours = written_files(folder) | {folder / CONTACT_SHEET}
        files = [file for file in files if file not in ours and file.suffix != ".glb"]
    pictures = [file for file in files if file.suffix.lower() in EXTENSIONS]
    if not pictures:
        raise OrbitmeshError(f"{folder} holds no pictures. Its subfolders are not searched.")
    if strays := [file.name for file in files if file.suffix.lower() not in EXTENSIONS]:
        more = f" and {len(strays) - STRAYS_NAMED} more" if len(strays) > STRAYS_NAMED else ""
        report(Notice(f"Left out of {folder}, as not pictures: {', '.join(strays[:STRAYS_NAMED])}{more}."))
    return pictures
