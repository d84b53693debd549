# mypy: disable-error-code="union-attr, valid-type"
"""Which backend to use. The address holds the token, so it is kept in a private file and not in Blender's own."""

import json
import re
import time
from functools import cache
from pathlib import Path

import bpy
from bpy.props import StringProperty

FORMAT = 1
HIDDEN = "•••"
UNUSED_DAYS = 30
_TOKEN = re.compile("[0-9a-f]{16,}")


def user_folder() -> Path:
    return Path(bpy.utils.extension_path_user(__package__, create=True))


def is_long_unused(path: Path) -> bool:
    """For what we keep in the user folder, which is touched whenever it is used."""
    return time.time() - path.stat().st_mtime > UNUSED_DAYS * 24 * 3600


@cache
def address_line() -> str:
    """What was pasted, or "" for this machine's backend."""
    try:
        stored = json.loads((user_folder() / "backend.json").read_bytes())
        return str(stored["address"]) if stored["format"] == FORMAT else ""
    except (OSError, ValueError, KeyError, TypeError):
        return ""


def program() -> str:
    return bpy.context.preferences.addons[__package__].preferences.program


def _shown_address(_: bpy.types.AddonPreferences) -> str:
    return _TOKEN.sub(HIDDEN, address_line(), count=1)


def _store_address(_: bpy.types.AddonPreferences, text: str) -> None:
    token = _TOKEN.search(address_line())
    line = text.strip().replace(HIDDEN, token[0] if token else "")  # editing the host or the port keeps the token
    path = user_folder() / "backend.json"
    path.touch(mode=0o600)
    path.write_text(json.dumps({"format": FORMAT, "address": line}))
    address_line.cache_clear()


class Preferences(bpy.types.AddonPreferences):
    bl_idname = __package__

    address: StringProperty(
        name="Remote Address",
        description="The line that `orbitmesh address` prints on another machine. Leave empty to use this machine",
        get=_shown_address,
        set=_store_address,
    )
    program: StringProperty(
        name="Program",
        description="The orbitmesh program that Start Backend runs. Leave empty to look for it on PATH",
        subtype="FILE_PATH",
    )

    def draw(self, context: bpy.types.Context) -> None:
        self.layout.use_property_split = True
        self.layout.prop(self, "program", placeholder="orbitmesh, found on PATH")
        self.layout.prop(self, "address", placeholder="orbitmesh://TOKEN@HOST:PORT")
        self.layout.label(text="The panel is in the 3D Viewport: press N and open the orbitmesh tab.", icon="INFO")
