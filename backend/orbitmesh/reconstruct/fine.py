"""The fine stage: DMTet against the views at full resolution."""

import dataclasses
import math

import torch
from torch import Tensor

from ..render.mesh import face_normals
from .dmtet import FACES_PER_CELL_AREA, DMTet
from .field import Field
from .lighting import Light
from .losses import Losses, Targets, Weights
from .perceptual import Perceptual
from .volume import Volume

_RETRIANGULATE_EVERY, _PERCEPTUAL_EVERY = 4, 8
_RATE_CELLS = 0.03


@dataclasses.dataclass(frozen=True)
class FineSettings:
    steps: int
    faces: int  # about how many the dense surface has
    views: int = 3  # a step
    pixels: int = 6144  # shaded a step
    perceptual_px: int = 64
    distill_steps: int = 0
    weights: Weights = dataclasses.field(default_factory=Weights)


class Refinement:
    """The optimisation's state, advanced one step at a time."""

    def __init__(
        self,
        targets: Targets,
        shape: Volume,
        field: Field,
        light: Light,
        perceptual: Perceptual,
        settings: FineSettings,
        generator: torch.Generator,
    ) -> None:
        self.settings, self.done = settings, 0
        area = float(face_normals(*shape.mesh()).norm(dim=1).sum()) / 2
        cell = math.sqrt(area * FACES_PER_CELL_AREA / settings.faces)
        self.tets = DMTet(shape.resampled(cell, margin=4 * cell + shape.cell))
        self.losses = Losses(targets, targets.frames.size, field, light, perceptual, settings.weights)
        groups = [
            {"params": self.tets.smooth, "lr": _RATE_CELLS},
            {"params": [self.tets.distances, self.tets.offsets], "lr": _RATE_CELLS},
            {"params": field.parameters(), "lr": 0.01},
        ]
        self.optimiser = torch.optim.Adam(groups, betas=(0.85, 0.99), eps=1e-8, fused=True)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimiser, lambda step: min((step + 1) / 6, 0.08 + 1.5 * max(1 - step / settings.steps, 0), 1)
        )
        count, device = len(targets.frames.cameras), shape.values.device
        rounds = (settings.steps + settings.distill_steps) * settings.views // count + 1
        self.order = torch.cat([torch.randperm(count, generator=generator) for _ in range(rounds)]).to(device)
        self.draws = torch.rand(settings.steps + settings.distill_steps, settings.pixels // 2, generator=generator).to(
            device
        )

    def step(self) -> None:
        """Follows the views' gradient, added to any that the caller has already put on the tetrahedra."""
        settings, step = self.settings, self.done
        views = self.order[step * settings.views : (step + 1) * settings.views]
        crop_px = settings.perceptual_px * (step % _PERCEPTUAL_EVERY == _PERCEPTUAL_EVERY - 1)
        self.losses(self.tets.vertices(), self.tets.faces, views, self.draws[step], crop_px).backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.schedule.step()
        self.done += 1
        if self.done % _RETRIANGULATE_EVERY == 0:
            self.tets.retriangulate()

    @torch.no_grad()
    def mesh(self) -> tuple[Tensor, Tensor]:
        return self.tets.vertices(), self.tets.faces
