"""Uploads on their way in. They belong to no job yet, so a restart drops them and the client sends them again."""

import hashlib
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orbitmesh_protocol.messages import Blob, Put, Refused

ABANDONED_S = 600.0
SUFFIX = ".orbitmesh-upload"  # --data-dir may name a folder whose "uploads" holds somebody's own files


@dataclass
class _File:
    received: int = 0
    digest: Any = field(default_factory=hashlib.sha256)


@dataclass
class _Upload:
    """The files of one job."""

    client: str
    files: dict[Blob, _File] = field(default_factory=dict)
    touched: float = field(default_factory=time.monotonic)


class Uploads:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._open: dict[str, _Upload] = {}
        for stale in root.glob(f"*{SUFFIX}"):
            stale.unlink()

    def __len__(self) -> int:
        return len(self._open)

    def blobs(self, job_id: str) -> list[Blob]:
        return list(self._open[job_id].files) if job_id in self._open else []

    def has_any_from(self, client: str) -> bool:
        return any(upload.client == client for upload in self._open.values())

    def reserved_bytes(self, besides: str) -> int:
        return sum(blob.size for job_id, upload in self._open.items() if job_id != besides for blob in upload.files)

    def put(self, piece: Put) -> int:
        """Returns how many bytes of the file are here. A piece that is already here changes nothing."""
        upload = self._open.get(piece.job_id) or _Upload(piece.client)
        file = upload.files.get(piece.blob) or _File()
        if piece.offset < 0 or piece.offset + len(piece.data) > piece.blob.size:
            raise Refused("invalid", "This piece lies outside the file.")
        if piece.offset > file.received:
            raise Refused("out_of_order", f"The next piece must start at byte {file.received}.")
        new = piece.data[file.received - piece.offset :]
        self._root.mkdir(mode=0o700, exist_ok=True)
        self._open[piece.job_id], upload.files[piece.blob], upload.touched = upload, file, time.monotonic()
        try:
            with self._path(piece.job_id, piece.blob).open("ab") as stream:
                stream.write(new)
        except OSError:
            self.drop(piece.job_id)
            raise
        file.digest.update(new)
        file.received += len(new)
        if file.received == piece.blob.size and file.digest.hexdigest() != piece.blob.sha256:
            self.drop(piece.job_id)
            raise Refused("damaged", "The upload does not match its SHA-256. Send it again.")
        return file.received

    def complete(self, job_id: str, blob: Blob) -> Path:
        if blob not in self.blobs(job_id) or self._open[job_id].files[blob].received < blob.size:
            raise Refused("upload_missing", "The job's files have not been uploaded in full yet.")
        return self._path(job_id, blob)

    def drop(self, job_id: str) -> None:
        blobs = self.blobs(job_id)
        self._open.pop(job_id, None)
        for blob in blobs:
            self._path(job_id, blob).unlink(missing_ok=True)

    def drop_abandoned(self) -> None:
        for job_id, upload in list(self._open.items()):
            if time.monotonic() - upload.touched > ABANDONED_S:
                self.drop(job_id)

    def _path(self, job_id: str, blob: Blob) -> Path:
        return self._root / f"{job_id}-{blob.size}-{blob.sha256}{SUFFIX}"
