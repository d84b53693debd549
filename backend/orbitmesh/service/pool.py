"""Hands queued jobs to workers, records what they report, and replaces those that crash or hang."""

import logging
import pickle
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from orbitmesh_protocol.messages import Device, Job

from ..events import Notice, Progress
from ..jobs.time_left import TimeLeft, timed_stages
from .folder import Outputs
from .orders import Failed, Found, NewPreview, Order, Ready, Signal, WaitingForDisk
from .process import WorkerProcess
from .store import Store

if TYPE_CHECKING:
    from ..pipeline import Pipeline

CANCEL_GRACE_S = 1.25  # a worker that stops by itself keeps its models loaded
HANG_S = 900.0  # room for compiling on a GPU
CPU_HANG_S = 7200.0  # one denoising step on a CPU takes many minutes
KEPT = 10  # previews and notices for each job, and timings for each worker
TEXT_CHARACTERS = 600  # of an error or a notice, so that a job always fits in one message
DISK_FULL = "The backend's disk is full. This job waits, and loses nothing: free some space or delete some jobs."

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Slot:
    """A device, and whichever process serves it at present."""

    device: str | None
    process: WorkerProcess | None = None
    name: str = ""
    ready: bool = False
    problem: str = ""
    job_id: str | None = None
    kill_at: float | None = None  # set once its job has been cancelled or deleted
    time_left: TimeLeft | None = None
    timings: dict[object, dict[str, float]] = field(default_factory=dict)


