"""Saves props. Nothing here imports torch, so a client of a remote backend starts quickly."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from orbitmesh_protocol.options import MeshOptions
from orbitmesh_protocol.prop import Prop

from ..runtime.output import Output
from .formats import check_format, encode_files, file_names


def check_output(
    path: Path, options: MeshOptions | None = None, *, named: bool = True, inputs: Iterable[Path] = ()
) -> None:
    """Refuses, before the long work, what `write_props` would refuse after it, and any change to one of `inputs`."""
    check_format(path)
    Output(path, named).check(file_names(path, options or MeshOptions()), inputs)


def write_props(props: Sequence[Prop], path: Path, engine: str | None = None, *, named: bool = True) -> list[Path]:
    """Writes LOD0 to `path` and its other files beside it, all or none, in the place of an earlier prop's.

    No file is replaced or removed unless orbitmesh wrote it and it is unchanged, or it is `path` and that is `named`.
    """
    files = encode_files(props, path, engine)
    Output(path, named).write(files)
    return list(files)
