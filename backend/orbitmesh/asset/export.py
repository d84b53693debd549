"""Saves props. Nothing here imports torch, so a client of a remote backend starts quickly."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from orbitmesh_protocol.prop import Prop

from ..runtime.files import check_writable, replacing
from .formats import check_format, encode_files


def check_output(path: Path) -> None:
    """Refuses, before the long work, a path that `write_props` could not write."""
    check_format(path)
    check_writable(path)


def write_props(props: Sequence[Prop], path: Path) -> None:
    """Writes LOD0 to `path` and the others beside it. No file is replaced until all are written, and `path` last."""
    check_output(path)
    files = encode_files(props, path)
    for target in files:
        check_writable(target)
    with ExitStack() as stack:
        for target, data in files.items():
            stack.enter_context(replacing(target)).write_bytes(data)
