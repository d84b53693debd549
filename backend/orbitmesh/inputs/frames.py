"""The frames of an orbit, from picture files, an animation or a video."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import ImageSequence

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.job_spec import MAX_VIEWS
from orbitmesh_protocol.options import SIZE_PX, check_number
from orbitmesh_protocol.orbit import FRAMES
from orbitmesh_protocol.view_files import PICTURE_SUFFIXES, VIDEO_SUFFIXES

from .picture import MAX_PIXELS, decode_picture, open_picture, read_file, shrink, to_rgba

VIEWS = (4, MAX_VIEWS)
MIN_SIDE_PX = 16
MAX_SET_PIXELS = 64 * 1024**2
MAX_PICTURE_PX = 4096  # the side of a view's full-size picture


def check_count(count: int, name: str) -> None:
    if count < VIEWS[0]:
        raise OrbitmeshError(
            f"{name} holds {count} {'frame' if count == 1 else 'frames'}, and an orbit needs at least {VIEWS[0]}. "
            "To start from a single picture, use `orbitmesh generate`."
        )
    if count > VIEWS[1]:
        raise OrbitmeshError(f"{name} is past the limit of {VIEWS[1]} frames. Keep fewer, spread evenly over the turn.")


def side_limit(count: int) -> int:
    """The largest frame size in a set of `count` views."""
    return min(SIZE_PX[1], int((MAX_SET_PIXELS / count) ** 0.5))


def check_set_size(count: int, size: int) -> None:
    check_count(count, "The view set")
    check_number("frame size in pixels", size, (MIN_SIDE_PX, side_limit(count)))


def check_picture_sizes(sides: Sequence[int]) -> None:
    """Refuses full-size pictures that are too large, singly or together."""
    if max(sides, default=0) > MAX_PICTURE_PX or sum(side**2 for side in sides) > MAX_SET_PIXELS:
        raise OrbitmeshError(
            f"The views' full-size pictures are past the limit of {MAX_PICTURE_PX} pixels a side, "
            f"or of {MAX_SET_PIXELS >> 20} megapixels together. Scale them down."
        )


def numbered_pictures(folder: Path) -> list[Path]:
    """The folder's longest series of pictures whose names differ only in their numbers, in numeric order."""
    series: dict[tuple[str, ...], list[tuple[list[int], Path]]] = defaultdict(list)
    for path in folder.iterdir():
        parts = re.split(r"([0-9]+)", path.stem.lower())
        if (
            len(parts) > 1
            and path.suffix.lower() in PICTURE_SUFFIXES
            and not path.name.startswith(".")
            and path.is_file()
        ):
            series[tuple(parts[::2])].append(([int(number) for number in parts[1::2]], path))
    if not series:
        raise OrbitmeshError(
            f"{folder} holds no transforms.json and no numbered frames such as 00.png. "
            "Name the folder that holds the frames, or the GIF, WebP or MP4 file itself."
        )
    longest, *others = sorted(map(sorted, series.values()), key=len, reverse=True)
    if others and len(others[0]) == len(longest) >= VIEWS[0]:
        raise OrbitmeshError(
            f"{folder} holds two series of frames, starting at {longest[0][1].name} and {others[0][0][1].name}. "
            "Move one of them to another folder."
        )
    _check_numbering(longest, folder)
    return [path for _, path in longest]


def _check_numbering(series: list[tuple[list[int], Path]], folder: Path) -> None:
    """A lost or doubled frame would silently shift every camera after it."""
    steps = np.diff([numbers for numbers, _ in series], axis=0)
    if len(series) < VIEWS[0] or np.count_nonzero(steps.any(0)) > 1:
        return
    steps = steps.sum(1)
    for index in np.flatnonzero((steps != np.median(steps)) | (steps == 0))[:1]:
        raise OrbitmeshError(
            f"The frames in {folder} are not evenly numbered: {series[index][1].name} is followed by "
            f"{series[index + 1][1].name}. Restore the missing frame, or move the extra file away."
        )


