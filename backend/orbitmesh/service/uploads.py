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
class _Upload:
    blob: Blob
    client: str
    received: int = 0
    digest: Any = field(default_factory=hashlib.sha256)
    touched: float = field(default_factory=time.monotonic)


class Uploads:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._open: dict[str, _Upload] = {}
        for stale in root.glob(f"*{SUFFIX}"):
            stale.unlink()

    def __len__(self) -> int:
        return len(self._open)

    def __contains__(self, job_id: str) -> bool:
        return job_id in self._open

    def has_any_from(self, client: str) -> bool:
        return any(upload.client == client for upload in self._open.values())

    def reserved_bytes(self, besides: str) -> int:
        return sum(upload.blob.size for job_id, upload in self._open.items() if job_id != besides)

    def put(self, piece: Put) -> int:
        """Returns how many bytes are here. A piece that is already here changes nothing."""
        upload = self._open.get(piece.job_id) or _Upload(piece.blob, piece.client)
        if upload.blob != piece.blob:
            raise Refused("conflict", "Another file is already being uploaded for this job id.")
        if piece.offset < 0 or piece.offset + len(piece.data) > piece.blob.size:
            raise Refused("invalid", "This piece lies outside the file.")
        if piece.offset > upload.received:
            raise Refused("out_of_order", f"The next piece must start at byte {upload.received}.")
        new = piece.data[upload.received - piece.offset :]
        self._root.mkdir(mode=0o700, exist_ok=True)
        try:
            with self._file(piece.job_id).open("ab") as file:
                file.write(new)
        except OSError:
            self.drop(piece.job_id)
            raise
        self._open[piece.job_id] = upload
        upload.digest.update(new)
        upload.received += len(new)
        upload.touched = time.monotonic()
        if upload.received == upload.blob.size and upload.digest.hexdigest() != upload.blob.sha256:
            self.drop(piece.job_id)
            raise Refused("damaged", "The upload does not match its SHA-256. Send it again.")
        return upload.received

    def complete(self, job_id: str, blob: Blob) -> Path:
        upload = self._open.get(job_id)
        if not upload or upload.blob != blob or upload.received < blob.size:
            raise Refused("upload_missing", "The job's file has not been uploaded in full yet.")
        return self._file(job_id)

    def drop(self, job_id: str) -> None:
        self._open.pop(job_id, None)
        self._file(job_id).unlink(missing_ok=True)

    def drop_abandoned(self) -> None:
        for job_id, upload in list(self._open.items()):
            if time.monotonic() - upload.touched > ABANDONED_S:
                self.drop(job_id)

    def _file(self, job_id: str) -> Path:
        return self._root / f"{job_id}{SUFFIX}"
