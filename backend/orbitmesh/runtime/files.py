"""Writing files so that a failure leaves the old one whole."""

import errno
import secrets
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from orbitmesh_protocol.errors import OrbitmeshError

RECORDS = ".orbitmesh"  # the folder, beside an output, for what we must remember of it
DISK_RETRY_S = 0.5
LEAST_ROOM_BYTES = 2**20

T = TypeVar("T")


def unwritable(path: Path, error: OSError) -> OrbitmeshError:
    return OrbitmeshError(f"Cannot write {path}: {error.strerror or error}.")


def check_writable(path: Path, room_bytes: int = 0) -> None:
    """Fails now if `replacing(path)` would fail later, or `room_bytes` do not fit there. Creates nothing."""
    try:
        if path.is_dir():
            raise OrbitmeshError(f"Cannot write {path}: it is a folder.")
        folder = next(folder for folder in path.absolute().parents if folder.exists())
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(room_bytes))  # unlike a question about free space, this meets quotas too
    except OSError as error:
        raise unwritable(path, error) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name to write to, which takes the place of `path` if the block succeeds."""
    partial = path.with_name(f".partial-{secrets.token_hex(6)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from error


def remove_record(path: Path) -> None:
    """Removes a file in a subfolder of RECORDS, and either folder if that leaves it empty."""
    with suppress(OSError):
        path.unlink(missing_ok=True)
        path.parent.rmdir()
        path.parent.parent.rmdir()


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return error.__context__ is not None and is_disk_full(error.__context__)


def wait_for_room(write: Callable[[], T], on_full: Callable[[], object]) -> T:
    """Repeats `write` while the disk is full, so that finished work is not thrown away. `on_full` may raise."""
    while True:
        try:
            return write()
        except (OrbitmeshError, OSError) as error:
            if not is_disk_full(error):
                raise
        on_full()
        time.sleep(DISK_RETRY_S)


def move_all(moves: list[tuple[Path, Path]]) -> None:
    """Renames each source to its target, in order. If one fails, those before it are undone."""
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(begun):
            if not source.exists():
                target.rename(source)
        raise
