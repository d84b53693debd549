"""Sends jobs, follows them, and brings their results into the file that asked for them.

All of this is plain Python, because undo rolls Blender's own data back.
"""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import bpy

from orbitmesh_protocol.call import Steps
from orbitmesh_protocol.client import Call, Client, new_job_id
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Blob, Job, Refused
from orbitmesh_protocol.prop import Prop

from . import history, mesh_import, previews
from .arrival import Arrival

QUEUE_FULL_RETRY_S = 2.0
_SOURCE_GONE = (
    "The job that this one starts from is not on this backend. It has been deleted, dropped for room, "
    "or made on another."
)


@dataclass(eq=False)
class Entry:
    """One row of the job list."""

    id: str
    name: str
    submit: Callable[[Client, str], Call[Job]] | None = None  # set until the backend has accepted the job
    job: Job | None = None
    scene: int | None = None  # the session_uid of the scene that awaits the result; None leaves it on offer
    arrival: Arrival = field(default_factory=mesh_import.NewProp)
    asked: bool = False  # the artist pressed Import, or the like
    remark: str = ""  # on how the result landed
    error: str = ""  # one of our own, as opposed to the job's
    waiting: str = ""  # why a result is being held back
    last_preview: Blob | None = None  # the newest that has been dealt with
    previewed: bool = False  # one has been put in the scene
    call: Call[Job] | None = None  # its upload or its watch
    downloads: dict[Blob, Call[bytes]] = field(default_factory=dict)
    landing: Steps[None] | None = None  # from when the downloads are complete

    @property
    def active(self) -> bool:
        return self.submit is not None or (self.job is not None and not self.job.ended)

    @property
    def transferred(self) -> float:
        """How much of its upload, or of its downloads, has arrived."""
        calls: list[Call] = [self.call] if self.submit and self.call else list(self.downloads.values())
        return sum(call.fraction for call in calls) / max(len(calls), 1)

    def release(self) -> None:
        """Stops bringing anything into the scene. The job goes on, and its result stays on offer."""
        for download in self.downloads.values():
            download.abandon()
        self.scene, self.asked, self.waiting, self.downloads, self.landing = None, False, "", {}, None


