"""Every request and reply of the protocol, and the records that they carry. docs/protocol.md is the specification."""

import re
from dataclasses import dataclass, field

from .errors import OrbitmeshError
from .options import MeshOptions, ViewOptions
from .orbit import Orbit

PIECE_BYTES = 256 * 1024
BLOB_BYTES = 1024**3
NAME_CHARACTERS = 200
NOTE_CHARACTERS = 2000
ID_DIGITS = 32


def is_id(text: str) -> bool:
    return bool(re.fullmatch(f"[0-9a-f]{{{ID_DIGITS}}}", text))


def check_job_id(job_id: str) -> None:
    if not is_id(job_id):
        raise OrbitmeshError(f"A job id is {ID_DIGITS} lower-case hexadecimal digits.")


@dataclass(frozen=True)
class Blob:
    """Names a run of bytes that travels in pieces."""

    size: int
    sha256: str

    def __post_init__(self) -> None:
        if not 0 < self.size <= BLOB_BYTES:
            raise OrbitmeshError(f"A file must hold from 1 to {BLOB_BYTES:,} bytes; this one has {self.size:,}.")
        if not re.fullmatch(r"[0-9a-f]{64}", self.sha256):
            raise OrbitmeshError("A SHA-256 is 64 lower-case hexadecimal digits.")


@dataclass(frozen=True)
class JobSpec:
    """What was asked for. The source is a picture, uploaded views, or the views of an earlier job."""

    picture: Blob | None = None
    viewset: Blob | None = None
    views_of: str | None = None
    orbit: Orbit | None = None
    view_options: ViewOptions | None = None
    mesh_options: MeshOptions | None = None  # None stops after the views
    name: str = ""  # shown in lists, and nothing more
    note: str = ""  # the client's own; the server only hands it back

    def __post_init__(self) -> None:
        if sum(source is not None for source in (self.picture, self.viewset, self.views_of)) != 1:
            raise OrbitmeshError("A job starts from exactly one of a picture, uploaded views and an earlier job.")
        if self.picture and not (self.orbit and self.view_options):
            raise OrbitmeshError("A job that starts from a picture needs an orbit and view options.")
        if not self.picture and (self.orbit or self.view_options or not self.mesh_options):
            raise OrbitmeshError("A job that starts from views takes mesh options, and no orbit or view options.")
        if self.views_of is not None:
            check_job_id(self.views_of)
        if len(self.name) > NAME_CHARACTERS or len(self.note) > NOTE_CHARACTERS:
            raise OrbitmeshError(
                f"A job's name may have {NAME_CHARACTERS} characters, and its note {NOTE_CHARACTERS:,}."
            )

    @property
    def upload(self) -> Blob | None:
        return self.picture or self.viewset


@dataclass(frozen=True)
class Job:
    """All that is known of a job at one moment. Its blobs appear as they are made, and `Client.download` gets them."""

    id: str
    spec: JobSpec
    number: int = 0  # counts up in the order of acceptance
    created: float = 0.0  # seconds since 1970
    state: str = "queued"  # then "running", then one of "done", "failed" and "cancelled"
    ahead: int = 0  # while queued: the jobs that go first, running ones included
    stage: str = ""  # while running: "download", "load", "cutout", "views", "coarse", "fine" or "asset"
    done: int = 0  # of `total` in this stage: bytes for a download, otherwise steps
    total: int = 0
    fraction: float = 0.0  # of the whole job
    seconds_left: float | None = None  # for the whole job, or for the download while there is one
    finishing: bool = False  # it was told to finish now, so its prop is rougher than its quality
    error: str = ""  # why it failed, worded for the user
    notices: tuple[str, ...] = ()
    cutout: Blob | None = None  # PNG with alpha: the framed picture
    views: tuple[Blob, ...] = ()  # JPEG on white, to look at; the last is the picture's viewpoint
    sheet: Blob | None = None  # JPEG: all the views, seven to a row
    viewset: Blob | None = None  # the views with alpha and cameras, lossless, for `unpack_views`
    previews: tuple[Blob, ...] = ()  # for `Prop.from_bytes`, oldest first
    props: tuple[Blob, ...] = ()  # for `Prop.from_bytes`, LOD0 first
    fetched: bool = False  # its owner has said that it stored the result
    owner: str = ""  # the client that submitted it; with none, it is everyone's

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")

    def belongs_to(self, client: str) -> bool:
        return self.owner in ("", client)

    @property
    def can_finish(self) -> bool:
        """Whether there is a shape yet, so that "finish now" means something."""
        return self.state == "running" and self.stage in ("coarse", "fine", "asset")

    @property
    def blobs(self) -> list[Blob]:
        made = (self.cutout, self.sheet, self.viewset, *self.views, *self.previews, *self.props)
        return [blob for blob in made if blob]


