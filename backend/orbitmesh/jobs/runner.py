"""Makes targets with a pool of this process's own, on this machine or on a Ray cluster."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Notice, Progress, Report
from ..render.viewset import ViewSet
from ..runtime.failures import describe
from ..runtime.signals import uninterrupted
from .job import CutoutFile, JobPlan, MasterFile, Product, Props
from .pool import POLL_S, Dropout, Pool, Retry
from .resume import ResumePoint
from .target import Target
from .worker import Failed


@dataclass(eq=False)
class _Attempt:
    """A target that has begun."""

    target: Target
    plan: JobPlan
    resume: ResumePoint
    views: ViewSet | None = None  # drawn, and not yet part of a saved result
    shortfall: str | None = None

    def keep(self, views: ViewSet) -> None:
        self.views, self.plan = views, replace(self.plan, start=views)

    def what_is_kept(self) -> str:
        with uninterrupted():
            views, self.views = self.views, None
            return self.resume.hand_over(views) if views else ""


class PoolRunner:
    """`report` gets what belongs to no target, such as the download of weights."""

    def __init__(self, pool: Pool, report: Report) -> None:
        self._pool, self._report = pool, report
        self._begun: dict[str, _Attempt] = {}
        self._to_start: deque[str] = deque()

    def run(self, targets: Sequence[Target]) -> None:
        waiting = deque(targets)
        try:
            while waiting or self._begun:
                while (slot := self._pool.idle_slot) and (self._to_start or waiting):
                    if self._to_start:
                        job_id = self._to_start.popleft()
                        self._pool.start(slot, job_id, self._begun[job_id].plan)
                    else:
                        self._begin(waiting.popleft())
                for source, message in self._poll():
                    if source is None:
                        self._on_worker(message)
                    elif source in self._begun:
                        self._on_job(source, message)
                time.sleep(POLL_S)
        except BaseException as error:
            with uninterrupted():
                self._poll()
                for sentence in filter(None, [attempt.what_is_kept() for attempt in self._begun.values()]):
                    error.add_note(sentence)
            raise

    def _poll(self) -> list[tuple[str | None, object]]:
        """Takes hold of new views at once, so that no interrupt falls between their arrival and their keeping."""
        with uninterrupted():
            messages = list(self._pool.poll())
            for source, message in messages:
                attempt = self._begun.get(source or "")
                if attempt and isinstance(message, ViewSet) and attempt.plan.end is not ViewSet:
                    attempt.keep(message)
        return messages

    def _begin(self, target: Target) -> None:
        try:
            plan = target.plan()
            attempt = _Attempt(target, plan, ResumePoint(target.output, plan))
        except (OrbitmeshError, OSError) as error:
            return target.settle(describe(error))
        if views := attempt.resume.views():
            attempt.keep(views)
            target.report(Notice("Going on from the views that an earlier run drew."))
        self._begun[str(target.output)] = attempt
        self._to_start.append(str(target.output))

    def _on_worker(self, message: object) -> None:
        match message:
            case Dropout(text) if self._pool.all_failed:
                raise OrbitmeshError(text)
            case Dropout(text):
                self._report(Notice(f"A worker dropped out. {text}"))
            case Progress() | Notice():
                self._report(message)

    def _on_job(self, job_id: str, message: object) -> None:
        attempt = self._begun[job_id]
        match message:
            case Progress() | Notice():
                attempt.target.report(message)
            case Retry(text):
                attempt.target.report(Notice(text))
                self._to_start.append(job_id)
            case Failed(text):
                self._settle(job_id, text)
            case CutoutFile() | ViewSet() | Props() if isinstance(message, attempt.plan.end):
                self._deliver(job_id, message)
            case MasterFile():
                attempt.plan = replace(attempt.plan, start=message)
                self._deliver_master(attempt, message)
            case ViewSet():
                try:
                    attempt.resume.keep_views(message)
                except OrbitmeshError as error:
                    attempt.target.report(Notice(f"The views are in memory only. {error}"))

    def _deliver_master(self, attempt: _Attempt, master: MasterFile) -> None:
        """A master that cannot be written fails the target, but only once its prop is safe."""
        try:
            attempt.target.deliver(master)
        except OrbitmeshError as error:
            attempt.shortfall = f"The prop is written, but not its master. {error}"

    def _deliver(self, job_id: str, product: Product) -> None:
        attempt = self._begun[job_id]
        try:
            attempt.target.deliver(product)
        except Exception as error:
            return self._settle(job_id, describe(error))
        attempt.views = None
        attempt.resume.clear()
        self._settle(job_id, attempt.shortfall)

    def _settle(self, job_id: str, failure: str | None) -> None:
        attempt = self._begun.pop(job_id)
        attempt.target.settle(failure and f"{failure} {attempt.what_is_kept()}".rstrip())
