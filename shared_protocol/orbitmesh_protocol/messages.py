"""Every request and reply of the protocol, and the records that they carry. docs/protocol.md is the specification."""

from dataclasses import dataclass, field

from .errors import OrbitmeshError
from .job_spec import ID_DIGITS, Blob, JobSpec, check_job_id, is_id

PIECE_BYTES = 256 * 1024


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
    cutout: Blob | None = None  # PNG with alpha: the framed picture, or unframed if the job ends there
    views: tuple[Blob, ...] = ()  # JPEG on white, to look at; the last is the picture's viewpoint
    sheet: Blob | None = None  # JPEG: all the views, seven to a row
    viewset: Blob | None = None  # the views with alpha and cameras, lossless, for `unpack_views`
    previews: tuple[Blob, ...] = ()  # for `Prop.from_bytes`, oldest first
    props: tuple[Blob, ...] = ()  # for `Prop.from_bytes`, LOD0 first
    fetched: bool = False  # its owner has said that it stored the result
    owner: str = ""  # the client that submitted it; with none, it is everyone's
    view_folder: Blob | None = None  # ZIP: the views as PNG files with their cameras, for `ViewFiles.from_bytes`
    references: tuple[int, ...] = ()  # the views that are the artist's own
    skipped: tuple[int, ...] = ()
    suspects: tuple[int, ...] = ()  # the views that agree least with the rest, worst first
    master: Blob | None = None  # the dense surface and its material, to bake again
    given_views: Blob | None = None  # the packed views that it started from, before its changes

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
        singles = (self.cutout, self.sheet, self.viewset, self.view_folder, self.master)
        return [blob for blob in (*singles, *self.views, *self.previews, *self.props) if blob]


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
    """A piece of an upload for a job that is yet to be submitted. Answered by Stored."""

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
