"""Makes targets on a server. Each job's id is noted beside its output first, so that a rerun finds the job again."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from orbitmesh_protocol.call import Steps
from orbitmesh_protocol.client import new_job_id
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Job, Refused

from ..events import Notice, Progress
from ..jobs.job import JobPlan, MasterFile, Picture, Props
from ..jobs.resume import ResumePoint, SentJob, views_fingerprint
from ..jobs.target import Target
from ..runtime.failures import describe
from ..runtime.signals import Terminated
from .connection import SHORT_ID, Connection, last_words, result_of
from .fields import goal_fields, identity, source_fields
from .results import collect, follow

QUEUE_FULL_RETRY_S = 1.0


class RemoteRunner:
    """Ctrl+C cancels the jobs under way. After any other end of the command they go on."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._client = connection, connection.client
        self._under_way: dict[Target, Steps[None]] = {}
        self._job_ids: dict[Target, str] = {}
        self._sending = False  # one at a time, so that jobs keep their order and the first starts soonest

    def run(self, targets: Sequence[Target]) -> None:
        waiting, places = deque(targets), 1
        try:
            while waiting or self._under_way:
                if server := self._client.server:  # one job more than it can run keeps it busy while a result travels
                    places = len(server.devices) + 1
                if waiting and len(self._under_way) < places and not self._sending:
                    target = waiting.popleft()
                    self._under_way[target] = self._make(target)
                for target in list(self._under_way):
                    self._advance(target)
                if self._under_way:
                    self._connection.poll()
        except BaseException as error:
            for steps in self._under_way.values():
                steps.close()
            if isinstance(error, KeyboardInterrupt) and not isinstance(error, Terminated):
                with suppress(OrbitmeshError):
                    self._connection.complete(last_words(map(self._client.cancel, self._job_ids.values())))
            for sentence in filter(None, map(self._what_is_kept, self._job_ids.values())):
                error.add_note(sentence)
            raise

    def _advance(self, target: Target) -> None:
        try:
            return next(self._under_way[target])
        except StopIteration:
            failure = None
        except Exception as error:
            failure = f"{describe(error)} {self._what_is_kept(self._job_ids.get(target, ''))}".rstrip()
        del self._under_way[target]
        self._job_ids.pop(target, None)
        target.settle(failure)

    def _make(self, target: Target) -> Steps[None]:
        plan, client = target.plan(), self._client
        resume = ResumePoint(target.output, plan)
        target.report(Progress("send", 0, 1))
        self._sending = True
        try:
            job_id = yield from self._find_or_submit(target, plan, resume)
        finally:
            self._sending = False
        job = yield from follow(client, job_id, target.report)
        if plan.keeps_master and job.master:
            target.deliver((yield from collect(client, job, MasterFile)))
        target.deliver((yield from collect(client, job, plan.end)))
        del self._job_ids[target]
        # The output is saved, so the server may also drop the earlier jobs that were meant for it.
        yield from last_words(map(client.mark_fetched, {job_id, *(sent.id for sent in resume.jobs)}))
        resume.clear()

    def _find_or_submit(self, target: Target, plan: JobPlan, resume: ResumePoint) -> Steps[str]:
        source, goal = source_fields(plan.start, plan.recipe), goal_fields(plan)
        sent = SentJob(new_job_id(), plan.recipe.fingerprint(identity(source | goal)), views_fingerprint(plan))
        earlier = yield from self._earlier_jobs(resume)
        for record, job in earlier:
            if record.fingerprint == sent.fingerprint and job.state in ("queued", "running", "done"):
                target.report(Notice("Taking up the job that an earlier run left on the backend."))
                self._job_ids[target] = job.id
                return job.id

        if views := resume.views():
            source = source_fields(views, plan.recipe)
        for record, job in earlier:
            job = yield from result_of(self._client.cancel(job.id))  # if it still runs, this run replaces its output
            if job.views and plan.end is Props and record.views_fingerprint == sent.views_fingerprint != "":
                source = {"views_of": job.id}
        if "picture" not in source and isinstance(plan.start, Picture):
            target.report(Notice("Going on from the views that an earlier run drew."))

        before, self._job_ids[target] = resume.jobs, sent.id
        try:
            resume.note_jobs((*before, sent))
        except OrbitmeshError as error:
            target.report(Notice(f"A rerun will not find this job. {error}"))
        try:
            yield from self._submit(target, sent.id, source | goal)
        except Refused:
            resume.note_jobs(before)
            raise
        return sent.id

    def _earlier_jobs(self, resume: ResumePoint) -> Steps[list[tuple[SentJob, Job]]]:
        found = []
        for record in resume.jobs:
            with suppress(Refused):  # it never arrived, was deleted, or went to another backend
                found.append((record, (yield from result_of(self._client.status(record.id)))))
        return found

    def _submit(self, target: Target, job_id: str, spec: dict[str, Any]) -> Steps[Job]:
        while True:
            try:
                return (yield from result_of(self._client.submit(**spec, name=target.name, job_id=job_id)))
            except Refused as refusal:
                if refusal.code != "queue_full":
                    raise
            target.report(Progress("queue", 0, 1))
            due = time.monotonic() + QUEUE_FULL_RETRY_S
            while time.monotonic() < due:
                yield

    def _what_is_kept(self, job_id: str) -> str:
        job = self._client.jobs.get(job_id)
        if not job or (job.ended and not (job.props or job.views)):
            return ""
        what = "job continues" if not job.ended else "mesh is kept" if job.props else "views are kept"
        output = "prop.glb" if job.props or (job.spec.mesh_options and not job.ended) else "FOLDER"
        backend = "" if self._connection.is_local else " --backend ADDRESS"
        fetch = f"orbitmesh jobs fetch {job.id[:SHORT_ID]} -o {output}{backend}"
        return f"The {what} on the backend: run this command again, or `{fetch}`."
