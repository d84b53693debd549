"""View sets from frames: generated ones, or those of a folder, an animation or a video."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.orbit import DEFAULT_ELEVATION_DEG, FOV_DEG, FRAMES, Orbit
from orbitmesh_protocol.view_files import TRANSFORMS_NAMES

from ..events import Notice, Report, ignore
from ..render.viewset import ViewSet
from .elevation import fit_static_orbit, static_cameras
from .frames import VIEWS, check_count, check_set_size, numbered_pictures, read_clip, read_pictures
from .matte import matte_orbit
from .picture import has_cutout
from .repeats import Repeats
from .transforms import Lens, read_transforms, to_square
from .view_folder import with_records, write_views

__all__ = ["check_views", "read_views", "set_skipped", "skip_views", "views_from_frames", "write_views"]

_MIN_OBJECT_PX = 4
_ELEVATION_SLACK_DEG = 5  # a given elevation further than this from the estimate gets a notice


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


def _fitted_cameras(
    frames: np.ndarray, fov_deg: float, elevation_deg: float | None, skip: Collection[int], report: Report
) -> np.ndarray:
    """Cameras for frames of unknown origin, which may turn either way or not be a static orbit at all."""
    rough = matte_orbit(frames, None)
    _refuse(_fault(rough, skip))
    fit = fit_static_orbit(rough, fov_deg)
    if not fit.is_static:
        misfit = "The frames do not look like one full turn at a constant elevation"
        if elevation_deg is None:
            raise OrbitmeshError(
                f"{misfit}. Give their path with --orbit or a transforms.json, "
                "or give --elevation to take them as one anyway."
            )
        report(Notice(f"{misfit}, so the mesh may be poor. Give their path with --orbit if you know it."))
        return static_cameras(elevation_deg, len(frames))
    if elevation_deg is None:
        elevation_deg = _announce(fit.elevation_deg, report)
    elif abs(elevation_deg - fit.elevation_deg) > _ELEVATION_SLACK_DEG:
        report(
            Notice(f"Using an elevation of {elevation_deg:g} degrees, though the frames suggest {fit.elevation_deg}.")
        )
    if fit.clockwise:
        report(Notice("The camera circles clockwise in these frames."))
    return static_cameras(elevation_deg, len(frames), fit.clockwise)


def _fault(rgba: np.ndarray, skipped: Collection[int] = ()) -> str | None:
    for view, frame in enumerate(rgba):
        if view in skipped:
            continue
        if np.count_nonzero(frame[..., 3] > 127) < _MIN_OBJECT_PX:
            return f"view {view} (of 0 to {len(rgba) - 1}) is blank."
        if not has_cutout(frame):
            return (
                f"view {view} (of 0 to {len(rgba) - 1}) has neither transparency nor a plain backdrop. "
                "Cut out photographs first; generated views that look like noise point to a faulty checkpoint."
            )
    return None


def check_views(views: ViewSet) -> None:
    """Refuses views from which no mesh can come."""
    _refuse(_fault(views.rgba, views.skipped))


def _refuse(fault: str | None) -> None:
    if fault:
        raise OrbitmeshError(f"The views show no object: {fault}")


def read_views(
    path: Path | str,
    elevation_deg: float | None = None,
    orbit: Orbit | None = None,
    report: Report = ignore,
    skip: Collection[int] = (),
    redraw: Collection[int] = (),
) -> ViewSet:
    """Reads a transforms.json or its folder, a folder of frames, or an animation or video of one turn.

    The views in `skip` are marked as skipped, and may be blank or ruined. So may those about to be redrawn.
    """
    path = Path(path)
    try:
        described = [path] if path.suffix.lower() == ".json" else [path / name for name in TRANSFORMS_NAMES]
        if transforms := next(filter(Path.is_file, described), None):
            if orbit is not None or elevation_deg is not None:
                report(Notice(f"Using the cameras in {transforms.name}, not the orbit or elevation given."))
            frames, cameras, fov_deg = read_transforms(transforms)
            check_set_size(*frames.shape[:2])
            views = with_records(ViewSet(frames, cameras, fov_deg), transforms, report)
        else:
            frames, fov_deg = _read_turn(path, orbit, report)
            check_set_size(*frames.shape[:2])
            if orbit:
                cameras = _orbit_cameras(orbit, len(frames))
            else:
                cameras = _fitted_cameras(frames, fov_deg, elevation_deg, {*skip, *redraw}, report)
            views = ViewSet(frames, cameras, fov_deg)
    except OSError as error:
        raise OrbitmeshError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    views = _matted(skip_views(views, skip), report)
    _refuse(_fault(views.rgba, {*views.skipped, *redraw}))
    return views


def _matted(views: ViewSet, report: Report) -> ViewSet:
    """Skipped views stay as they are, and have no say in the others' mattes."""
    kept = [view for view in range(len(views.rgba)) if view not in views.skipped]
    rgba = views.rgba.copy()
    rgba[kept] = matte_orbit(rgba[kept], views.camera_to_world[kept], report, views.fov_deg)
    return replace(views, rgba=rgba)