@dataclass(frozen=True)
class Device:
    """One worker."""

    name: str  # such as "NVIDIA GeForce RTX 4090" or "CPU"; empty until the worker has found out
    state: str  # "starting", "idle", "busy" or "failed"
    problem: str = ""  # why it failed, or why it is a CPU that nobody asked for


@dataclass(frozen=True)
class WeightsStatus:
    model: str
    status: str  # "ready"; "download": the first job fetches them; "login": accept the licence and log in first
    page: str  # where the licence is accepted


@dataclass(frozen=True)
class Limits:
    upload_bytes: int
    picture_pixels: int
    queue_length: int
    quota_bytes: int


# Requests. Each is safe to repeat.


@dataclass(frozen=True)
class Hello:
    """Answered by ServerInfo."""


@dataclass(frozen=True)
class ListJobs:
    """Answered by JobPage: up to `count` of the newest jobs that are numbered below `before`."""

    before: int | None = None
    prefix: str = ""  # of their ids
    count: int = 4  # what a client can decode within one tick


@dataclass(frozen=True)
class Stop:
    """Answered by Done. The key is in a file that only the server's own account can read."""

    key: str


@dataclass(frozen=True)
class ClientRequest:
    client: str = field(default="", kw_only=True)  # tells colleagues apart, and is no secret

    def __post_init__(self) -> None:
        if self.client and not is_id(self.client):
            raise OrbitmeshError(f"A client id is {ID_DIGITS} lower-case hexadecimal digits.")


@dataclass(frozen=True)
class Clear(ClientRequest):
    """Deletes some of the client's cancelled and failed jobs. Answered by Cleared."""

    everyones: bool = False


@dataclass(frozen=True)
class JobRequest(ClientRequest):
    job_id: str

    def __post_init__(self) -> None:
        super().__post_init__()
        check_job_id(self.job_id)


@dataclass(frozen=True)
class Put(JobRequest):
    """A piece of the upload for a job that is yet to be submitted. Answered by Stored."""

    blob: Blob
    offset: int
    data: bytes


@dataclass(frozen=True)
class Submit(JobRequest):
    """Answered by Job once it is on disk. The client chooses the id."""

    spec: JobSpec


@dataclass(frozen=True)
class Status(JobRequest):
    """Answered by Job."""


@dataclass(frozen=True)
class Get(JobRequest):
    """Answered by Piece."""

    blob: Blob
    offset: int
    length: int = PIECE_BYTES


@dataclass(frozen=True)
class Cancel(JobRequest):
    """Answered by Job."""


@dataclass(frozen=True)
class Finish(JobRequest):
    """Stop optimising and build the asset from the shape so far. Answered by Job."""


@dataclass(frozen=True)
class Fetched(JobRequest):
    """The owner has stored the result, so the server may drop it when it needs room. Answered by Job."""


@dataclass(frozen=True)
class Delete(JobRequest):
    """Answered by Done."""


# Replies, besides Job.


@dataclass(frozen=True)
class ServerInfo:
    instance: str  # changes when the server restarts
    version: str
    devices: tuple[Device, ...]
    weights: tuple[WeightsStatus, ...]
    limits: Limits

    def weights_of(self, model: str) -> WeightsStatus | None:
        return next((weights for weights in self.weights if weights.model == model), None)


@dataclass(frozen=True)
class JobPage:
    jobs: tuple[Job, ...]
    more: bool


@dataclass(frozen=True)
class Cleared:
    jobs: int
    freed_bytes: int
    more: bool


@dataclass(frozen=True)
class Stored:
    received: int


@dataclass(frozen=True)
class Piece:
    data: bytes


@dataclass(frozen=True)
class Done:
    pass


@dataclass(frozen=True)
class Refusal:
    code: str
    text: str


class Refused(OrbitmeshError):
    """A Refusal as an exception. `code` is for programs: "unknown_job", "queue_full", "quota" and so on."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(text)
        self.code = code


REQUESTS = (Hello, ListJobs, Stop, Put, Submit, Status, Get, Cancel, Finish, Fetched, Delete, Clear)
REPLIES = (ServerInfo, JobPage, Job, Cleared, Stored, Piece, Done, Refusal)
