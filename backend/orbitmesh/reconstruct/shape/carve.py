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
from .reflections import Reflections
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
    reflections: bool = True
    walls: bool = True


class Carved(NamedTuple):
    views: Observations  # aligned
    hull: Volume
    shape: Volume
    inconsistency: float  # what aligning left
    reflections: Reflections | None


def _hollowed(views: Observations, hull: Volume, inconsistency: float, settings: CarveSettings) -> Carved:
    shape = solid = hull.solid()
    reflections = Reflections(views, solid, inconsistency) if settings.reflections else None
    if settings.sweep:
        found = plane_sweep(views, hull, solid, settings.sweep)
        shape = fuse(views, hull, solid, found, inconsistency)
        if reflections and reflections.find(shape):
            found = reflections.without(found)
            shape = fuse(views, hull, solid, found, inconsistency)
        if settings.walls:
            shape = continue_walls(views, hull, shape, found, inconsistency)
    return Carved(views, hull, shape, inconsistency, reflections)


def carve(views: Observations, settings: CarveSettings, seed: int, round_done: Callable[[Volume], bool]) -> Carved:
    """`round_done` is given the first hull too, and returns True to stop early."""
    generator = torch.Generator().manual_seed(seed)
    guide_voxels = min(_GUIDE_VOXELS, settings.voxels)
    hull = visual_hull(views, guide_voxels, _LENIENT)
    carved = Carved(views, hull, hull.solid(), 0.0, None)
    hurry, settled = round_done(carved.shape), False
    for index in range(settings.rounds):
        if not (hurry or settled):
            depths = depth_maps(views.cameras, *carved.shape.mesh(), _GUIDE_PX)
            views, moved = align(views, depths, settings.align, generator)
            settled = not moved or index == settings.rounds - 1
            inconsistency = view_inconsistency(views, generator)
            hull = visual_hull(views, settings.voxels if settled else guide_voxels, _STRICT + inconsistency)
            carved = _hollowed(views, hull.holding(hull.values - _EROSION * inconsistency), inconsistency, settings)
        hurry = round_done(carved.shape)
    return carved
