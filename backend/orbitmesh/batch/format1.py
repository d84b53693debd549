"""Reading a batch record of format 1, which kept neither the settings themselves nor what it had written."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image, ImageColor

from ..asset.formats import lod_path
from ..runtime.files import RECORDS, replacing
from ..runtime.output import Output
from .pictures import CONTACT_SHEET

_OPTIONS = {
    "view_options": ("model", "steps", "size", "seed"),
    "mesh_options": ("quality", "triangles", "texture_size", "lods", "height", "origin", "seed"),
}
_STEPS = {"draft": 20, "standard": 50, "best": 50}
_LEVELS = 6
_GENERATOR = b'"orbitmesh"'  # in a GLB's JSON, until another program saves it
_HEAD_BYTES = 256
_SHEET_BACKDROP = "#26282c"


def settings(current: dict[str, Any], chosen: Collection[str]) -> dict[str, Any] | None:
    """What the same command line hashed in format 1, or None if it could not have been typed then.

    `chosen` names the view options that the user gave. Options that came later are for the caller to check.
    """
    if "sampler" in chosen and current["view_options"]["sampler"] != "euler":
        return None
    then = current | {group: {name: current[group][name] for name in names} for group, names in _OPTIONS.items()}
    if "steps" not in chosen:
        then["view_options"]["steps"] = _STEPS[current["mesh_options"]["quality"]]
    return then


def adopt_prop(mesh: Path, portrait: Path) -> None:
    files = filter(Path.is_file, (lod_path(mesh, level) for level in range(_LEVELS)))
    Output(mesh, named=False).adopt({file: _is_unchanged(file, portrait) for file in files})


def _is_unchanged(glb: Path, portrait: Path) -> bool:
    """A prop's portrait was written just after its files, so one that is newer, or another program's, was edited."""
    if not portrait.is_file() or glb.stat().st_mtime_ns > portrait.stat().st_mtime_ns:
        return False
    with glb.open("rb") as file:
        return _GENERATOR in file.read(_HEAD_BYTES)


def adopt_sheet(output: Path) -> None:
    """Nothing tells whether it has been drawn on, so a copy is kept."""
    sheet, corner = output / CONTACT_SHEET, None
    with suppress(OSError, Image.DecompressionBombError), Image.open(sheet) as image:
        corner = image.convert("RGB").getpixel((0, 0))
    if corner == ImageColor.getrgb(_SHEET_BACKDROP):
        with replacing(output / RECORDS / "format1" / CONTACT_SHEET) as copy:
            shutil.copyfile(sheet, copy)
        Output(sheet, named=False).adopt({sheet: True})
