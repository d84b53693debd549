"""One job's files: its input, its blobs, and a receipt for each stage that has finished."""

import hashlib
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orbitmesh_protocol import codec
from orbitmesh_protocol.job_spec import Blob

from ..runtime.files import replacing


@dataclass(frozen=True)
class Outputs:
    """The fields of a Job that one step fills in."""

    cutout: Blob | None = None
    views: tuple[Blob, ...] = ()
    sheet: Blob | None = None
    viewset: Blob | None = None
    props: tuple[Blob, ...] = ()
    view_folder: Blob | None = None
    references: tuple[int, ...] = ()
    skipped: tuple[int, ...] = ()
    suspects: tuple[int, ...] = ()
    master: Blob | None = None


@dataclass(frozen=True)
class JobFolder:
    """Blobs are named by their SHA-256, so nothing that a client sends becomes a path."""

    path: Path

    def file(self, blob: Blob) -> Path:
        return self.path / blob.sha256

    def read(self, blob: Blob) -> bytes:
        return self.file(blob).read_bytes()

    def add(self, data: bytes) -> Blob:
        blob = Blob(len(data), hashlib.sha256(data).hexdigest())
        self._write(self.file(blob), data)
        return blob

    def adopt(self, source: Path, blob: Blob) -> None:
        """Makes `source` a blob of this job, and leaves it in place. A hard link costs neither time nor space."""
        with replacing(self.file(blob)) as partial:
            try:
                partial.hardlink_to(source)
            except OSError:
                shutil.copyfile(source, partial)
            with partial.open("ab") as file:
                os.fsync(file.fileno())
        _sync_folder(self.path)
        _sync_folder(self.path.parent)

    def receipt(self, stage: str) -> Outputs | None:
        try:
            return codec.from_json(Outputs, (self.path / f"{stage}.json").read_bytes())
        except FileNotFoundError:
            return None

    def write_receipt(self, stage: str, outputs: Outputs) -> None:
        """Written after the stage's blobs, so that a stage with a receipt never has to run again."""
        _sync_folder(self.path)
        self._write(self.path / f"{stage}.json", codec.to_json(outputs).encode())
        _sync_folder(self.path)

    def sizes(self) -> dict[tuple[str, int], int]:
        """Each file's, by its name and inode, so that a file which several jobs share can be counted once."""
        sizes = {}
        with suppress(FileNotFoundError), os.scandir(self.path) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):  # a worker has just renamed it
                    sizes[entry.name, entry.inode()] = entry.stat().st_size
        return sizes

    def clear_partial(self) -> None:
        for partial in self.path.glob(".partial-*"):
            with suppress(OSError):
                shutil.rmtree(partial) if partial.is_dir() else partial.unlink()

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def _write(self, path: Path, data: bytes) -> None:
        with replacing(path) as partial, partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
