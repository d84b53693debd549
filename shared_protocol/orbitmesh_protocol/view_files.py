"""Views as ordinary files: which of an artist's files hold an orbit, and a view folder as one ZIP archive."""

import io
import json
import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PureWindowsPath

import numpy as np

from .errors import OrbitmeshError
from .job_spec import BLOB_BYTES, MAX_VIEWS

TRANSFORMS_NAMES = ("transforms.json", "transforms_train.json")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".tga", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".psd")
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi")
MAX_FILES = 4 * MAX_VIEWS  # frames may lie beside their full-size pictures, or depth and normal maps

_HEAD_BYTES = 4096
_WEBP_ANIMATION_FLAG = 0x02


def is_orbit(path: Path) -> bool:
    """Whether this is a folder, a transforms.json, a video or an animation, rather than one picture."""
    if path.is_dir() or path.suffix.lower() in (".json", *VIDEO_SUFFIXES):
        return True
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    if head.startswith(b"GIF8"):
        return b"NETSCAPE2.0" in head  # the extension that makes it loop
    if head[8:16] == b"WEBPVP8X":
        return any(flags & _WEBP_ANIMATION_FLAG for flags in head[20:21])
    return head.startswith(b"\x89PNG") and b"acTL" in head.partition(b"IDAT")[0]


def inner_parts(written: str) -> tuple[str, ...]:
    """A path from any system, without the parts that could lead out of a folder."""
    return tuple(part for part in PureWindowsPath(written).parts if part != ".." and not PureWindowsPath(part).anchor)


def zip_files(files: Mapping[str, bytes]) -> bytes:
    """Not compressed, since pictures already are, and the same bytes for the same files."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, data in files.items():
            writer.writestr(zipfile.ZipInfo(name), data)
    return archive.getvalue()


def unzip_files(data: bytes) -> dict[str, bytes]:
    """The pictures and JSON files of an archive from anywhere, by name. Its limits are checked first."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            wanted = (".json", *PICTURE_SUFFIXES)
            members = [member for member in archive.infolist() if member.filename.lower().endswith(wanted)]
            _check_amount(len(members), sum(member.file_size for member in members), "The archive")
            if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
                raise NotImplementedError  # zipfile inflates the other methods without a bound
            return {member.filename: archive.open(member).read(member.file_size) for member in members}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, NotImplementedError):
        raise OrbitmeshError("The archive of views is damaged, or is not a plain ZIP file. Send it again.") from None


def zip_folder(path: Path) -> bytes:
    """A view folder, given as itself or by its transforms.json. Files that cannot be views stay behind."""
    folder = path if path.is_dir() else path.parent
    try:
        described = [folder / name for name in TRANSFORMS_NAMES] if path.is_dir() else [path]
        transforms = next(filter(Path.is_file, described), None)
        pictures = list(islice(_candidates(folder, transforms), MAX_FILES + 1))
        files = {file.relative_to(folder).as_posix(): file for file in sorted(pictures)}
        if transforms:
            files[TRANSFORMS_NAMES[0]] = transforms
        if not pictures:
            raise OrbitmeshError(f"{folder} holds no views. Choose a folder of numbered frames such as 00.png.")
        _check_amount(len(files), sum(file.stat().st_size for file in files.values()), str(folder))
        return zip_files({name: file.read_bytes() for name, file in files.items()})
    except OSError as error:
        raise OrbitmeshError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def _candidates(folder: Path, transforms: Path | None) -> Iterator[Path]:
    """The numbered pictures, or those that `transforms` may mean."""
    named = _named_files(transforms) if transforms else []
    stems = {name.lower() for parts in named for name in (parts[-1], PureWindowsPath(parts[-1]).stem)}
    for below in {(), *(parts[start:-1] for parts in named for start in range(len(parts)))}:
        home = folder.joinpath(*below)
        for file in home.iterdir() if home.is_dir() else ():
            wanted = file.stem.lower() in stems if transforms else re.search("[0-9]", file.stem)
            if wanted and file.suffix.lower() in PICTURE_SUFFIXES and not file.name.startswith(".") and file.is_file():
                yield file


def _named_files(transforms: Path) -> list[tuple[str, ...]]:
    _check_amount(1, transforms.stat().st_size, str(transforms))
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        frames = json.loads(transforms.read_bytes())["frames"][: MAX_VIEWS + 1]
        paths = [frame[key] for frame in frames for key in ("file_path", "full_path") if key in frame]
        return list(filter(None, map(inner_parts, paths)))
    raise OrbitmeshError(f'{transforms} has no list of "frames", each with a "file_path".')


def _check_amount(count: int, size: int, name: str) -> None:
    if count > MAX_FILES or size > BLOB_BYTES:
        raise OrbitmeshError(f"{name} is past the limit of {MAX_FILES:,} files or {BLOB_BYTES >> 30} GiB for views.")


@dataclass(frozen=True, eq=False)
class ViewFiles:
    """A job's `view_folder`, for a client that has no image library."""

    pngs: list[bytes]  # each view with its alpha, at the largest size that it has
    camera_to_world: np.ndarray  # [views, 4, 4]
    fov_deg: float

    @classmethod
    def from_bytes(cls, data: bytes) -> "ViewFiles":
        files = unzip_files(data)
        try:
            fields = json.loads(files[TRANSFORMS_NAMES[0]])
            pngs = [files[frame.get("full_path", frame["file_path"])] for frame in fields["frames"]]
            poses = np.array([frame["transform_matrix"] for frame in fields["frames"]], float).reshape(len(pngs), 4, 4)
            return cls(pngs, poses, math.degrees(fields["camera_angle_x"]))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise OrbitmeshError("The job's views are damaged. Fetch them again.") from None
