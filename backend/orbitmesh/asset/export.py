"""Saves props. Nothing here imports torch, so a client of a remote backend starts quickly."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.prop import Prop

from ..runtime.files import check_writable, replacing
from .gltf import encode_glb
from .wavefront import encode_obj

SUFFIXES = (".glb", ".obj")


def check_output(path: Path) -> None:
    """Refuses, before the long work, a path that `write_props` could not write."""
    if path.suffix.lower() not in SUFFIXES:
        raise OrbitmeshError(f"Cannot tell which format to write {path} in. End its name in {' or '.join(SUFFIXES)}.")
    check_writable(path)


def lod_path(path: Path, level: int) -> Path:
    return path.with_stem(f"{path.stem}_LOD{level}") if level else path


def write_props(props: Sequence[Prop], path: Path) -> None:
    """Writes LOD0 to `path` and the others beside it. No file is replaced until all are written, and `path` last."""
    check_output(path)
    files: dict[Path, bytes] = {}
    for level, prop in enumerate(props):
        target = lod_path(path, level)
        if path.suffix.lower() == ".glb":
            files[target] = encode_glb(prop, target.stem)
        else:
            files[target], beside = encode_obj(prop, target.stem)
            files |= {path.with_name(name): data for name, data in beside.items()}
    for target in files:
        check_writable(target)
    with ExitStack() as stack:
        for target, data in files.items():
            stack.enter_context(replacing(target)).write_bytes(data)
