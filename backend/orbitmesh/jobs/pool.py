"""The one supervised pool. It starts a worker in each slot, and alone decides what a crash or a hang means."""

import logging
import math
import pickle
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from .process import Exited, LocalWorker
from .worker import Command, DeviceFound, Done, Failed, Setup, Task

ATTEMPTS = 3  # a job that takes its worker down this often is the cause
CANCEL_GRACE_S = 1.25  # a worker that stops by itself keeps its models loaded
HANG_S = 900.0  # room for compiling on a GPU
CPU_HANG_S = 7200.0  # one denoising step on a CPU takes many minutes
POLL_S = 0.01
LONGEST_TICK_S = 1.0  # a longer gap between polls is our own pause, as after Ctrl+Z, and no worker's silence

log = logging.getLogger(__name__)


class Worker(Protocol):
    """Nothing here waits for the worker, except `reap`."""

    def send(self, message: object) -> None: ...

    def poll(self) -> list[object]:
        """The messages that have come. The last of a worker's life is `Exited`."""

    def kill(self) -> None: ...

    def reap(self) -> None: ...


@dataclass(eq=False)
class Slot:
    """A device, and whichever worker serves it at present. With no device, the worker picks one."""

    device: str | None
    launch: Callable[[bytes, str | None], Worker] = LocalWorker
    worker: Worker | None = None
    found: DeviceFound | None = None
    ready: bool = False
    killed: bool = False
    problem: str = ""  # why its last worker could not start
    job_id: str | None = None
    kill_at: float | None = None  # set once its job has been cancelled
    silent_s: float = 0.0

    @property
    def state(self) -> str:
        if self.ready:
            return "busy" if self.job_id else "idle"
        return "failed" if self.problem and not self.worker else "starting"


@dataclass(frozen=True)
class Retry:
    """The job's worker died. Start the job again, from the last product that was kept."""

    message: str


@dataclass(frozen=True)
class Released:
    """No worker touches the job any more."""


@dataclass(frozen=True)
class Dropout:
    """A slot's worker could not start."""

    message: str


Messages = Iterator[tuple[str | None, object]]


