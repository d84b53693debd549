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
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Generic, Self, TypeVar

from . import messages as m
from .errors import OrbitmeshError
from .keys import Address, LocalServer, default_home
from .messages import PIECE_BYTES, Blob, Job, JobSpec, Refused
from .options import MeshOptions, ViewOptions
from .orbit import Orbit
from .session import Exchange, Session

TICK_S = 0.002
POLL_S = 0.1
WINDOW = 6  # pieces under way at once, so that a distant server is not waited for after each

T = TypeVar("T")
Steps = Generator[None, None, T]  # yields whenever it can do no more in this tick


def new_job_id() -> str:
    return uuid.uuid4().hex


class Call(Generic[T]):
    """Something under way. `fraction` follows an upload or a download from 0 to 1."""

    def __init__(self, steps: Callable[["Call[T]"], Steps[T]]) -> None:
        self.done = False
        self.error: OrbitmeshError | None = None
        self.fraction = 0.0
        self._value: T
        self._steps = steps(self)

    def result(self) -> T:
        """The outcome once `done`. Raises `error` if there is one."""
        if self.error:
            raise self.error
        return self._value

    def abandon(self) -> None:
        """Stops asking. What the server has already received stands: to be rid of a job, cancel or delete it."""
        if not self.done:
            self._steps.close()
            self.done, self.error = True, OrbitmeshError("The request was abandoned.")

    def _advance(self) -> None:
        try:
            next(self._steps)
        except StopIteration as stop:
            self.done, self.fraction, self._value = True, 1.0, stop.value
        except OrbitmeshError as error:
            self.done, self.error = True, error


class Client(Session):
    """Talks to the backend at `address`, or with None to this account's, wherever and whenever that starts.

    See `connected`, `fault`, `problem`, `address`, and `server` (the ServerInfo, refreshed every second).
    `jobs` holds the newest Job that any call has brought, by id.
    """

    def __init__(self, address: Address | None = None, home: Path | None = None) -> None:
        super().__init__(address, home or default_home())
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
        views_of: str | None = None,
        orbit: Orbit | None = None,
        view_options: ViewOptions | None = None,
        mesh_options: MeshOptions | None = None,
        name: str = "",
        note: str = "",
        job_id: str | None = None,
    ) -> Call[Job]:
        """Uploads and queues a job; done once the server has it on disk. Give one source:

        - `picture`, an image file's bytes, with `orbit` and `view_options`, and `mesh_options` unless views will do;
        - `viewset`, from `pack_views`, with `mesh_options`;
        - `views_of`, the id of a job that has made views, with `mesh_options`.

        `name` is cut to 200 characters; `note` may have 2,000. Pass a `new_job_id()` to know the id at once.
        """

        def steps(call: Call[Job]) -> Steps[Job]:
            spec = JobSpec(
                picture=(yield from self._describe(picture)),
                viewset=(yield from self._describe(viewset)),
                views_of=views_of,
                orbit=orbit,
                view_options=view_options,
                mesh_options=mesh_options,
                name=name[: m.NAME_CHARACTERS],
                note=note,
            )
            request = m.Submit(job_id or new_job_id(), spec)
            while True:
                try:
                    return (yield from self._job(request))
                except Refused as refusal:
                    if refusal.code != "upload_missing" or not spec.upload:
                        raise
                yield from self._upload(call, request.job_id, spec.upload, picture or viewset or b"")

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

    def list_jobs(self) -> Call[list[Job]]:
        """All of the server's jobs, newest first, each with its name, note and options in `spec`."""

        def steps(_: Call[list[Job]]) -> Steps[list[Job]]:
            jobs: list[Job] = []
            while True:
                page = yield from self._reply(self._ask(m.ListJobs(jobs[-1].number if jobs else None)), m.JobPage)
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

            yield from self._pieces(0, blob.size, lambda offset: m.Get(job_id, blob, offset), m.Piece, take)
            if data.tell() != blob.size or digest.hexdigest() != blob.sha256:
                raise OrbitmeshError("A file from the backend is damaged. Fetch it again, or run the job again.")
            return data.getvalue()

        return self._start(steps)

    def cancel(self, job_id: str) -> Call[Job]:
        """Ends a queued or running job. Views that it has made stay available."""
        return self._start(lambda _: self._job(m.Cancel(job_id)))

    def finish(self, job_id: str) -> Call[Job]:
        """Asks for the best mesh so far. Refused until `Job.can_finish`."""
        return self._start(lambda _: self._job(m.Finish(job_id)))

    def mark_fetched(self, job_id: str) -> Call[Job]:
        """Says that the result is safely stored. Until then the server never drops it; afterwards only for room."""
        return self._start(lambda _: self._job(m.Fetched(job_id)))

    def delete(self, job_id: str) -> Call[None]:
        """Removes a job and its files from the server, cancelling it first if need be."""

        def steps(_: Call[None]) -> Steps[None]:
            yield from self._reply(self._ask(m.Delete(job_id)), m.Done)
            self.jobs.pop(job_id, None)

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

    def _describe(self, data: bytes | None) -> Steps[Blob | None]:
        if data is None:
            return None
        digest = hashlib.sha256()
        for offset in range(0, len(data), PIECE_BYTES):
            digest.update(data[offset : offset + PIECE_BYTES])
            if self._out_of_time():
                yield
        return Blob(len(data), digest.hexdigest())

    def _pieces(
        self, start: int, end: int, request: Callable[[int], object], kind: type[T], take: Callable[[T], None]
    ) -> Steps[None]:
        offsets = iter(range(start, end, PIECE_BYTES))
        window: deque[Exchange] = deque()
        try:
            while True:
                while len(window) < WINDOW and (offset := next(offsets, None)) is not None:
                    window.append(self._ask(request(offset)))
                if not window:
                    return
                if self._out_of_time():
                    yield
                take((yield from self._reply(window.popleft(), kind)))
        finally:
            for exchange in window:
                exchange.wanted = False

    def _upload(self, call: Call[Job], job_id: str, blob: Blob, data: bytes) -> Steps[None]:
        def piece(offset: int) -> m.Put:
            return m.Put(job_id, blob, offset, data[offset : offset + PIECE_BYTES])

        def take(stored: m.Stored) -> None:
            call.fraction = stored.received / blob.size

        stored = yield from self._reply(self._ask(m.Put(job_id, blob, 0, b"")), m.Stored)
        try:
            yield from self._pieces(stored.received, blob.size, piece, m.Stored, take)
        except Refused as refusal:
            if refusal.code != "out_of_order":  # a piece was lost or the server restarted: the caller goes round again
                raise
