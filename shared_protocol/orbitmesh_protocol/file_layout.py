"""Which of a prop's meshes go into which file, and under which names."""

import re
import zlib
from collections import defaultdict
from dataclasses import dataclass, field

from .engines import CONVENTIONS

_READS_LOD_GROUPS = ("unreal",)  # from FBX, the only format that has them


@dataclass
class Contents:
    """The meshes of one file: each one's name, and its number among the prop's levels of detail or its hulls."""

    levels: dict[str, int] = field(default_factory=dict)
    hulls: dict[str, int] = field(default_factory=dict)
    lod_group: bool = False  # the levels stand under an FBX LodGroup


def level_name(name: str, level: int) -> str:
    return f"{name}_LOD{level}" if level else name


def lay_out(
    name: str, suffix: str, engine_name: str | None, levels: int, hulls: int, apart: bool = False
) -> dict[str, Contents]:
    """The files by their stems, `name` first. `apart` gives each level its own file, whatever the engine prefers."""
    engine, files = CONVENTIONS[engine_name], defaultdict[str, Contents](Contents)
    may_join = levels > 1 and not apart
    if may_join and engine.levels_together:
        files[name].levels = {f"{name}_LOD{level}": level for level in range(levels)}
    elif may_join and engine_name in _READS_LOD_GROUPS and suffix == ".fbx":
        files[name] = Contents({level_name(name, level): level for level in range(levels)}, lod_group=True)
    else:
        for level in range(levels):
            files[level_name(name, level)].levels = {level_name(name, level): level}
    # Importers may merge an OBJ file's objects, and any program but an engine would draw the hulls.
    home = name if engine_name and suffix != ".obj" else f"{name}_collision"
    for number in range(hulls):
        files[home].hulls[engine.hull_name(name, number)] = number
    return dict(files)


def single_word(name: str) -> str:
    """OBJ has no quoting. A changed name gets a checksum, so that "a b" cannot overwrite the textures of "a_b"."""
    word = re.sub(r"[^\w.-]|^-", "_", name)
    return word if word == name else f"{word}_{zlib.crc32(name.encode(errors='replace')):08x}"