def read_pictures(paths: Sequence[Path]) -> tuple[np.ndarray, tuple[int, int]]:
    """uint8 [views, height, width, 4] within the set's pixel limit, and the files' own width and height."""
    frames, shape = [], None
    for path in paths:
        frame = decode_picture(read_file(path), str(path))
        shape = shape or frame.shape
        if frame.shape != shape:
            raise OrbitmeshError(
                f"{path} is {frame.shape[1]}x{frame.shape[0]} pixels, but {paths[0].name} is {shape[1]}x{shape[0]}. "
                "All frames must have one size."
            )
        frames.append(shrink(frame, side_limit(len(paths))))
    return np.stack(frames), (frame.shape[1], frame.shape[0])


def read_clip(path: Path) -> np.ndarray:
    """uint8 [views, height, width, 4] from an animated picture or a video."""
    frames: list[np.ndarray] = []
    durations = []
    for frame, duration in _video(path) if path.suffix.lower() in VIDEO_SUFFIXES else _animation(path):
        frames.append(frame)
        durations.append(duration)
    order = _original_order(frames, np.array(durations))
    check_count(len(order), str(path))
    return np.stack([frames[index] for index in order])


def _original_order(frames: list[np.ndarray], durations: np.ndarray) -> np.ndarray:
    """Undoes what writers do to SV3D's 21 frames: GIF and WebP merge equal ones, and videos repeat them."""
    stored = np.arange(len(frames))
    if 1 < len(frames) < FRAMES and durations.min() > 0:
        repeats = np.rint(durations * FRAMES / durations.sum()).astype(int)
        if repeats.sum() == FRAMES and repeats.min() == 1 and np.ptp(durations / repeats) < 0.1 * durations.min():
            return np.repeat(stored, repeats)
    if len(frames) > FRAMES:
        change = np.abs(np.diff([frame[::4, ::4].astype(np.int16) for frame in frames], axis=0)).mean((1, 2, 3))
        moved = change > 0.2 * np.sort(change)[1 - FRAMES]
        if moved.sum() == FRAMES - 1:
            return stored[np.append(True, moved)]
    return stored


def _animation(path: Path) -> Iterator[tuple[np.ndarray, float]]:
    with open_picture(read_file(path), str(path)) as image:
        count = getattr(image, "n_frames", 1)
        check_count(count if count == 1 else max(count, VIEWS[0]), str(path))
        for frame in ImageSequence.Iterator(image):
            yield shrink(to_rgba(frame), side_limit(count)), frame.info.get("duration", 0)


def _video(path: Path) -> Iterator[tuple[np.ndarray, float]]:
    import av

    try:
        # Named demuxers keep FFmpeg from taking the file for a playlist and opening what that points to.
        with path.open("rb") as file, av.open(file, "r", options={"format_whitelist": "mov,matroska,avi"}) as video:
            if not video.streams.video:
                raise OrbitmeshError(f"{path} holds no video.")
            stream = video.streams.video[0]
            if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
                raise OrbitmeshError(f"{path} is past the limit of {MAX_PIXELS // 10**6} megapixels a frame.")
            packets = []
            for packet in video.demux(stream):
                packets.append(packet)
                check_count(max(len(packets) - 1, VIEWS[0]), str(path))
            count = len(packets) - 1  # the last packet only flushes the decoder
            if count < stream.frames or any(packet.is_corrupt for packet in packets):
                raise OrbitmeshError(f"{path} is truncated. Save or copy it again.")
            for frame in (frame for packet in packets for frame in packet.decode()):
                rgba = np.rot90(frame.to_ndarray(format="rgba"), round(frame.rotation / 90))
                yield shrink(rgba, side_limit(count)), 1
    except av.FFmpegError as error:
        raise OrbitmeshError(f"{path} is truncated or is not a video ({error.strerror}). Save it again.") from None