class Jobs:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.entries: dict[str, Entry] = {}  # oldest first
        self._replies: list[tuple[Call, Callable[[Call], None]]] = []
        self._listed_instance: str | None = None
        self._send_at = 0.0

    def add(
        self, name: str, scene: bpy.types.Scene, arrival: Arrival, read: Callable[[], dict] = dict, **spec: Any
    ) -> Entry:
        """Queues a job. `read` adds to `spec` when its turn comes, so a large folder is never all in memory."""

        def submit(client: Client, job_id: str) -> Call[Job]:
            return client.submit(name=name, job_id=job_id, **spec, **read())

        entry = Entry(new_job_id(), name, submit, scene=scene.session_uid, arrival=arrival)
        self.entries[entry.id] = entry
        return entry

    def refresh(self) -> None:
        """Reads the backend's whole list, with the jobs of earlier runs of Blender and of other clients."""
        known = [entry.id for entry in self.entries.values() if entry.job]

        def merge(call: Call[list[Job]]) -> None:
            if call.error:
                return
            listed = {job.id: job for job in reversed(call.result())}
            for job_id in set(known) - set(listed):
                self._forget(job_id)
            stored = {job.id: self.entries.get(job.id) or Entry(job.id, job.spec.name) for job in listed.values()}
            self.entries = stored | self.entries
            for job in listed.values():
                self.entries[job.id].job = self.client.jobs.get(job.id, job)

        self._replies.append((self.client.list_jobs(), merge))

    def cancel(self, entry: Entry) -> None:
        if entry.submit:
            self.delete(entry)
        else:
            self._tell(entry, self.client.cancel(entry.id))

    def finish(self, entry: Entry) -> None:
        self._tell(entry, self.client.finish(entry.id))

    def fetch(self, entry: Entry, scene: bpy.types.Scene, arrival: Arrival | None = None) -> None:
        """With no `arrival`, one that is under way goes ahead, and otherwise the job's prop is added."""
        if arrival or entry.scene is None:
            entry.release()
            entry.arrival = arrival or mesh_import.NewProp()
        entry.scene, entry.asked, entry.error = scene.session_uid, True, ""

    def delete(self, entry: Entry) -> None:
        self._forget(entry.id)
        self.client.delete(entry.id)

    def is_own(self, entry: Entry) -> bool:
        """As opposed to a colleague's, on a backend that several accounts share."""
        return entry.job is None or self.client.owns(entry.job)

    def with_views(self, job: Job) -> Job:
        """A job that builds from unchanged views has no pictures of them. This is the one that has, if it is listed."""
        others = (each.job for each in self.entries.values() if each.job and each.job.viewset == job.viewset)
        return job if job.view_folder else next((other for other in others if other.view_folder), job)

    def unsuccessful(self) -> list[Entry]:
        """This account's cancelled and failed jobs, and the pictures that could not be sent."""
        ended = [entry for entry in self.entries.values() if not entry.active]
        return [
            each for each in ended if not each.job or (each.job.state != "done" and each.job.owner == self.client.id)
        ]

    def clear(self) -> None:
        for entry in self.unsuccessful():
            self._forget(entry.id)
        self._replies.append((self.client.clear(), lambda _: self.refresh()))

    def awaited(self) -> list[Entry]:
        """The unfinished jobs whose results will land in this file."""
        return [entry for entry in self.entries.values() if entry.active and entry.scene is not None]

    def release_all(self) -> None:
        for entry in self.entries.values():
            entry.release()

    def tick(self) -> None:
        answered = [reply for reply in self._replies if reply[0].done]
        self._replies = [reply for reply in self._replies if reply not in answered]
        for call, then in answered:
            then(call)
        server = self.client.server
        if server and server.instance != self._listed_instance:
            self.refresh()
        self._listed_instance = server.instance if server else None

        # Each account's jobs run in order, so only its oldest unfinished ones can change: one a worker, and the next.
        watches_each = len(server.devices) + 1 if server else 0
        watched: Counter[str] = Counter()
        may_send = time.monotonic() >= self._send_at
        for entry in list(self.entries.values()):
            try:
                if entry.submit:
                    if may_send:
                        self._send(entry, entry.submit)
                    may_send = False
                elif entry.job:
                    self._follow(entry, watch=watched[entry.job.owner] < watches_each)
                    watched[entry.job.owner] += entry.active
                    if entry.scene is not None:
                        self._deliver(entry, entry.job)
            except OrbitmeshError as error:
                entry.release()
                entry.submit, entry.call, entry.error = None, None, str(error)

    def _forget(self, job_id: str) -> None:
        if entry := self.entries.pop(job_id, None):
            entry.release()
            if entry.call:
                entry.call.abandon()

    def _tell(self, entry: Entry, call: Call[Job]) -> None:
        def note_refusal(answered: Call[Job]) -> None:
            entry.error = str(answered.error or "")

        self._replies.append((call, note_refusal))

    def _send(self, entry: Entry, submit: Callable[[Client, str], Call[Job]]) -> None:
        call = entry.call = entry.call or submit(self.client, entry.id)
        if not call.done:
            return
        entry.call = None
        code = call.error.code if isinstance(call.error, Refused) else ""
        if code == "queue_full":
            self._send_at = time.monotonic() + QUEUE_FULL_RETRY_S
        elif code == "unknown_job":
            raise OrbitmeshError(_SOURCE_GONE)
        else:
            entry.job, entry.submit = call.result(), None

    def _follow(self, entry: Entry, watch: bool) -> None:
        entry.job = self.client.jobs.get(entry.id, entry.job)
        if entry.call and entry.call.done:
            if isinstance(entry.call.error, Refused) and entry.call.error.code == "unknown_job":
                self._forget(entry.id)
            entry.call.result()
            entry.call = None
        elif watch and entry.active and not entry.call:
            entry.call = self.client.watch(entry.id)

    def _deliver(self, entry: Entry, job: Job) -> None:
        scene, blobs = _scene(entry), entry.arrival.blobs(job) if job.ended else ()
        if scene is None or (job.ended and not blobs):
            entry.release()
        elif job.ended:
            if files := self._downloaded(entry, blobs):
                entry.landing = entry.landing or self._land(entry, job, files)
                next(entry.landing, None)
        elif entry.arrival.shows_previews and job.previews and job.previews[-1] != entry.last_preview:
            self._deliver_preview(entry, job, scene)

    def _land(self, entry: Entry, job: Job, files: list[bytes]) -> Steps[None]:
        arrival = entry.arrival
        content = yield from arrival.read(files)
        while _must_wait(entry, job):
            yield
        scene = _scene(entry)
        entry.release()
        entry.remark = arrival.land(scene, job, content) or ""
        if arrival.stores_result:
            self.client.mark_fetched(job.id)
            # The views have served their purpose, unless their job has a prop of its own that is yet to be imported.
            source = self.client.jobs.get(job.spec.views_of or "")
            if source and not source.props:
                self.client.mark_fetched(source.id)

    def _deliver_preview(self, entry: Entry, job: Job, scene: bpy.types.Scene) -> None:
        # One that is under way is finished first, or a slow line would never show any.
        blob = next(iter(entry.downloads), job.previews[-1])
        if (files := self._downloaded(entry, (blob,))) and not _must_wait(entry, job):
            entry.last_preview, entry.downloads = blob, {}
            if entry.previewed and not previews.find(scene, job.id):
                return  # the artist deleted it
            with suppress(OrbitmeshError):  # a bad preview is no reason to give up on the prop
                mesh_import.show_preview(scene, job, Prop.from_bytes(files[0]))
                entry.previewed = True

    def _downloaded(self, entry: Entry, blobs: tuple[Blob, ...]) -> list[bytes]:
        """The blobs, once all have arrived; until then, none."""
        for blob in blobs:
            if blob not in entry.downloads:
                entry.downloads[blob] = self.client.download(entry.id, blob)
        downloads = [entry.downloads[blob] for blob in blobs]
        return [call.result() for call in downloads] if all(call.done for call in downloads) else []


def _scene(entry: Entry) -> Any:
    """Looked up afresh each time, because undo frees what Python holds. None if it has been deleted."""
    return next((scene for scene in bpy.data.scenes if scene.session_uid == entry.scene), None)


def _must_wait(entry: Entry, job: Job) -> bool:
    entry.waiting = history.obstacle(entry.asked, entry.arrival.replaced(_scene(entry), job))
    return bool(entry.waiting)
