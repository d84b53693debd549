"""What a client asks of a job: where it starts, what it changes, and where it ends."""

import re
from dataclasses import dataclass

from .errors import OrbitmeshError
from .options import ELEVATION_DEG, MeshOptions, ViewOptions, check_number
from .orbit import FRAMES, Orbit, check_place

BLOB_BYTES = 1024**3
NAME_CHARACTERS = 200
NOTE_CHARACTERS = 2000
ID_DIGITS = 32
MAX_VIEWS = 400
MAX_UPLOADS = MAX_VIEWS + FRAMES + 1  # every view painted, a picture at every other camera, the source and a mesh

_VIEW_SOURCES = ("viewset", "views_of", "views_file", "example")
_MASTER_SOURCES = ("master", "master_of")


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
class AlsoSpec:
    """One more picture of the object, and its place on the path."""

    azimuth_deg: float
    elevation_deg: float | None  # None is the first picture's
    picture: Blob

    def __post_init__(self) -> None:
        check_place(self.azimuth_deg, self.elevation_deg)


@dataclass(frozen=True)
class PaintedSpec:
    """A square picture that takes a view's place."""

    view: int
    picture: Blob


@dataclass(frozen=True)
class JobSpec:
    """What was asked for. There is one source: a picture, views in one of four forms, or a master in one of two."""

    picture: Blob | None = None
    viewset: Blob | None = None  # from `pack_views`
    views_of: str | None = None  # an earlier job's id
    orbit: Orbit | None = None
    view_options: ViewOptions | None = None
    mesh_options: MeshOptions | None = None  # None stops after the views
    name: str = ""  # shown in lists, and nothing more
    note: str = ""  # the client's own; the server only hands it back

    views_file: Blob | None = None  # a video, an animation, or a ZIP of a view folder
    elevation_deg: float | None = None  # of a `views_file` that has no cameras
    example: bool = False  # the server's example orbit
    master: Blob | None = None
    master_of: str | None = None  # an earlier job's id

    as_is: bool = False  # the picture is a mended cut-out
    cutout_only: bool = False
    also: tuple[AlsoSpec, ...] = ()
    painted: tuple[PaintedSpec, ...] = ()
    skip: tuple[int, ...] | None = None  # all the views to leave out; None keeps the source's choice
    redraw: tuple[int, ...] = ()
    onto: Blob | None = None  # from `OwnMesh.to_bytes`
    dense: bool = False  # the prop is the master's own surface

    def __post_init__(self) -> None:
        sources = self._given("picture", *_VIEW_SOURCES, *_MASTER_SOURCES)
        if len(sources) != 1:
            raise OrbitmeshError("A job starts from exactly one of a picture, views and a master.")
        if self.earlier_job is not None:
            check_job_id(self.earlier_job)
        if self.picture:
            self._check_drawing()
        elif self.bakes:
            self._check_baking()
        else:
            self._check_changes()
        if not self.views_file:
            self._refuse(("elevation_deg",), "has no file of views")
        if not self.mesh_options:
            self._refuse(("onto", "dense"), "makes no mesh")
        if self.dense:
            self._refuse(("onto",), "gives the dense surface")
        if len(self.also) >= FRAMES:
            raise OrbitmeshError(f"A job takes at most {FRAMES - 1} more pictures.")
        if len(self.name) > NAME_CHARACTERS or len(self.note) > NOTE_CHARACTERS:
            raise OrbitmeshError(
                f"A job's name may have {NAME_CHARACTERS} characters, and its note {NOTE_CHARACTERS:,}."
            )

    @property
    def earlier_job(self) -> str | None:
        return self.master_of if self.views_of is None else self.views_of

    @property
    def bakes(self) -> bool:
        """Whether it starts from a master."""
        return bool(self._given(*_MASTER_SOURCES))

    @property
    def makes_views(self) -> bool:
        """Whether it will have views of its own to show, drawn, read from a file or changed."""
        news = self._given("picture", "views_file", "example", "also", "painted", "skip", "redraw")
        return not self.cutout_only and bool(news or not self.mesh_options)

    @property
    def pictures(self) -> list[Blob]:
        """The uploads that are image files."""
        others = [each.picture for each in self.also] + [each.picture for each in self.painted]
        return [self.picture, *others] if self.picture else others

    @property
    def uploads(self) -> list[Blob]:
        files = (*self.pictures, self.viewset, self.views_file, self.master, self.onto)
        return list(dict.fromkeys(blob for blob in files if blob))

    def _given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) != getattr(JobSpec, name)]

    def _refuse(self, names: tuple[str, ...], reason: str) -> None:
        if given := self._given(*names):
            raise OrbitmeshError(f"A job that {reason} takes no {' or '.join(given)}.")

    def _check_drawing(self) -> None:
        self._refuse(("painted", "skip", "redraw"), "starts from a picture")
        if self.cutout_only:
            self._refuse(("mesh_options", "also", "as_is"), "ends at the cut-out")
        elif self.orbit and self.view_options:
            self.orbit.through([(also.azimuth_deg, also.elevation_deg) for also in self.also])
        else:
            raise OrbitmeshError("A job that starts from a picture needs an orbit and view options.")

    def _check_baking(self) -> None:
        drawing = ("orbit", "view_options", "as_is", "cutout_only", "also", "painted", "skip", "redraw")
        self._refuse(drawing, "starts from a master")
        if not self.mesh_options:
            raise OrbitmeshError("A job that starts from a master needs mesh options.")

    def _check_changes(self) -> None:
        self._refuse(("as_is", "cutout_only") + ("orbit",) * (not self.views_file), "starts from these views")
        if bool(self.redraw) != bool(self.view_options):
            raise OrbitmeshError("A job that starts from views takes view options if it redraws some, and only then.")
        if self.elevation_deg is not None:
            check_number("elevation", self.elevation_deg, ELEVATION_DEG, whole=False)
        for numbers in (self.skip or (), self.redraw, [each.view for each in self.painted]):
            for view in numbers:
                check_number("view's number", view, (0, MAX_VIEWS - 1))
            if len(set(numbers)) < len(numbers):
                raise OrbitmeshError("A list of views names one of them twice.")
