"""The jobs: in SQLite and in folders, so that they outlast the server, and in memory, so that replies are quick."""

import json
import logging
import shutil
import sqlite3
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from orbitmesh_protocol import codec
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Blob, Job, JobSpec, Refused

from .folder import JobFolder
from .space import Space

FORMAT_VERSION = 2
SPARE_BYTES = 256 * 1024**2  # what a new job must find free on the disk, for its own results and the queue's
NO_SPACE = "The backend's disk is full. Free some space on it, or delete some jobs."

log = logging.getLogger(__name__)


def _open_database(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, isolation_level=None, timeout=1)
    try:
        # The lock is held until the process ends, however it ends, and keeps a second server out.
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.execute("BEGIN EXCLUSIVE")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version == 0:
            # A deleted job keeps its id with no record, so that a late repeat of its submission cannot revive it.
            database.execute("CREATE TABLE jobs (number INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, record TEXT)")
        elif version == 1:
            _migrate_from_1(database)
        elif version != FORMAT_VERSION:
            raise OrbitmeshError(
                f"The jobs in {path.parent} are in format {version}, but this orbitmesh reads format "
                f"{FORMAT_VERSION}. Update orbitmesh, or give another --data-dir."
            )
        if version != FORMAT_VERSION:
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        database.execute("COMMIT")
    except BaseException:
        database.close()
        raise
    return database


def _migrate_from_1(database: sqlite3.Connection) -> None:
    """Writes out what format 1 did without saying, where today's defaults differ."""
    implied = {"view_options": {"sampler": "euler"}, "mesh_options": {"base": "free", "straighten": False}}
    for job_id, text in database.execute("SELECT id, record FROM jobs WHERE record NOT NULL").fetchall():
        record = json.loads(text)
        for group, options in implied.items():
            if record["spec"][group]:
                record["spec"][group] = options | record["spec"][group]
        database.execute("UPDATE jobs SET record = ? WHERE id = ?", (json.dumps(record), job_id))


