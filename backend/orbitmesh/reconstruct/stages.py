"""Views to a dense surface: carve, NeRF, DMTet, distillation, colour."""

import dataclasses
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Progress, Report
from ..render.cameras import resize
from ..render.fragments import Raster
from ..render.mesh import blend, gather, unit, vertex_normals
from ..render.viewset import ViewSet
from .carve import CarveSettings, carve
from .coarse import CoarseSettings, fit_nerf
from .distill import Distill, distil
from .field import Field
from .fine import FineSettings, Refinement
from .frames import Frames, spread_views, standard_frames
from .lighting import LightSettings
from .losses import Targets
from .normal_prior import PredictNormals, predicted_normals
from .perceptual import Perceptual
from .projection import Albedo, Projection
from .surface import Material, Surface
from .volume import NO_OBJECT, Volume

_STEPS_A_PART = 20  # NeRF steps that take about as long as one part of carving
_QUICK_PX, _FINAL_PX = 96, 384  # depth maps for the first light and the previews, and for the texture
_ROUGHNESS = 0.8
_LEAST_OVERLAP = 0.5  # of the hull with the silhouettes; real orbits give 0.9 or more


@dataclasses.dataclass(frozen=True)
class Preset:
    carve: CarveSettings
    coarse: CoarseSettings
    fine: FineSettings
    light: LightSettings = dataclasses.field(default_factory=LightSettings)
    predict_normals: bool = False


@dataclasses.dataclass(frozen=True)
class Guides:
    """The pretrained models that guide the optimisation."""

    perceptual: Perceptual
    normals: PredictNormals | None = None
    distill: Distill | None = None


class _Counter:
    """Reports a stage's progress, and remembers a request to finish now."""

    def __init__(self, report: Report, stage: str, total: int, hurry: bool = False) -> None:
        self.report, self.stage, self.total, self.done, self.hurry = report, stage, total, 0, hurry
        self(0)

    def __call__(self, units: int = 1) -> bool:
        self.done += units
        self.hurry |= bool(self.report(Progress(self.stage, self.done, self.total)))
        return self.hurry


def _check_solid(frames: Frames, vertices: Tensor, faces: Tensor) -> None:
    drawn, shown = Raster(frames.cameras, vertices, faces, 96).covered, resize(frames.alpha, 96)[:, 0] > 0.5
    if (drawn & shown).sum() <= _LEAST_OVERLAP * (drawn | shown).sum():
        raise OrbitmeshError(NO_OBJECT)


@torch.enable_grad()
def reconstruct(
    views: ViewSet,
    preset: Preset,
    guides: Guides,
    device: torch.device,
    seed: int,
    report: Report,
    preview: Callable[[Surface], None],
) -> Surface:
    """The surface in the views' own frame. `preview` is handed the shape so far, about five times."""
    generator = torch.Generator().manual_seed(seed)
    count = _Counter(report, "coarse", preset.carve.parts * _STEPS_A_PART + preset.coarse.steps)
    frames, centre, scale = standard_frames(spread_views(views, report), device)

    def painted(frames: Frames, mesh: tuple[Tensor, Tensor], size: int) -> Albedo:
        # Its own randomness, so that the result does not depend on whether previews are built.
        return Albedo(Projection(frames, *mesh, size), preset.light, torch.Generator().manual_seed(seed))

    def surface(mesh: tuple[Tensor, Tensor], albedo: Callable[[], Albedo]) -> Surface:
        paint, normals = cache(albedo), cache(lambda: vertex_normals(*mesh))

        def material(corners: Tensor, weights: Tensor) -> Material:
            points, facing = (blend(gather(values, corners), weights) for values in (mesh[0], normals()))
            ones = torch.ones_like(points[:, 0])
            return Material(paint()(points, unit(facing)), _ROUGHNESS * ones, 0 * ones, ones)

        return Surface(centre + scale * mesh[0], mesh[1], material)

    def show(frames: Frames, mesh: tuple[Tensor, Tensor]) -> None:
        preview(surface(mesh, lambda: painted(frames, mesh, _QUICK_PX)))

    def carved(shape: Volume) -> bool:
        if not count.done:
            mesh = shape.mesh()
            _check_solid(frames, *mesh)
            show(frames, mesh)
        return count(_STEPS_A_PART)

    frames, shape, depths, doubt = carve(frames, preset.carve, seed, carved)
    first = painted(frames, shape.mesh(), _QUICK_PX)
    field = Field(shape, generator)
    shape = fit_nerf(frames, shape, field, first.light, preset.coarse, generator, count)
    mesh = shape.mesh()
    preview(surface(mesh, lambda: first))

    fine = preset.fine
    count = _Counter(report, "fine", fine.steps + fine.distill_steps * bool(guides.distill), count.hurry)
    normals = predicted_normals(frames, *mesh, guides.normals, report) if guides.normals and not count.hurry else None
    refinement = Refinement(
        Targets(frames, depths, normals, doubt), shape, field, first.light, guides.perceptual, fine, generator
    )
    while refinement.done < fine.steps and not count.hurry:
        refinement.step()
        count()
        if refinement.done == fine.steps // 2:
            preview(surface(refinement.mesh(), lambda: first))
    mesh = refinement.mesh()
    albedo = painted(frames, mesh, _FINAL_PX)
    preview(surface(mesh, lambda: albedo))
    if guides.distill and not count.hurry:
        distil(refinement, albedo, guides.distill, generator, count)
        mesh = refinement.mesh()
    return surface(mesh, lambda: albedo)
