"""Hands queued jobs to the pool, taking turns between clients, and records what becomes of them."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from itertools import count

from orbitmesh_protocol.messages import Device, Job

from ..events import Notice, Progress
from ..jobs.pool import Dropout, Pool, Released, Retry, Slot
from ..jobs.time_left import TimeLeft, timed_stages
from ..jobs.worker import Done, Failed
from .folder import Outputs
from .store import Store
from .stored_job import DISK_FULL, NewPreview, StoredJob

KEPT = 10  # previews and notices for each job, and timings for each kind of device
TEXT_CHARACTERS = 600  # of an error or a notice, so that a job always fits in one message

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Clock:
    """A running job's time left, and the timings of its device that it will add to."""

    time_left: TimeLeft
    timings: dict[object, dict[str, float]]


class Scheduler:
    def __init__(self, store: Store, pool: Pool) -> None:
        self._store, self._pool = store, pool
        self._turns = count(1)
        self._last_turn: dict[str, int] = {}  # by owner
        self._places: tuple[object, dict[str, int]] = None, {}
        self._clocks: dict[str, _Clock] = {}  # by job
        self._timings: dict[str, dict[object, dict[str, float]]] = {}  # by device name, then by effort

    def devices(self) -> tuple[Device, ...]:
        return tuple(
            Device(slot.found.name, slot.state, slot.problem or slot.found.advice)
            if slot.found
            else Device("", slot.state, slot.problem)
            for slot in self._pool.slots
        )

    def live(self, job: Job) -> Job:
        """The job with its place in the queue, or its time left."""
        if job.state == "queued":
            return replace(job, ahead=self._queue()[job.id])
        if job.state == "running" and job.id in self._clocks:
            return replace(job, seconds_left=self._clocks[job.id].time_left.seconds())
        return job

    def finish(self, job: Job) -> None:
        self._store.record(job.id, finishing=True)
        self._pool.finish(job.id)

    def withdraw(self, job_id: str) -> None:
        """Takes a cancelled or deleted job away from its worker."""
        self._pool.cancel(job_id)

    def step(self) -> None:
        for job_id, message in self._pool.poll():
            job = self._store.jobs.get(job_id or "")
            if isinstance(message, Dropout):
                self._on_dropout(message.message)
            elif job_id and isinstance(message, Released):
                self._clocks.pop(job_id, None)
                self._store.tidy(job_id)
            elif job and job.state == "running":
                self._on_job(job, message)
        while (slot := self._pool.idle_slot) and (job := self._next_job()):
            self._start(slot, job)
        if self._pool.all_failed and self._next_job():  # a failed worker is only tried again for a job
            self._pool.restart_failed()

    def _queue(self) -> dict[str, int]:
        """Each queued job's count of jobs ahead, in order: a round of each client's oldest, then of the next oldest.

        Within a round, the client whose last job started longest ago goes first.
        """
        if self._places[0] != self._store.revision:
            jobs = [self._store.jobs[job_id] for job_id in self._store.unfinished]
            rounds: Counter[str] = Counter()
            order = []
            for job in jobs:
                if job.state == "queued":
                    rounds[job.owner] += 1
                    order.append((rounds[job.owner], self._last_turn.get(job.owner, 0), job.number, job.id))
            places = enumerate(sorted(order), start=len(jobs) - len(order))
            self._places = self._store.revision, {job_id: ahead for ahead, (*_, job_id) in places}
        return self._places[1]

    def _next_job(self) -> Job | None:
        return next((self._store.jobs[job_id] for job_id in self._queue()), None)

    def _start(self, slot: Slot, job: Job) -> None:
        assert slot.found
        draws, meshes = bool(job.spec.view_options) and not job.spec.cutout_only, bool(job.spec.mesh_options)
        if stages := timed_stages(draws and not job.views, meshes and not job.master, meshes):
            timings = self._timings.setdefault(slot.found.name, {})
            self._clocks[job.id] = _Clock(TimeLeft(stages, timings.get(_effort(job))), timings)
        self._last_turn[job.owner] = next(self._turns)
        self._store.change(job.id, state="running", stage="load")
        self._pool.start(slot, job.id, StoredJob(job, self._store.folder(job.id)))
        log.info("Job %s running on %s", job.id, slot.found.name)

    def _on_dropout(self, problem: str) -> None:
        log.error("A worker could not start. %s", problem)
        if self._pool.all_failed and (job := self._next_job()):
            self._fail(job, f"The backend's worker could not start. {problem}")

    def _on_job(self, job: Job, message: object) -> None:
        store, clock = self._store, self._clocks.get(job.id)
        match message:
            case Progress(stage, done, total):
                store.change(job.id, stage=stage, done=int(done), total=int(total))
                if clock:
                    clock.time_left.update(message)
                    store.change(job.id, fraction=clock.time_left.fraction)
            case Notice(text):
                store.change(job.id, notices=with_notice(job, text))
            case NewPreview(blob):
                store.change(job.id, previews=(*job.previews, blob)[-KEPT:])
            case Outputs():
                made = {name: value for name, value in vars(message).items() if value}
                store.record(job.id, notices=tuple(text for text in job.notices if text != DISK_FULL), **made)
            case Retry(text):
                store.change(job.id, notices=with_notice(job, text))
                store.requeue(job.id)
                log.warning("Job %s: %s", job.id, text)
            case Failed(text):
                self._fail(job, text)
            case Done():
                self._complete(job, clock)

    def _fail(self, job: Job, error: str) -> None:
        self._store.record(job.id, state="failed", stage="", error=error[:TEXT_CHARACTERS])
        log.warning("Job %s failed: %r", job.id, error)

    def _complete(self, job: Job, clock: _Clock | None) -> None:
        notices = job.notices
        if job.finishing:
            notices = with_notice(job, "It was finished early, so the prop is rougher than its quality would give.")
        elif clock:
            clock.timings[_effort(job)] = clock.time_left.durations
            for oldest in list(clock.timings)[:-KEPT]:
                del clock.timings[oldest]
        self._store.record(job.id, state="done", stage="", fraction=1.0, notices=notices)
        log.info("Job %s done", job.id)


def with_notice(job: Job, text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*job.notices, text[:TEXT_CHARACTERS])))[-KEPT:]


def _effort(job: Job) -> object:
    """Equal for jobs that take equally long."""
    spec = job.spec
    return spec.bakes, spec.dense, *(each and replace(each, seed=0) for each in (spec.view_options, spec.mesh_options))