class Store:
    """`jobs` is in the order of acceptance. Jobs that were running when the last server ended are queued again."""

    def __init__(self, root: Path, quota_bytes: int) -> None:
        self._root = root / "jobs"
        self._quota = quota_bytes
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._root.mkdir(mode=0o700, exist_ok=True)
            (root / "jobs.sqlite").touch(mode=0o600)
            self._database = _open_database(root / "jobs.sqlite")
            rows = self._database.execute("SELECT id, record FROM jobs WHERE record NOT NULL ORDER BY number")
            self.jobs = {job_id: _requeued(codec.from_json(Job, record)) for job_id, record in rows}
        except (OSError, sqlite3.Error, Refused, ValueError, LookupError, TypeError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise OrbitmeshError(
                    f"Another orbitmesh server is using {root}. Use that one, stop it, or give another --data-dir."
                ) from None
            raise OrbitmeshError(f"Cannot open the job store in {root}: {error}. Give another --data-dir.") from None
        self.unfinished = [job.id for job in self.jobs.values() if not job.ended]
        self.revision = 0  # rises whenever a job comes, goes or changes its state
        self._space = Space()
        self._unsaved: set[str] = set()
        for job_id in {*self.jobs, *(path.name for path in self._root.iterdir())}:
            self.tidy(job_id)

    def close(self) -> None:
        self.flush()
        self._database.close()

    def folder(self, job_id: str) -> JobFolder:
        return JobFolder(self._root / job_id)

    def get(self, job_id: str) -> Job:
        if job_id not in self.jobs:
            raise Refused("unknown_job", "The backend has no such job: it was deleted, or sent to another backend.")
        return self.jobs[job_id]

    def was_deleted(self, job_id: str) -> bool:
        if job_id in self.jobs:
            return False
        query = self._database.execute("SELECT 1 FROM jobs WHERE id = ?", (job_id,))
        return query.fetchone() is not None

    def add(self, job_id: str, spec: JobSpec, owner: str, files: Mapping[Blob, Path], **fields: Any) -> None:
        """Returns only when the job and its inputs, copies of `files`, are safely on disk."""
        (last,) = self._database.execute("SELECT coalesce(max(number), 0) FROM jobs").fetchone()
        job, folder = Job(job_id, spec, last + 1, time.time(), owner=owner, **fields), self.folder(job_id)
        try:
            folder.path.mkdir(exist_ok=True)
            for blob, source in files.items():
                folder.adopt(source, blob)
            self._database.execute("INSERT INTO jobs VALUES (?, ?, ?)", (job.number, job_id, codec.to_json(job)))
        except Exception:  # not an interrupt, which may come just after the row is written
            folder.remove()
            raise
        self.jobs[job_id] = job
        self.unfinished.append(job_id)
        self.revision += 1
        self._space.note(job_id, folder.sizes())

    def change(self, job_id: str, **fields: Any) -> None:
        """For what need not outlast the server, such as progress."""
        self.jobs[job_id] = replace(self.jobs[job_id], **fields)
        self.revision += "state" in fields

    def requeue(self, job_id: str) -> None:
        self.jobs[job_id] = _requeued(self.jobs[job_id])
        self.revision += 1

    def size(self, job_ids: Iterable[str]) -> int:
        """What deleting these jobs would free."""
        return sum(freed for _, freed in self._space.freed_by(job_ids))

    def record(self, job_id: str, **fields: Any) -> None:
        """Changes a job for good. On a full disk the change holds in memory until `flush` can write it."""
        self.change(job_id, **fields)
        if self.jobs[job_id].ended and job_id in self.unfinished:
            self.unfinished.remove(job_id)
        self._space.note(job_id, self.folder(job_id).sizes())
        self._unsaved.add(job_id)
        self.flush()

    def delete(self, job_id: str) -> None:
        del self.jobs[job_id]
        self._space.note(job_id, {})
        self.revision += 1
        with suppress(ValueError):
            self.unfinished.remove(job_id)
        self._unsaved.add(job_id)
        self.flush()
        self.folder(job_id).remove()  # even if the row could not be written, since this may be what makes room for it

    def flush(self) -> None:
        for job_id in list(self._unsaved):
            record = codec.to_json(self.jobs[job_id]) if job_id in self.jobs else None
            try:
                self._database.execute("UPDATE jobs SET record = ? WHERE id = ?", (record, job_id))
            except sqlite3.OperationalError as error:
                log.warning("Cannot record job %s yet: %s", job_id, error)
                return
            self._unsaved.remove(job_id)

    def tidy(self, job_id: str) -> None:
        """Clears what a worker left behind: half-written files, or the whole folder of a deleted job."""
        folder = self.folder(job_id)
        if job_id in self.jobs:
            folder.clear_partial()
            self._space.note(job_id, folder.sizes())
        elif self.was_deleted(job_id):
            folder.remove()

    def make_room(self, incoming: int, keep: str | None = None) -> None:
        """Drops jobs that hold nothing unfetched, if that makes room. Otherwise refuses, dropping none.

        The least recently used go first. A job is used when it is submitted, and when another starts from it.
        """
        over_quota = self._space.total + incoming - self._quota
        needed = max(over_quota, SPARE_BYTES + incoming - shutil.disk_usage(self._root).free)
        if needed <= 0:
            return
        used = {each: job.number for job in self.jobs.values() for each in (job.id, job.spec.earlier_job)}
        spent = sorted(
            (job.id for job in self.jobs.values() if job.id != keep and _is_spent(job)), key=used.__getitem__
        )
        dropped = []
        for job_id, freed in self._space.freed_by(spent):
            if needed <= 0:
                break
            dropped.append(job_id)
            needed -= freed
        if needed > 0 and over_quota > 0:
            raise Refused(
                "quota",
                f"The backend's {self._quota / 1e9:g} GB for jobs are taken up by results that nobody has fetched. "
                f"Fetch or delete some jobs, or start it with a larger --quota.{self._clearing_hint()}",
            )
        if needed > 0:
            raise Refused("disk", f"{NO_SPACE}{self._clearing_hint()}")
        for job_id in dropped:
            log.info("Job %s dropped to make room", job_id)
            self.delete(job_id)

    def _clearing_hint(self) -> str:
        aborted = [job.id for job in self.jobs.values() if is_aborted(job)]
        if not aborted:
            return ""
        return (
            f" Cancelled and failed jobs hold {self.size(aborted) / 1e6:,.1f} MB: `orbitmesh jobs clear` deletes "
            "yours, and with --all everyone's."
        )


def is_aborted(job: Job) -> bool:
    return job.state in ("cancelled", "failed")


def _requeued(job: Job) -> Job:
    if job.ended:
        return job
    finishing = job.finishing and bool(job.props or job.master)  # a mesh that starts over gets its full time
    return replace(job, state="queued", stage="", done=0, total=0, fraction=0.0, finishing=finishing, previews=())


def _is_spent(job: Job) -> bool:
    made = job.props or job.views or (job.master and not job.spec.bakes) or (job.cutout and job.spec.cutout_only)
    return job.ended and (job.fetched or not made)
