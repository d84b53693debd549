"""The starting shape: the visual hull of the aligned views, hollowed by stereo."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from .align import AlignSettings, align
from .frames import Frames
from .hull import visual_hull
from .stereo import Depths, Sweep, fuse, match
from .visibility import depth_maps
from .volume import Volume

_GUIDE_VOXELS, _GUIDE_PX = 64**3, 144
_LENIENT, _STRICT = 0.03, 0.004  # how far one view may dissent, before and after alignment


@dataclass(frozen=True)
class CarveSettings:
    voxels: int
    sweeps: tuple[Sweep, ...]
    align_rounds: int = 2
    align: AlignSettings = AlignSettings()

    @property
    def parts(self) -> int:
        return 1 + self.align_rounds + len(self.sweeps)


def carve(
    frames: Frames, settings: CarveSettings, generator: torch.Generator, part_done: Callable[[Frames, Volume], bool]
) -> tuple[Frames, Volume, Depths | None]:
    """The aligned frames, the shape and the stereo depths. `part_done` returns True to stop early."""
    shape, found = visual_hull(frames, min(_GUIDE_VOXELS, settings.voxels), _LENIENT), None
    hurry = part_done(frames, shape)
    for _ in range(settings.align_rounds):
        if not hurry:
            frames = align(frames, depth_maps(frames.cameras, *shape.mesh(), _GUIDE_PX), settings.align, generator)
            shape = visual_hull(frames, min(_GUIDE_VOXELS, settings.voxels), _STRICT)
            hurry = part_done(frames, shape)
    hull = visual_hull(frames, settings.voxels, _STRICT)
    shape = hull.solid()
    for sweep in settings.sweeps:
        if not hurry:
            depths = depth_maps(frames.cameras, *shape.mesh(), min(sweep.size, frames.size) // 2)
            found = match(frames, hull, depths, sweep)
            shape = fuse(frames, hull, shape, found)
            hurry = part_done(frames, shape)
    return frames, shape, found
