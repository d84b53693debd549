"""View sets: made from frames, read from disk, written to a folder, and packed for the wire."""

import json
import math
import shutil
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import check_number
from orbitmesh_protocol.orbit import DEFAULT_ELEVATION_DEG, FOV_DEG, FRAMES, Orbit

from ..events import Notice, Report, ignore
from ..render.viewset import ViewSet
from ..runtime.files import check_writable
from .elevation import fit_static_orbit, static_cameras
from .frames import MIN_SIDE_PX, check_count, numbered_pictures, read_clip, read_pictures, side_limit
from .matte import matte_orbit
from .picture import has_cutout, on_white
from .transforms import NAMES, VERSION, VERSION_KEY, Lens, is_rigid, read_fields, read_transforms, to_square

PREVIEW = "preview.gif"

_HEADER = struct.Struct("<4sHHHd")  # magic, version, views, size, field of view
_MAGIC = b"OMVS"


def views_from_frames(
    frames: np.ndarray, orbit: Orbit | None, report: Report = ignore, elevation_deg: float | None = None
) -> ViewSet:
    """Mattes SV3D's RGB or RGBA frames. With no orbit they are a static one, whose elevation is estimated if not given.

    Frames that show no object are passed on as they are, for `check_views` to refuse.
    """
    if orbit is not None:
        cameras = _orbit_cameras(orbit, len(frames))
    else:
        if elevation_deg is None:
            rough = matte_orbit(frames, None)
            blank = _fault(rough)
            elevation_deg = DEFAULT_ELEVATION_DEG if blank else _announce(fit_static_orbit(rough).elevation_deg, report)
        cameras = static_cameras(elevation_deg, len(frames))
    return ViewSet(matte_orbit(frames, cameras, report), cameras)


def _orbit_cameras(orbit: Orbit, count: int) -> np.ndarray:
    if count != FRAMES:
        raise OrbitmeshError(f"The orbit has {FRAMES} cameras, but there are {count} frames. Leave the orbit out.")
    return orbit.camera_to_world()


def _announce(elevation_deg: float, report: Report) -> float:
    report(Notice(f"Estimated the camera's elevation from the frames: {elevation_deg:.1f} degrees."))
    return elevation_deg


def _fitted_cameras(frames: np.ndarray, fov_deg: float, elevation_deg: float | None, report: Report) -> np.ndarray:
    """Cameras for frames of unknown origin, which may turn either way or not be a static orbit at all."""
    rough = matte_orbit(frames, None)
    _refuse(_fault(rough))
    fit = fit_static_orbit(rough, fov_deg)
    if not fit.is_static:
        doubt = "The frames do not look like one full turn at a constant elevation"
        if elevation_deg is None:
            raise OrbitmeshError(
                f"{doubt}. Give their path with --orbit or a transforms.json, "
                "or give --elevation to take them as one anyway."
            )
        report(Notice(f"{doubt}, so the mesh may be poor. Give their path with --orbit if you know it."))
        return static_cameras(elevation_deg, len(frames))
    if elevation_deg is None:
        elevation_deg = _announce(fit.elevation_deg, report)
    elif abs(elevation_deg - fit.elevation_deg) > 5:
        report(
            Notice(f"Using an elevation of {elevation_deg:g} degrees, though the frames suggest {fit.elevation_deg}.")
        )
    if fit.clockwise:
        report(Notice("The camera circles clockwise in these frames."))
    return static_cameras(elevation_deg, len(frames), fit.clockwise)


def _fault(rgba: np.ndarray) -> str | None:
    for number, frame in enumerate(rgba, 1):
        if np.count_nonzero(frame[..., 3] > 127) < 4:
            return f"view {number} of {len(rgba)} is blank."
        if not has_cutout(frame):
            return (
                f"view {number} of {len(rgba)} has neither transparency nor a plain backdrop. "
                "Cut out photographs first; generated views that look like noise point to a faulty checkpoint."
            )
    return None


def check_views(views: ViewSet) -> None:
    """Refuses views from which no mesh can come."""
    _refuse(_fault(views.rgba))


def _refuse(fault: str | None) -> None:
    if fault:
        raise OrbitmeshError(f"The views show no object: {fault}")


def read_views(
    path: Path | str, elevation_deg: float | None = None, orbit: Orbit | None = None, report: Report = ignore
) -> ViewSet:
    """Reads a transforms.json or its folder, a folder of frames, or an animation or video of one turn."""
    path, cameras = Path(path), None
    try:
        described = [path] if path.suffix.lower() == ".json" else [path / name for name in NAMES]
        if transforms := next(filter(Path.is_file, described), None):
            if orbit is not None or elevation_deg is not None:
                report(Notice(f"Using the cameras in {transforms.name}, not the orbit or elevation given."))
            frames, cameras, fov_deg = read_transforms(transforms)
        else:
            frames, fov_deg = _read_turn(path, orbit)
    except OSError as error:
        raise OrbitmeshError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    _check_limits(*frames.shape[:2])
    if cameras is None:
        cameras = (
            _orbit_cameras(orbit, len(frames)) if orbit else _fitted_cameras(frames, fov_deg, elevation_deg, report)
        )
    views = ViewSet(matte_orbit(frames, cameras, report, fov_deg), cameras, fov_deg)
    check_views(views)
    return views


