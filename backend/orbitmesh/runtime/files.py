"""Writing files so that a failure leaves the old one whole."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError


def _unwritable(path: Path, error: OSError) -> OrbitmeshError:
    return OrbitmeshError(f"Cannot write {path}: {error.strerror or error}.")


def check_writable(path: Path) -> None:
    """Fails now if `replacing(path)` would fail later. Creates nothing."""
    try:
        if path.is_dir():
            raise OrbitmeshError(f"Cannot write {path}: it is a folder.")
        tempfile.TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise _unwritable(path, error) from error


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
        raise _unwritable(path, error) from error
