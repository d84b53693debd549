"""Reads and checks the files that a command starts from."""

import re
from argparse import Namespace
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.orbit import Orbit
from orbitmesh_protocol.view_files import TRANSFORMS_NAMES, VIDEO_SUFFIXES

from ..events import Report, ignore
from ..inputs.also import Also
from ..inputs.picture import check_picture, read_file
from ..jobs.job import MasterFile, Picture, StoredMaster
from ..remote.connection import Connection
from ..render.viewset import ViewSet
from . import settings


def checked_picture(path: Path) -> bytes:
    if path.suffix.lower() in VIDEO_SUFFIXES:
        raise OrbitmeshError(f"{path} is a video, not a picture. If it shows an orbit, use `orbitmesh reconstruct`.")
    picture = read_file(path)
    check_picture(picture, str(path))
    return picture


def also_paths(args: Namespace) -> list[Path]:
    return [path for path, *_ in args.also or ()]


def _also(args: Namespace) -> tuple[Also, ...]:
    return tuple(Also(checked_picture(path), *place) for path, *place in args.also or ())


def read_pictures(args: Namespace, first: Path, orbit: Orbit) -> Picture:
    picture = Picture(checked_picture(first), _also(args), bool(args.as_is))
    orbit.through([each.place for each in picture.also])  # refuses two at one camera
    return picture


def read_given_views(args: Namespace, path: Path, report: Report) -> ViewSet:
    """With the cameras, the skipped views and the further pictures that the options give."""
    from ..inputs.references import add_pictures
    from ..inputs.views import read_views

    if path.suffix.lower() == ".json" or any((path / name).is_file() for name in TRANSFORMS_NAMES):
        settings.refuse(args, ("orbit", "elevation"), f"to {path}, which comes with its cameras")
    also, redraw = _also(args), getattr(args, "redraw", None) or ()
    views = read_views(path, *settings.given_cameras(args), report, args.skip or (), redraw)
    return add_pictures(views, also, report)


def read_master(args: Namespace) -> MasterFile | StoredMaster:
    """A file, or else on a server the job whose id starts so."""
    path: Path = args.source
    if args.backend is None or path.exists() or not re.fullmatch("[0-9a-f]+", str(path)):
        if data := read_file(path):
            return MasterFile(data)
        raise OrbitmeshError(f"{path} is empty, so it is not a master. Keep one with --master when you build a prop.")
    with Connection(args.backend, ignore) as connection:
        return StoredMaster(connection.find_job(str(path)).id)
