"""The one client, for Blender and the command line. It starts no Python thread, and `tick` never blocks.

    client = Client()                   # this account's server; or Client(Address.parse(line))
    call = client.submit(picture=png, orbit=orbit, view_options=ViewOptions(), mesh_options=MeshOptions())
    client.tick()                       # from a timer, until call.done
    job = call.result()                 # raises OrbitmeshError if the server refused
    watch = client.watch(job.id)        # keeps client.jobs[job.id] fresh until the job ends
    data = client.download(job.id, client.jobs[job.id].props[0])    # another Call
    client.mark_fetched(job.id)         # only once the result is safe

A call never times out: it waits through any outage, which `client.problem` describes, until it is abandoned.
"""

import hashlib
import io
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from . import messages as m
from .call import Call, Steps
from .errors import OrbitmeshError
from .job_spec import NAME_CHARACTERS, AlsoSpec, Blob, JobSpec, PaintedSpec
from .keys import Address, LocalServer, client_id, default_home
from .messages import PIECE_BYTES, Job, Refused
from .session import Exchange, Session

TICK_S = 0.002
POLL_S = 0.1
WINDOW = 6  # pieces under way at once, so that a distant server is not waited for after each
# Pieces grow while they come quickly and shrink when they do not, so that none outlasts the silence limit.
FIRST_PIECE_BYTES = 16 * 1024
SMALLEST_PIECE_BYTES = 4 * 1024
QUICK_PIECE_S, SLOW_PIECE_S = 1.0, 4.0

T = TypeVar("T")


def new_job_id() -> str:
    return uuid.uuid4().hex


