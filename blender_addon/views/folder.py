"""A job's views on this machine: an ordinary view folder, beside the archive that it came from."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Job
from orbitmesh_protocol.view_files import TRANSFORMS_NAMES, ViewFiles, unzip_files

from .. import images, preferences
from . import paintings

_ARCHIVE = "as received.zip"
_TRANSFORMS = TRANSFORMS_NAMES[0]
_VIEW_FILE = re.compile(r"[0-9]{2,3}(_full)?\.png")
_NAME_DIGITS = 16


@dataclass(frozen=True)
class ViewFolder:
    path: Path

    @classmethod
    def of(cls, job: Job) -> "ViewFolder | None":
        """None unless the artist has looked at these views. Jobs that have the same views share a folder."""
        return cls(_path(job)) if job.viewset and (_path(job) / _ARCHIVE).is_file() else None

    @classmethod
    def write(cls, job: Job, archive: bytes) -> "ViewFolder":
        """Whole or not at all. One that is there already stays as it is."""
        ViewFiles.from_bytes(archive)
        path = _path(job)
        files = {
            name: data
            for name, data in unzip_files(archive).items()
            if name == _TRANSFORMS or _VIEW_FILE.fullmatch(name)
        }
        try:
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                with tempfile.TemporaryDirectory(dir=path.parent) as staging:
                    (new := Path(staging, "new")).mkdir()
                    for name, data in files.items():
                        (new / name).write_bytes(data)
                    new.rename(path)
            if not (path / _ARCHIVE).is_file():
                _replace(path / _ARCHIVE, archive)
            os.utime(path)
        except OSError as error:
            raise OrbitmeshError(f"The views cannot be written to {path.parent}: {error.strerror}.") from None
        return cls(path)

    @property
    def received(self) -> ViewFiles:
        return _received(self.path / _ARCHIVE)

    @property
    def count(self) -> int:
        return len(self.received.pngs)

    def file(self, view: int) -> Path:
        full = self.path / f"{view:02}_full.png"
        return full if full.is_file() else self.path / f"{view:02}.png"

    def saved_over(self) -> list[int]:
        """The views whose files have been saved since they came. Quick enough for the panel."""
        files = {view: self.file(view) for view in range(self.count)}
        present = {view: file for view, file in files.items() if file.is_file()}
        return [view for view, file in present.items() if _differs(self, view, file.stat().st_mtime_ns)]

    def painted(self) -> dict[int, bytes]:
        """The files of the views that now show something else, with Blender's latest strokes."""
        paintings.sync()
        files = {view: self.file(view).read_bytes() for view in self.saved_over()}
        return {view: file for view, file in files.items() if not _look_alike(file, self.received.pngs[view])}

    def put(self, view: int, file: bytes) -> None:
        _replace(self.file(view), file)
        paintings.reload(self.file(view))

    def skipped(self) -> set[int]:
        return {view for view, frame in enumerate(self._fields()["frames"]) if frame.get("skipped")}

    def set_skipped(self, view: int, skipped: bool) -> None:
        fields = self._fields()
        fields["frames"][view]["skipped"] = skipped
        _replace(self.path / _TRANSFORMS, json.dumps(fields, indent=1).encode())

    def _fields(self) -> dict:
        with suppress(OSError, ValueError, LookupError, TypeError):
            fields = json.loads((self.path / _TRANSFORMS).read_bytes())
            if sum(isinstance(frame, dict) for frame in fields["frames"]) == self.count:
                return fields
        return json.loads(unzip_files((self.path / _ARCHIVE).read_bytes())[_TRANSFORMS])


def prune() -> Iterator[None]:
    """Deletes, one a step, the folders that are long unused and hold nothing of the artist's."""
    for archive in list(paintings.home().glob(f"*/{_ARCHIVE}")):
        yield
        with suppress(OSError, OrbitmeshError):
            if preferences.is_long_unused(archive.parent) and not paintings.loaded(archive.parent):
                received = unzip_files(archive.read_bytes())
                if all(
                    file.read_bytes() == received.get(file.name) for file in archive.parent.iterdir() if file != archive
                ):
                    shutil.rmtree(archive.parent)


def _path(job: Job) -> Path:
    assert job.viewset
    return paintings.home() / job.viewset.sha256[:_NAME_DIGITS]


def _replace(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        raise OrbitmeshError(f"{path} cannot be written: {error.strerror}.") from None


@lru_cache(maxsize=3)
def _received(archive: Path) -> ViewFiles:
    return ViewFiles.from_bytes(archive.read_bytes())


@lru_cache(maxsize=1024)
def _differs(folder: ViewFolder, view: int, _written_ns: int) -> bool:
    return folder.file(view).read_bytes() != folder.received.pngs[view]


def _look_alike(first: bytes, second: bytes) -> bool:
    with suppress(OrbitmeshError):  # the backend says what is wrong with an unreadable one
        return np.array_equal(images.decode(first), images.decode(second))
    return False
