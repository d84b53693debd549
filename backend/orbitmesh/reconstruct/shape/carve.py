"""The starting shape: the visual hull of the aligned views, hollowed by stereo."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from ..observations import Observations
from ..visibility import depth_maps
from ..volume import Volume
from .align import AlignSettings, align, view_inconsistency
from .fusion import fuse
from .hull import visual_hull
from .plane_sweep import Sweep, plane_sweep
from .walls import continue_walls

_GUIDE_VOXELS, _GUIDE_PX = 72**3, 144
_LENIENT, _STRICT = 0.03, 0.004  # how far one view may dissent, before and after alignment
_EROSION = 0.7  # of the inconsistency: by how much outlines that disagree cut too deep, and thin parts away


@dataclass(frozen=True, kw_only=True)
class CarveSettings:
    voxels: int
    rounds: int  # of aligning, then sweeping; each gives the next a better shape to track on
    sweep: Sweep | None
    align: AlignSettings = field(default_factory=AlignSettings)
    walls: bool = True


class Carved(NamedTuple):
    views: Observations  # aligned
    hull: Volume
    shape: Volume
    inconsistency: float  # what aligning left


def carve(views: Observations, settings: CarveSettings, seed: int, round_done: Callable[[Volume], bool]) -> Carved:
    """`round_done` is given the first hull too, and returns True to stop early."""
    generator = torch.Generator().manual_seed(seed)
    guide_voxels = min(_GUIDE_VOXELS, settings.voxels)
    shape = hull = visual_hull(views, guide_voxels, _LENIENT)
    hurry, settled, inconsistency = round_done(shape), False, 0.0
    for index in range(settings.rounds):
        if not (hurry or settled):
            views, moved = align(views, depth_maps(views.cameras, *shape.mesh(), _GUIDE_PX), settings.align, generator)
            settled = not moved or index == settings.rounds - 1
            inconsistency = view_inconsistency(views, generator)
            hull = visual_hull(views, settings.voxels if settled else guide_voxels, _STRICT + inconsistency)
            hull = hull.holding(hull.values - _EROSION * inconsistency)
            shape = hull.solid()
            if settings.sweep:
                found = plane_sweep(views, hull, shape, settings.sweep)
                shape = fuse(views, hull, shape, found, inconsistency)
                shape = continue_walls(views, hull, shape, found, inconsistency) if settings.walls else shape
        hurry = round_done(shape)
    return Carved(views, hull, shape.solid(), inconsistency)