class Pool:
    """With no `devices`, the first worker picks the default device and names the other GPUs."""

    def __init__(
        self,
        store: Store,
        make_pipeline: Callable[[str | None], "Pipeline"],
        devices: Sequence[str] | None,
        hang_s: float | None,
    ) -> None:
        self._store, self._factory, self._hang_s = store, pickle.dumps(make_pipeline), hang_s
        self._slots = [_Slot(device) for device in dict.fromkeys(devices)] if devices else [_Slot(None)]

    def close(self) -> None:
        """Running jobs stay unfinished in the store, for the next server to take up."""
        for slot in self._slots:
            if slot.process:
                slot.process.close()

    def devices(self) -> tuple[Device, ...]:
        def state(slot: _Slot) -> str:
            if slot.ready:
                return "busy" if slot.job_id else "idle"
            return "starting" if slot.process or not slot.problem else "failed"

        return tuple(Device(slot.name, state(slot), slot.problem) for slot in self._slots)

    def live(self, job: Job) -> Job:
        """The job with its place in the queue, or its time left."""
        if job.state == "queued":
            return replace(job, ahead=self._store.unfinished.index(job.id))
        slot = self._slot_of(job.id)
        if job.state == "running" and slot and slot.time_left:
            return replace(job, seconds_left=slot.time_left.seconds())
        return job

    def finish(self, job_id: str) -> None:
        if (slot := self._slot_of(job_id)) and slot.process:
            slot.process.send(Signal.FINISH)

    def release(self, job_id: str) -> None:
        """Takes a cancelled or deleted job away from its worker."""
        if (slot := self._slot_of(job_id)) and slot.process and slot.kill_at is None:
            slot.process.send(Signal.CANCEL)
            slot.kill_at = time.monotonic() + CANCEL_GRACE_S

    def step(self) -> None:
        for slot in list(self._slots):
            if slot.process:
                self._tend(slot, slot.process)
            # A worker that could not start is only tried again for a job that no other can take.
            if not slot.process and (not slot.problem or (self._all_failed() and self._next_job())):
                slot.process = WorkerProcess(self._factory, slot.device)
                log.info("Worker %d starting", slot.process.pid)
            if slot.process and slot.ready and not slot.job_id and (job := self._next_job()):
                self._assign(slot, slot.process, job)

    def _slot_of(self, job_id: str) -> _Slot | None:
        return next((slot for slot in self._slots if slot.job_id == job_id), None)

    def _next_job(self) -> Job | None:
        jobs = (self._store.jobs[job_id] for job_id in self._store.unfinished)
        return next((job for job in jobs if job.state == "queued"), None)

    def _all_failed(self) -> bool:
        return all(slot.problem and not slot.process for slot in self._slots)

    def _assign(self, slot: _Slot, process: WorkerProcess, job: Job) -> None:
        stages = timed_stages(bool(job.spec.picture) and not job.views, bool(job.spec.mesh_options))
        slot.job_id = job.id
        slot.time_left = TimeLeft(stages, slot.timings.get(_effort(job))) if stages else None
        self._store.change(job.id, state="running", stage="load")
        process.send(Order(job, self._store.folder(job.id)))
        log.info("Job %s running on %s", job.id, slot.name)

    def _tend(self, slot: _Slot, process: WorkerProcess) -> None:
        for news in process.news():
            self._hear(slot, process, news)
        now = time.monotonic()
        patience = self._hang_s or (CPU_HANG_S if slot.device == "cpu" else HANG_S)
        if not slot.ready:  # loading models reports no progress
            patience = max(patience, HANG_S)
        if process.exit_code is not None:
            self._bury(slot, process)
        elif process.killed:
            pass
        elif slot.kill_at is not None and now > slot.kill_at:
            self._kill(slot, process, "The job was cancelled.")
        elif (slot.job_id or not slot.ready) and now - process.heard_at > patience:
            self._kill(
                slot,
                process,
                f"The backend's worker made no progress for {patience:g} seconds and was stopped. "
                "Try again; if the machine is merely slow, start the backend with a larger --hang-after.",
            )

    def _kill(self, slot: _Slot, process: WorkerProcess, reason: str) -> None:
        process.kill()
        if not slot.ready:
            slot.problem = reason
        slot.ready = False
        self._end_job(slot, reason)

    def _bury(self, slot: _Slot, process: WorkerProcess) -> None:
        if not process.killed:
            self._kill(slot, process, _crash_message(process.exit_code))
        process.close()
        slot.process = None
        self._free(slot)
        if slot.problem:
            log.error("A worker could not start. %s", slot.problem)
        if self._all_failed() and (job := self._next_job()):
            self._store.record(job.id, state="failed", error=f"The backend's worker could not start. {slot.problem}")

    def _hear(self, slot: _Slot, process: WorkerProcess, news: object) -> None:
        match news:
            case Found(device, name, other_gpus):
                if slot.device is None:
                    self._slots += map(_Slot, other_gpus)
                slot.device, slot.name = device, name
            case Ready():
                if not slot.ready:
                    log.info("Worker %d ready on %s", process.pid, slot.name)
                slot.ready, slot.problem = True, ""
                self._end_job(slot)
                self._free(slot)
            case Failed(message, trace) if trace or not slot.ready:
                log.error("Worker %d failed: %s", process.pid, trace or message)
                self._kill(slot, process, message)
            case Failed(message):
                self._end_job(slot, message)
                self._free(slot)
            case _ if job := self._running_job(slot):
                self._note(slot, job, news)

    def _running_job(self, slot: _Slot) -> Job | None:
        job = self._store.jobs.get(slot.job_id or "")
        return job if job and job.state == "running" else None

    def _note(self, slot: _Slot, job: Job, news: object) -> None:
        match news:
            case Progress(stage, done, total):
                self._store.change(job.id, stage=stage, done=int(done), total=int(total))
                if slot.time_left:
                    slot.time_left.update(news)
                    self._store.change(job.id, fraction=slot.time_left.fraction)
            case Notice(text) if text not in job.notices:
                self._store.change(job.id, notices=(*job.notices, text[:TEXT_CHARACTERS])[-KEPT:])
            case WaitingForDisk():
                self._note(slot, job, Notice(DISK_FULL))
            case NewPreview(blob):
                self._store.change(job.id, previews=(*job.previews, blob)[-KEPT:])
            case Outputs():
                made = {name: value for name, value in vars(news).items() if value}
                self._store.record(job.id, notices=tuple(text for text in job.notices if text != DISK_FULL), **made)

    def _end_job(self, slot: _Slot, error: str = "") -> None:
        if not (job := self._running_job(slot)):
            return
        if error:
            self._store.record(job.id, state="failed", stage="", error=error[:TEXT_CHARACTERS])
            log.warning("Job %s failed: %r", job.id, error)
            return
        self._store.record(job.id, state="done", stage="", fraction=1.0)
        log.info("Job %s done", job.id)
        if slot.time_left and not job.finishing:
            slot.timings[_effort(job)] = slot.time_left.durations
            slot.timings = dict(list(slot.timings.items())[-KEPT:])

    def _free(self, slot: _Slot) -> None:
        if slot.job_id:
            self._store.tidy(slot.job_id)
        slot.job_id = slot.kill_at = slot.time_left = None


def _effort(job: Job) -> object:
    """Equal for jobs that take equally long."""
    return tuple(options and replace(options, seed=0) for options in (job.spec.view_options, job.spec.mesh_options))


def _crash_message(exit_code: int | None) -> str:
    if exit_code == -getattr(signal, "SIGKILL", 9):
        return (
            "The backend's worker was killed, most likely for lack of memory. Close other programs on that machine "
            "or choose a lower quality, then try again."
        )
    return (
        f"The backend's worker crashed (exit status {exit_code}). Try again; if it recurs, run `orbitmesh doctor` "
        "on that machine and read the backend's log."
    )
