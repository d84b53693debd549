"""Answers requests. Every frame gets one reply, and a request that is repeated changes nothing more."""

import logging
import secrets
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

from orbitmesh_protocol import __version__, codec
from orbitmesh_protocol import messages as m
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.job_spec import MAX_UPLOADS
from orbitmesh_protocol.messages import Job, Limits, Refused

from ..inputs.picture import open_picture
from ..runtime.files import is_disk_full
from .scheduler import Scheduler, with_notice
from .store import NO_SPACE, Store, is_aborted
from .uploads import Uploads

PAGE_BYTES = 48 * 1024  # a page of jobs ends once it is this long, so that it crosses a slow line in time
CLEARED_AT_ONCE = 8  # so that other clients are not kept waiting
WEIGHTS_FRESH_S = 2.0

log = logging.getLogger(__name__)


class Handler:
    def __init__(
        self,
        store: Store,
        uploads: Uploads,
        scheduler: Scheduler,
        limits: Limits,
        weights: Callable[[], tuple[m.WeightsStatus, ...]],
    ) -> None:
        self._store, self._uploads, self._scheduler, self._limits = store, uploads, scheduler, limits
        self._check_weights = weights
        self._weights, self._weights_at = weights(), time.monotonic()
        self._instance = secrets.token_hex(8)
        self.stop_key = secrets.token_hex(16)
        self.stopping = False

    def answer(self, frame: bytes) -> bytes:
        request_id = codec.request_id(frame)
        try:
            return codec.encode(request_id, self._reply(codec.decode(frame, m.REQUESTS)))
        except Exception as error:
            return codec.encode(request_id, _refusal(error))

    def _reply(self, request: object) -> object:
        match request:
            case m.Hello():
                return self._hello()
            case m.ListJobs():
                return self._list(request)
            case m.Stop(key):
                return self._stop(key)
            case m.Put():
                return self._put(request)
            case m.Get(job_id, blob, offset, length):
                return self._get(self._store.get(job_id), blob, offset, length)
            case m.Delete(job_id):
                return self._delete(job_id)
            case m.Clear(everyones):
                return self._clear(request.client, everyones)
            case m.Submit(job_id, spec):
                self._submit(job_id, spec, request.client)
            case m.Cancel(job_id):
                self._cancel(self._store.get(job_id), request.client)
            case m.Finish(job_id):
                self._finish(self._store.get(job_id), request.client)
            case m.Fetched(job_id):
                self._fetched(self._store.get(job_id), request.client)
        assert isinstance(request, m.JobRequest)
        return self._scheduler.live(self._store.get(request.job_id))

    def _hello(self) -> m.ServerInfo:
        if time.monotonic() - self._weights_at > WEIGHTS_FRESH_S:
            self._weights, self._weights_at = self._check_weights(), time.monotonic()
        return m.ServerInfo(self._instance, __version__, self._scheduler.devices(), self._weights, self._limits)

    def _list(self, request: m.ListJobs) -> m.JobPage:
        page: list[Job] = []
        size = 0
        for job in reversed(self._store.jobs.values()):
            if (request.before is None or job.number < request.before) and job.id.startswith(request.prefix):
                if len(page) >= max(request.count, 1) or size >= PAGE_BYTES:
                    return m.JobPage(tuple(page), more=True)
                page.append(self._scheduler.live(job))
                size += len(codec.to_json(job))
        return m.JobPage(tuple(page), more=False)

    def _stop(self, key: str) -> m.Done:
        if not (key.isascii() and secrets.compare_digest(key, self.stop_key)):
            raise Refused("forbidden", "A backend can only be stopped from its own machine and account.")
        self.stopping = True
        return m.Done()

    def _admit(self, job_id: str, client: str, upload_bytes: int, source: str | None = None) -> None:
        """Refuses a new job that is past a limit. Asked before its upload, and again after it."""
        limits = self._limits
        if self._store.was_deleted(job_id):
            raise Refused("unknown_job", "This job has been deleted. Submit it under a new id.")
        if upload_bytes > limits.upload_bytes:
            raise Refused(
                "too_large",
                f"The upload has {upload_bytes / 1e6:.1f} MB, and the backend takes at most "
                f"{limits.upload_bytes / 1e6:g} MB. Save a smaller one.",
            )
        owners = [self._store.jobs[unfinished].owner for unfinished in self._store.unfinished]
        if len(owners) >= limits.queue_length and client in owners:  # a client's first job always finds a place
            raise Refused(
                "queue_full",
                f"The backend's queue is full ({limits.queue_length} jobs). Wait for some, or cancel them.",
            )
        self._store.make_room(upload_bytes + self._uploads.reserved_bytes(besides=job_id), keep=source)

    def _put(self, piece: m.Put) -> m.Stored:
        if job := self._store.jobs.get(piece.job_id):
            if piece.blob not in job.spec.uploads:
                raise Refused("conflict", "Another job already has this id.")
            return m.Stored(piece.blob.size)
        blobs = self._uploads.blobs(piece.job_id)
        if piece.blob not in blobs:
            crowded = len(self._uploads) >= self._limits.queue_length and self._uploads.has_any_from(piece.client)
            if crowded and not blobs:
                raise Refused("queue_full", "Too many uploads to the backend are under way. Try again in a while.")
            if len(blobs) >= MAX_UPLOADS:
                raise Refused("too_large", f"A job may have {MAX_UPLOADS} files.")
            self._admit(piece.job_id, piece.client, sum(blob.size for blob in (*blobs, piece.blob)))
        return m.Stored(self._uploads.put(piece))

    def _submit(self, job_id: str, spec: m.JobSpec, client: str) -> None:
        if job := self._store.jobs.get(job_id):
            if job.spec != spec:
                raise Refused("conflict", "Another job already has this id.")
            return
        try:
            inherited = self._inherited(spec)
            self._admit(job_id, client, sum(blob.size for blob in spec.uploads), spec.earlier_job)
            files = {blob: self._uploads.complete(job_id, blob) for blob in spec.uploads}
            for picture in set(spec.pictures):
                _check_picture(files[picture])
            start = next(iter(inherited), spec.viewset or spec.master)
            role = "master" if spec.bakes else "given_views" if spec.makes_views else "viewset"
            self._store.add(job_id, spec, client, files | inherited, **{role: start})
        except Exception as error:
            if not (isinstance(error, Refused) and error.code == "upload_missing"):
                self._uploads.drop(job_id)
            raise
        self._uploads.drop(job_id)
        log.info("Job %s accepted", job_id)

    def _inherited(self, spec: m.JobSpec) -> dict[m.Blob, Path]:
        """The earlier job's views or master, if the new one starts from such."""
        if spec.earlier_job is None:
            return {}
        earlier = self._store.get(spec.earlier_job)
        if blob := earlier.master if spec.bakes else earlier.viewset:
            return {blob: self._store.folder(earlier.id).file(blob)}
        lack = "has no master. Wait for it" if spec.bakes else "has made no views. Wait for them"
        raise Refused("too_early", f"That job {lack}, or run it again.")

    def _get(self, job: Job, blob: m.Blob, offset: int, length: int) -> m.Piece:
        if blob not in job.blobs:
            raise Refused("unknown_blob", "The job has no such file. Ask for its status again.")
        if not 0 <= offset < blob.size or length < 1:
            raise Refused("invalid", "This piece lies outside the file.")
        with self._store.folder(job.id).file(blob).open("rb") as file:
            file.seek(offset)
            return m.Piece(file.read(min(length, m.PIECE_BYTES)))

    def _cancel(self, job: Job, client: str) -> None:
        if not job.ended:
            self._scheduler.withdraw(job.id)
            notices = job.notices if job.belongs_to(client) else with_notice(job, "Someone else cancelled this job.")
            self._store.record(job.id, state="cancelled", stage="", notices=notices)
            log.info("Job %s cancelled", job.id)

    def _finish(self, job: Job, client: str) -> None:
        if job.ended or job.finishing:
            return
        if not job.belongs_to(client):
            raise Refused("forbidden", "Only the account that started a job can finish it early.")
        if not job.can_finish:
            raise Refused("too_early", "There is no shape to finish yet. Wait for the first preview, or cancel.")
        if job.stage != "asset":  # by then the shape has had its full time, and the prop is no rougher
            self._scheduler.finish(job)

    def _fetched(self, job: Job, client: str) -> None:
        if not job.ended:
            raise Refused("too_early", "The job has not ended, so its result cannot have been stored.")
        if not job.fetched and job.belongs_to(client):  # a colleague's copy is not the owner's
            self._store.record(job.id, fetched=True)

    def _delete(self, job_id: str) -> m.Done:
        self._uploads.drop(job_id)
        if job_id in self._store.jobs:
            self._scheduler.withdraw(job_id)
            self._store.delete(job_id)
            log.info("Job %s deleted", job_id)
        return m.Done()

    def _clear(self, client: str, everyones: bool) -> m.Cleared:
        jobs = [job for job in self._store.jobs.values() if is_aborted(job) and (everyones or job.owner == client)]
        some = jobs[:CLEARED_AT_ONCE]
        freed_bytes = self._store.size(job.id for job in some)
        for job in some:
            self._delete(job.id)
        return m.Cleared(len(some), freed_bytes, more=len(jobs) > len(some))


def _check_picture(path: Path) -> None:
    """Parses the header alone, so that a non-image or too many pixels is refused now, not after the queue."""
    try:
        with open_picture(path.read_bytes(), "The picture"):
            pass
    except OrbitmeshError as error:
        raise Refused("invalid", str(error)) from None


def _refusal(error: Exception) -> m.Refusal:
    if isinstance(error, Refused):
        return m.Refusal(error.code, str(error))
    log.error("A request failed", exc_info=error)
    if is_disk_full(error):
        return m.Refusal("disk", NO_SPACE)
    if isinstance(error, OSError | sqlite3.Error | OrbitmeshError):
        return m.Refusal("disk", "The backend cannot use its data folder; its disk may be full. Its log has the cause.")
    return m.Refusal("internal", "The backend hit an unexpected error. Its log has the details.")