def skip_views(views: ViewSet, numbers: Iterable[int]) -> ViewSet:
    """Marks more views to be left out of the mesh and its textures. They are numbered as their files are, from 0."""
    skipped, last = views.skipped | set(numbers), len(views.rgba) - 1
    for view in sorted(skipped):
        if not 0 <= view <= last:
            raise OrbitmeshError(f"There is no view {view} to skip: the views are numbered 0 to {last}.")
    if last in skipped:
        raise OrbitmeshError(f"View {last} is the input view, which the others follow, so it cannot be skipped.")
    if (left := len(views.rgba) - len(skipped)) < VIEWS[0]:
        raise OrbitmeshError(f"Skipping these views leaves {left}, and a mesh needs at least {VIEWS[0]}. Skip fewer.")
    return replace(views, skipped=skipped)


def set_skipped(views: ViewSet, numbers: Iterable[int]) -> ViewSet:
    """Skips these views and no others. One that comes back is matted now, if it was read while skipped."""
    marked = skip_views(replace(views, skipped=frozenset()), numbers)
    bare = [view for view in views.skipped - marked.skipped if not has_cutout(views.rgba[view])]
    if not bare:
        return marked
    rgba = views.rgba.copy()
    rgba[bare] = _matted(marked, ignore).rgba[bare]
    return replace(marked, rgba=rgba)


def _read_turn(path: Path, orbit: Orbit | None, report: Report) -> tuple[np.ndarray, float]:
    """Square frames that came without cameras, and their field of view."""
    if path.is_dir():
        pictures = numbered_pictures(path)
        check_count(len(pictures), str(path))
        frames, _ = read_pictures(pictures)
    else:
        frames = read_clip(path)
    height, width = frames.shape[1:3]
    fov_deg = FOV_DEG
    if width != height:
        focal = min(width, height) / 2 / math.tan(math.radians(FOV_DEG / 2))
        frames, fov_deg = to_square(frames, [Lens((focal / width, focal / height))] * len(frames))
    fits_orbit = orbit is not None and len(frames) == FRAMES
    return frames if fits_orbit else _one_turn(frames, fov_deg, report), fov_deg


def _one_turn(frames: np.ndarray, fov_deg: float, report: Report) -> np.ndarray:
    """Without the frames that repeat a view: the way back, further turns, or the input view at both ends."""
    repeats = Repeats(frames)
    count = repeats.outward()
    if count < len(frames):
        report(Notice(f"The frames play forwards and then backwards. Using the first {count} of {len(frames)}."))
    period, frames = repeats.period(count), frames[int(repeats.closes(count)) : count]

    def misfit(some: np.ndarray) -> float:
        return fit_static_orbit(matte_orbit(some, None), fov_deg).misfit

    # A plain box also repeats within one turn, so the outlines decide.
    if period < len(frames) and misfit(frames[-period:]) < misfit(frames):
        report(Notice(f"The frames go round more than once. Using the last {period} of {count}."))
        return frames[-period:]
    return frames
