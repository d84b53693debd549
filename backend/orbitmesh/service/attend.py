"""The client as a script uses it: blocking, with progress passed to a `Report`."""

import time
from collections.abc import Callable
from typing import TypeVar

from orbitmesh_protocol.client import POLL_S, Call, Client
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Job, ServerInfo
from orbitmesh_protocol.prop import Prop

from ..events import Notice, Progress, Report
from ..render.viewset import ViewSet

T = TypeVar("T")
Save = Callable[[ViewSet | None, list[Prop]], None]

SHUT_OUT_S = 60.0  # a server that is stalled or restarting can fail a handshake as a wrong token does


class ShutOutError(OrbitmeshError):
    """The backend's token or protocol has changed, which no waiting mends."""


def reach(client: Client) -> ServerInfo:
    """Fails at once if the backend cannot be reached."""
    while True:
        client.tick()
        if client.server:
            return client.server
        if client.fault:
            raise OrbitmeshError(client.problem)
        client.idle()


class Attendant:
    """Waits through any outage, so `reach` the backend first."""

    def __init__(self, client: Client, report: Report) -> None:
        self._client, self._report = client, report
        self._progress: Progress | None = None
        self._said: set[str] = set()
        self._longest_queue = 0
        self._fault: str | None = None
        self._fault_at = 0.0

    def wait(self, call: Call[T], job_id: str = "") -> T:
        """Reports on `job_id` meanwhile, and does so regularly even with no news, so that the listener can raise."""
        client, reported_at = self._client, 0.0
        while True:
            client.tick()
            if call.done or time.monotonic() - reported_at > POLL_S / 2:
                reported_at = time.monotonic()
                if client.fault not in (self._fault, "lost"):  # a lost link is mended, or diagnosed, in a moment
                    self._fault, self._fault_at = client.fault, reported_at
                    self._report(Notice(f"{client.problem} Still trying." if client.fault else "The backend is back."))
                if self._fault in ("wrong_token", "version") and reported_at - self._fault_at > SHUT_OUT_S:
                    raise ShutOutError(client.problem)
                self._show(client.jobs.get(job_id))
            if call.done:
                return call.result()
            client.idle()

    def send(self, submission: Call[Job]) -> None:
        self._progress = Progress("send", 0, 1)
        self.wait(submission)

    def collect(self, job_id: str, save: Save, views_only: bool = False) -> None:
        """Waits for the job, and passes its mesh, or else its views, to `save`. Only then is it marked as fetched."""
        client = self._client
        job = self.wait(client.watch(job_id), job_id)
        views_only = views_only or not job.spec.mesh_options
        if views_only and job.viewset:
            from ..inputs.packed_views import unpack_views  # imports image libraries that a mesh has no need of

            save(unpack_views(self.wait(client.download(job_id, job.viewset))), [])
        elif job.props:
            save(None, [Prop.from_bytes(self.wait(client.download(job_id, blob))) for blob in job.props])
        else:
            raise OrbitmeshError(job.error or "The job was cancelled on the backend.")
        if not (views_only and job.props):
            self.try_to(client.mark_fetched(job_id))

    def try_to(self, call: Call[Job], seconds: float = 3.0) -> bool:
        """For a last word that is not worth waiting out an outage for."""
        try:
            self._client.wait(call, seconds)
        except OrbitmeshError:
            return False
        return True

    def _show(self, job: Job | None) -> None:
        if job:
            for text in job.notices:
                if text not in self._said:
                    self._said.add(text)
                    self._report(Notice(text))
            if job.state == "queued":
                self._longest_queue = max(self._longest_queue, job.ahead + 1)
                self._progress = Progress("queue", self._longest_queue - job.ahead - 1, self._longest_queue)
            elif job.state == "running" and job.total:
                self._progress = Progress(job.stage, job.done, job.total)
        if self._progress:
            self._report(self._progress)