class Pool:
    """Runs tasks under job ids. With `every_gpu`, the first worker's other GPUs get slots too, up to `max_slots`."""

    def __init__(
        self,
        setup: Setup,
        slots: Sequence[Slot],
        hang_s: float | None = None,
        *,
        every_gpu: bool = False,
        max_slots: int | None = None,
    ) -> None:
        self.slots = list(slots)[:max_slots]
        self._setup, self._hang_s = pickle.dumps(setup), hang_s
        self._every_gpu, self._max_slots = every_gpu, max_slots
        self._deaths: Counter[str] = Counter()
        self._polled_at = time.monotonic()

    def close(self) -> None:
        for slot in self.slots:
            if slot.worker:
                slot.worker.reap()

    @property
    def idle_slot(self) -> Slot | None:
        return next((slot for slot in self.slots if slot.state == "idle"), None)

    @property
    def all_failed(self) -> bool:
        return all(slot.state == "failed" for slot in self.slots)

    def restart_failed(self) -> None:
        for slot in self.slots:
            if slot.state == "failed":
                self._launch(slot)

    def start(self, slot: Slot, job_id: str, task: Task) -> None:
        assert slot.worker and slot.state == "idle"
        slot.job_id, slot.silent_s = job_id, 0.0
        slot.worker.send(task)

    def finish(self, job_id: str) -> None:
        for slot in self.slots:
            if slot.job_id == job_id and slot.worker:
                slot.worker.send(Command.FINISH)

    def cancel(self, job_id: str) -> None:
        self._deaths.pop(job_id, None)
        for slot in self.slots:
            if slot.job_id == job_id and slot.worker and slot.kill_at is None:
                slot.worker.send(Command.CANCEL)
                slot.kill_at = time.monotonic() + CANCEL_GRACE_S

    def poll(self) -> Messages:
        """What has happened, each with its job's id. Never waits.

        A job yields what its task sends, then `Done`, `Failed` or `Retry` unless it was cancelled, then `Released`.
        With no id come a starting worker's progress and notices, and `Dropout`.
        """
        now = time.monotonic()
        tick_s, self._polled_at = min(now - self._polled_at, LONGEST_TICK_S), now
        for slot in list(self.slots):
            if slot.worker:
                slot.silent_s += tick_s
                for message in slot.worker.poll():
                    slot.silent_s = 0.0
                    yield from self._handle(slot, message)
                yield from self._check_deadlines(slot)
            elif not slot.problem:
                self._launch(slot)

    def _launch(self, slot: Slot) -> None:
        slot.worker, slot.killed, slot.silent_s = slot.launch(self._setup, slot.device), False, 0.0

    def _handle(self, slot: Slot, message: object) -> Messages:
        match message:
            case Exited(cause):
                yield from self._reap(slot, cause)
            case _ if slot.killed:
                pass
            case DeviceFound():
                self._place(slot, message)
            case Done() if not slot.ready:
                slot.ready, slot.problem = True, ""
                log.info("Worker ready on %s", slot.found and slot.found.name)
            case Failed(text, traceback, fatal) if fatal or not slot.ready:
                if traceback:
                    log.error("A worker failed.\n%s", traceback.rstrip())
                yield from self._kill(slot, text)
            case Done() | Failed():
                yield from self._end_job(slot, message)
                yield from self._release(slot)
            case _ if slot.kill_at is None:
                yield slot.job_id, message

    def _place(self, slot: Slot, found: DeviceFound) -> None:
        # A CPU is not pinned: to name it would say that the user chose it.
        slot.found, slot.device = found, found.gpu or slot.device
        if self._every_gpu and found.gpu:
            self._every_gpu = False
            self.slots = [*self.slots, *map(Slot, found.other_gpus)][: self._max_slots]

    def _check_deadlines(self, slot: Slot) -> Messages:
        if not slot.worker or slot.killed or slot.state == "idle":
            return
        patience = self._hang_s or (CPU_HANG_S if slot.found and not slot.found.gpu else HANG_S)
        if not slot.ready:  # loading models reports no progress
            patience = max(patience, HANG_S)
        if time.monotonic() > (slot.kill_at or math.inf):
            yield from self._kill(slot, "The job was cancelled.")
        elif slot.silent_s > patience:
            yield from self._kill(
                slot,
                f"The worker made no progress for {patience:g} seconds and was stopped. "
                "Try again; if the machine is merely slow, give it a larger --hang-after.",
            )

    def _kill(self, slot: Slot, reason: str) -> Messages:
        assert slot.worker
        slot.worker.kill()
        if not slot.ready:
            slot.problem = reason
        slot.killed, slot.ready = True, False
        yield from self._end_job(slot, Failed(reason))

    def _reap(self, slot: Slot, cause: str) -> Messages:
        assert slot.worker
        slot.worker.reap()
        if not slot.killed:
            log.info("%s", cause)
            if not slot.ready:
                slot.problem = cause
            yield from self._end_job(slot, self._after_death(slot.job_id, cause))
        slot.worker, slot.ready = None, False
        yield from self._release(slot)
        if slot.problem:
            yield None, Dropout(slot.problem)

    def _after_death(self, job_id: str | None, cause: str) -> Retry | Failed:
        if job_id:
            self._deaths[job_id] += 1
            if self._deaths[job_id] < ATTEMPTS:
                return Retry(f"{cause} Trying again.")
        return Failed(
            f"{cause} That happened {ATTEMPTS} times. Close other programs on that machine or choose a lower "
            "quality, and run `orbitmesh doctor` there."
        )

    def _end_job(self, slot: Slot, outcome: Done | Failed | Retry) -> Messages:
        if slot.job_id:
            cancelled = slot.kill_at is not None
            if cancelled or not isinstance(outcome, Retry):
                self._deaths.pop(slot.job_id, None)
            if not cancelled:
                yield slot.job_id, outcome

    def _release(self, slot: Slot) -> Messages:
        job_id, slot.job_id, slot.kill_at = slot.job_id, None, None
        if job_id:
            yield job_id, Released()
