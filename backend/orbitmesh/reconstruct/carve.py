"""The starting shape: the visual hull of the aligned views, hollowed by stereo."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from .align import AlignSettings, align, disagreement
from .frames import Frames
from .hull import visual_hull
from .stereo import Depths, Sweep, fuse, match
from .visibility import depth_maps
from .volume import Volume
from .walls import continue_walls

_GUIDE_VOXELS, _GUIDE_PX = 72**3, 144
_LENIENT, _STRICT = 0.03, 0.004  # how far one view may dissent, before and after alignment


@dataclass(frozen=True)
class CarveSettings:
    voxels: int
    rounds: int  # of aligning, then searching the whole hull; each gives the next a better shape to track on
    search: Sweep | None
    polish: tuple[Sweep, ...]
    align: AlignSettings = field(default_factory=AlignSettings)
    walls: bool = True
    doubt: bool = True

    @property
    def parts(self) -> int:
        return 1 + self.rounds + len(self.polish)


class Carved(NamedTuple):
    frames: Frames  # aligned
    shape: Volume
    depths: Depths | None
    doubt: float  # the views' remaining disagreement


def _swept(frames: Frames, hull: Volume, shape: Volume, sweep: Sweep, doubt: float) -> tuple[Volume, Depths]:
    found = match(frames, hull, depth_maps(frames.cameras, *shape.mesh(), min(sweep.size, frames.size) // 2), sweep)
    return fuse(frames, hull, shape, found, doubt), found


def carve(frames: Frames, settings: CarveSettings, seed: int, part_done: Callable[[Volume], bool]) -> Carved:
    """`part_done` returns True to stop early."""
    generator = torch.Generator().manual_seed(seed)
    guide_voxels = min(_GUIDE_VOXELS, settings.voxels)
    shape, found, doubt, settled = visual_hull(frames, guide_voxels, _LENIENT), None, 0.0, False
    hurry = part_done(shape)
    for index in range(settings.rounds):
        if not (hurry or settled):
            depths = depth_maps(frames.cameras, *shape.mesh(), _GUIDE_PX)
            frames, moved = align(frames, depths, settings.align, generator)
            settled = not moved or index == settings.rounds - 1
            doubt = disagreement(frames, generator) if settings.doubt else 0.0
            hull = visual_hull(frames, settings.voxels if settled else guide_voxels, _STRICT + doubt)
            shape = hull.solid()
            if settings.search:
                shape, found = _swept(frames, hull, shape, settings.search, doubt)
                shape = continue_walls(frames, hull, shape, found, doubt) if settings.walls else shape
        hurry = part_done(shape)
    for sweep in settings.polish:
        if not hurry:
            shape, found = _swept(frames, hull, shape, sweep, doubt)
        hurry = part_done(shape)
    return Carved(frames, shape.solid(), found, doubt)