class Client(Session):
    """Talks to the backend at `address`, or with None to this account's, wherever and whenever that starts.

    See `connected`, `fault`, `problem`, `address`, and `server` (the ServerInfo, refreshed every second).
    `jobs` holds the newest Job that any call has brought, by id. `id` names this account to the server.
    """

    def __init__(self, address: Address | None = None, home: Path | None = None) -> None:
        super().__init__(address, home or default_home())
        self.id = client_id(self._home)
        self.jobs: dict[str, Job] = {}
        self._calls: deque[Call] = deque()
        self._deadline = 0.0
        self._cut_short = False  # the last tick left work that needs no reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Abandons all calls and closes the sockets. Jobs go on running on the server."""
        while self._calls:
            self._calls.pop().abandon()
        super().close()

    @property
    def busy(self) -> bool:
        """Whether any call is under way, so that a timer should tick often."""
        return any(not call.done for call in self._calls)

    def owns(self, job: Job) -> bool:
        """Whether this account may finish the job early and mark it as fetched."""
        return job.belongs_to(self.id)

    def tick(self) -> None:
        """Does about 2 ms of whatever is due. Failures land in calls and in `problem`; none is raised."""
        started = time.monotonic()
        self._deadline = started + TICK_S
        self._receive(started + TICK_S / 2)
        for _ in range(len(self._calls)):
            call = self._calls.popleft()
            if not call.done:
                call._advance()
            if not call.done:
                self._calls.append(call)
            if self._out_of_time():
                break
        self._send(time.monotonic() + TICK_S / 4)

    def wait(self, call: Call[T], timeout: float | None = None) -> T:
        """Blocks until `call` is done and returns its result. For scripts and tests, never for Blender's interface."""
        started = time.monotonic()
        while True:
            self.tick()
            if call.done:
                return call.result()
            if timeout is not None and time.monotonic() - started > timeout:
                call.abandon()
                raise OrbitmeshError(self.problem or f"The backend did not finish within {timeout:g} seconds.")
            self.idle()

    def idle(self, seconds: float = 0.02) -> None:
        if not self._cut_short:
            super().idle(seconds)
        self._cut_short = False

    def submit(
        self,
        *,
        picture: bytes | None = None,
        viewset: bytes | None = None,
        views_file: bytes | None = None,
        master: bytes | None = None,
        also: Iterable[tuple[float, float | None, bytes]] = (),
        painted: Mapping[int, bytes] | None = None,
        onto: bytes | None = None,
        skip: Iterable[int] | None = None,
        redraw: Iterable[int] = (),
        name: str = "",
        job_id: str | None = None,
        **fields: Any,
    ) -> Call[Job]:
        """Uploads and queues a job; done once the server has it on disk.

        The keywords are `JobSpec`'s, with a file's bytes for each blob. `also` holds an azimuth, an elevation or None,
        and a picture for each, and `painted` a picture by view. `name` is cut to 200 characters.
        Pass a `new_job_id()` to know the id at once.
        """
        files = {"picture": picture, "viewset": viewset, "views_file": views_file, "master": master, "onto": onto}
        others, paintings = list(also), dict(painted or {})
        fields |= {
            "skip": None if skip is None else tuple(sorted(set(skip))),
            "redraw": tuple(sorted(set(redraw))),
            "name": name[:NAME_CHARACTERS],
        }

        def steps(call: Call[Job]) -> Steps[Job]:
            uploads: dict[Blob, bytes] = {}
            for field, data in files.items():
                if data is not None:
                    fields[field] = yield from self._describe(data, uploads)
            also_specs, painted_specs = [], []
            for azimuth_deg, elevation_deg, data in others:
                also_specs.append(AlsoSpec(azimuth_deg, elevation_deg, (yield from self._describe(data, uploads))))
            for view, data in paintings.items():
                painted_specs.append(PaintedSpec(view, (yield from self._describe(data, uploads))))
            spec = JobSpec(**fields, also=tuple(also_specs), painted=tuple(painted_specs))
            request = m.Submit(job_id or new_job_id(), spec, client=self.id)
            while True:
                try:
                    return (yield from self._job(request))
                except Refused as refusal:
                    if refusal.code != "upload_missing" or not uploads:
                        raise
                sent, total = 0, sum(blob.size for blob in uploads)
                for blob, data in uploads.items():
                    yield from self._upload(call, request.job_id, blob, data, sent, total)
                    sent += blob.size

        return self._start(steps)

    def status(self, job_id: str) -> Call[Job]:
        """The job as it is now."""
        return self._start(lambda _: self._job(m.Status(job_id)))

    def watch(self, job_id: str) -> Call[Job]:
        """Keeps `jobs[job_id]` fresh. Done when the job has ended in any way: look at its `state` and `error`."""

        def steps(_: Call[Job]) -> Steps[Job]:
            while not (job := (yield from self._job(m.Status(job_id)))).ended:
                due = time.monotonic() + POLL_S
                while time.monotonic() < due:
                    yield
            return job

        return self._start(steps)

    def list_jobs(self, prefix: str = "", page_jobs: int = m.ListJobs.count) -> Call[list[Job]]:
        """The jobs whose ids start with `prefix`, newest first. Larger pages save round trips, and lengthen ticks."""

        def steps(_: Call[list[Job]]) -> Steps[list[Job]]:
            jobs: list[Job] = []
            while True:
                request = m.ListJobs(jobs[-1].number if jobs else None, prefix, page_jobs)
                page = yield from self._reply(self._ask(request), m.JobPage)
                jobs += page.jobs
                self.jobs.update((job.id, job) for job in page.jobs)
                if not page.more or not page.jobs:
                    return jobs

        return self._start(steps)

    def download(self, job_id: str, blob: Blob) -> Call[bytes]:
        """One of the job's blobs, checked against its size and SHA-256."""

        def steps(call: Call[bytes]) -> Steps[bytes]:
            # At its full size from the start: growing would copy all that has come, within one tick.
            data, digest = io.BytesIO(bytes(blob.size)), hashlib.sha256()

            def take(piece: m.Piece) -> None:
                data.write(piece.data)
                digest.update(piece.data)
                call.fraction = data.tell() / blob.size

            yield from self._pieces(0, blob.size, partial(m.Get, job_id, blob), m.Piece, take)
            if data.tell() != blob.size or digest.hexdigest() != blob.sha256:
                raise OrbitmeshError("A file from the backend is damaged. Fetch it again, or run the job again.")
            return data.getvalue()

        return self._start(steps)

    def cancel(self, job_id: str) -> Call[Job]:
        """Ends a queued or running job. Views that it has made stay available."""
        return self._start(lambda _: self._job(m.Cancel(job_id, client=self.id)))

    def finish(self, job_id: str) -> Call[Job]:
        """Asks for the best mesh so far. Refused until `Job.can_finish`, and to all but the job's owner."""
        return self._start(lambda _: self._job(m.Finish(job_id, client=self.id)))

    def mark_fetched(self, job_id: str) -> Call[Job]:
        """Says that the result is safely stored. The server drops a job, for room, only once its owner has said so."""
        return self._start(lambda _: self._job(m.Fetched(job_id, client=self.id)))

    def delete(self, job_id: str) -> Call[None]:
        """Removes a job and its files from the server, cancelling it first if need be."""

        def steps(_: Call[None]) -> Steps[None]:
            yield from self._reply(self._ask(m.Delete(job_id)), m.Done)
            self.jobs.pop(job_id, None)

        return self._start(steps)

    def clear(self, everyones: bool = False) -> Call[m.Cleared]:
        """Deletes this account's cancelled and failed jobs with their views, or with `everyones` all such jobs."""

        def steps(_: Call[m.Cleared]) -> Steps[m.Cleared]:
            total = m.Cleared(0, 0, more=True)
            while total.more:
                some = yield from self._reply(self._ask(m.Clear(everyones, client=self.id)), m.Cleared)
                total = m.Cleared(total.jobs + some.jobs, total.freed_bytes + some.freed_bytes, some.more)
            return total

        return self._start(steps)

    def stop_server(self) -> Call[None]:
        """Stops the server if it runs on this account. Its jobs carry on when it is next started."""

        def steps(_: Call[None]) -> Steps[None]:
            record = LocalServer.read(self._home)
            exchange = self._ask(m.Stop(record.stop_key if record else ""))
            try:
                while exchange.reply is None:
                    if self.fault in ("no_server", "not_listening"):
                        return
                    yield
                yield from self._reply(exchange, m.Done)
            finally:
                exchange.wanted = False

        return self._start(steps)

    def _start(self, steps: Callable[[Call[T]], Steps[T]]) -> Call[T]:
        self._calls.append(call := Call(steps))
        return call

    def _out_of_time(self) -> bool:
        late = time.monotonic() > self._deadline
        self._cut_short |= late
        return late

    def _reply(self, exchange: Exchange, kind: type[T]) -> Steps[T]:
        try:
            while exchange.reply is None:
                yield
        finally:
            exchange.wanted = False
        if isinstance(exchange.reply, m.Refusal):
            raise Refused(exchange.reply.code, exchange.reply.text)
        if not isinstance(exchange.reply, kind):
            raise OrbitmeshError("The backend gave an answer of the wrong kind. Update it and the add-on together.")
        return exchange.reply

    def _job(self, request: m.JobRequest) -> Steps[Job]:
        job = yield from self._reply(self._ask(request), Job)
        self.jobs[job.id] = job
        return job

    def _describe(self, data: bytes, uploads: dict[Blob, bytes]) -> Steps[Blob]:
        digest = hashlib.sha256()
        for offset in range(0, len(data), PIECE_BYTES):
            digest.update(data[offset : offset + PIECE_BYTES])
            if self._out_of_time():
                yield
        blob = Blob(len(data), digest.hexdigest())
        uploads[blob] = data
        return blob

    def _pieces(
        self, start: int, end: int, request: Callable[[int, int], object], kind: type[T], take: Callable[[T], None]
    ) -> Steps[None]:
        """Sends `request(offset, length)` for all from `start` to `end`, and passes the replies to `take` in order."""
        while start < end:  # once for each connection: a new one may be slower, so it begins with small pieces
            offset, length, hang_ups = start, FIRST_PIECE_BYTES, self._hang_ups
            window: deque[tuple[Exchange, int, float]] = deque()
            try:
                while start < end and hang_ups == self._hang_ups:
                    while len(window) < WINDOW and offset < end:
                        window.append((self._ask(request(offset, length)), offset + length, time.monotonic()))
                        offset += length
                    exchange, piece_end, asked_at = window[0]
                    if exchange.reply is None or self._out_of_time():
                        yield
                    if exchange.reply is not None:
                        take((yield from self._reply(window.popleft()[0], kind)))
                        start, length = piece_end, _next_length(length, time.monotonic() - asked_at)
            finally:
                for exchange, _, _ in window:
                    exchange.wanted = False

    def _upload(self, call: Call[Job], job_id: str, blob: Blob, data: bytes, sent: int, total: int) -> Steps[None]:
        def piece(offset: int, length: int) -> m.Put:
            return m.Put(job_id, blob, offset, data[offset : offset + length], client=self.id)

        def take(stored: m.Stored) -> None:
            call.fraction = (sent + stored.received) / total

        stored = yield from self._reply(self._ask(piece(0, 0)), m.Stored)
        try:
            yield from self._pieces(stored.received, blob.size, piece, m.Stored, take)
        except Refused as refusal:
            if refusal.code != "out_of_order":  # a piece was lost or the server restarted: the caller goes round again
                raise


def _next_length(length: int, round_trip_s: float) -> int:
    if round_trip_s < QUICK_PIECE_S:
        return min(2 * length, PIECE_BYTES)
    return max(length // 2, SMALLEST_PIECE_BYTES) if round_trip_s > SLOW_PIECE_S else length