def _read_turn(path: Path, orbit: Orbit | None) -> tuple[np.ndarray, float]:
    """Square frames that came without cameras, and their field of view."""
    if path.is_dir():
        pictures = numbered_pictures(path)
        check_count(len(pictures), str(path))
        frames, _ = read_pictures(pictures)
    else:
        frames = read_clip(path)
    # Some tools put the input picture first as well as last.
    first, second, last = (on_white(frames[index]).astype(np.int16) for index in (0, 1, -1))
    fits_orbit = orbit is not None and len(frames) == FRAMES
    if not fits_orbit and np.abs(first - last).mean() < 0.2 * np.abs(first - second).mean():
        frames = frames[1:]
    height, width = frames.shape[1:3]
    focal = min(width, height) / 2 / math.tan(math.radians(FOV_DEG / 2))
    return (
        (frames, FOV_DEG)
        if width == height
        else to_square(frames, [Lens((focal / width, focal / height))] * len(frames))
    )


def _check_limits(count: int, size: int) -> None:
    check_count(count, "The view set")
    check_number("frame size in pixels", size, (MIN_SIDE_PX, side_limit(count)))


def _frame_names(count: int) -> list[str]:
    return [f"{view:02}.png" for view in range(count)]


def _earlier_files(folder: Path) -> list[str]:
    """What an earlier `write_views` left in the folder."""
    try:
        fields = read_fields(folder / NAMES[0])
    except (OSError, OrbitmeshError):
        return []
    names = [*_frame_names(len(fields["frames"])), PREVIEW, NAMES[0]] if VERSION_KEY in fields else []
    return [name for name in names if (folder / name).is_file()]


def check_views_folder(folder: Path, count: int = FRAMES) -> None:
    """Refuses, before the long work, a folder that cannot be written or whose own files would be overwritten."""
    check_writable(folder / NAMES[0])
    earlier = _earlier_files(folder)
    for name in (NAMES[0], PREVIEW, *_frame_names(count)):
        if name not in earlier and (folder / name).exists():
            raise OrbitmeshError(f"{folder} holds a {name} that orbitmesh did not write. Choose another folder.")


def write_views(views: ViewSet, folder: Path | str) -> None:
    """Writes 00.png and on, transforms.json and a preview. An earlier view set is replaced whole or not at all."""
    folder = Path(folder)
    check_views_folder(folder, len(views.rgba))
    existed = folder.exists()
    try:
        home = folder if existed else folder.parent
        home.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".views-", dir=home))
        new, old = staging / "new", staging / "old"
        try:
            names = _write_files(views, new)
            if existed:
                old.mkdir()
                away = [(folder / name, old / name) for name in _earlier_files(folder)]
                _move_all(away + [(new / name, folder / name) for name in names])
                shutil.rmtree(old, ignore_errors=True)
            else:
                new.rename(folder)
        finally:
            # If even putting them back failed, the earlier views stay here rather than being deleted.
            if not any(old.glob("*")):
                shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise OrbitmeshError(f"Cannot write views to {folder}: {error.strerror}.") from None


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(begun):
            if not source.exists():
                target.rename(source)
        raise


def _write_files(views: ViewSet, folder: Path) -> list[str]:
    folder.mkdir()
    names = _frame_names(len(views.rgba))
    for name, frame in zip(names, views.rgba, strict=True):
        Image.fromarray(frame).save(folder / name, compress_level=1)
    first, *rest = (Image.fromarray(on_white(frame)).quantize(method=Image.Quantize.FASTOCTREE) for frame in views.rgba)
    first.save(folder / PREVIEW, save_all=True, append_images=rest, duration=120, loop=0, optimize=False)
    poses = views.camera_to_world.tolist()
    frames = [{"file_path": name, "transform_matrix": pose} for name, pose in zip(names, poses, strict=True)]
    fields = {VERSION_KEY: VERSION, "camera_angle_x": math.radians(views.fov_deg), "frames": frames}
    (folder / NAMES[0]).write_text(json.dumps(fields, indent=1))
    return [NAMES[0], PREVIEW, *names]


def pack_views(views: ViewSet) -> bytes:
    """The view set as bytes, without loss."""
    count, size = views.rgba.shape[:2]
    body = views.camera_to_world.astype("<f8").tobytes() + views.rgba.tobytes()
    return _HEADER.pack(_MAGIC, VERSION, count, size, views.fov_deg) + zlib.compress(body, 1)


def unpack_views(data: bytes) -> ViewSet:
    """The inverse of `pack_views`, for bytes from anywhere: limits are checked before anything is inflated."""
    damaged = OrbitmeshError("The packed views are damaged. Send them again.")
    if len(data) < _HEADER.size or data[:4] != _MAGIC:
        raise damaged
    _, version, count, size, fov_deg = _HEADER.unpack_from(data)
    if version != VERSION:
        raise OrbitmeshError(
            f"The packed views are in format {version}, not {VERSION}. Update orbitmesh on both sides."
        )
    _check_limits(count, size)
    length, inflater = count * (16 * 8 + size * size * 4), zlib.decompressobj()
    try:
        body = inflater.decompress(memoryview(data)[_HEADER.size :], length + 1)
    except zlib.error:
        raise damaged from None
    if len(body) != length or not inflater.eof or inflater.unused_data or not 0 < fov_deg < 180:
        raise damaged
    cameras = np.frombuffer(body, "<f8", count * 16).reshape(count, 4, 4).copy()
    if not is_rigid(cameras):
        raise damaged
    rgba = np.frombuffer(body, np.uint8, offset=cameras.nbytes).reshape(count, size, size, 4).copy()
    return ViewSet(rgba, cameras, fov_deg)
