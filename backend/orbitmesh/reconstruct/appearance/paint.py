"""Views and a finished mesh to a material: tone from all the views, detail from the best, and the light taken out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from ...render.cameras import Cameras, resize
from ...render.colour import to_linear, to_srgb
from ..field import Field
from ..geometry import Geometry, Topology
from ..observations import Observations, premultiplied
from ..solvers import add_up, blur_images, smoothstep
from ..visibility import cell_of, depth_maps
from .lighting import LightSettings, fit_light
from .rectify import defringed, rectify
from .reflectance import estimate_reflectance
from .samples import DARK, Samples
from .texturing import Texturing
from .unseen import continued, grain_like, likeness

PAINT_PARTS = 4

_INPUT_TONE = 3.0  # the input view's weight in the agreed colour
_REFERENCE_FACING = (0.15, 0.4)  # between these cosines a reference takes over from generated views
_BEST_VIEW_POWER = 6
_LEVEL_GRID, _LEVEL_CELLS = 144, 1.5  # each view's brightness is levelled to the tone over this blur
_MOST_LEVELLING = 1.5
_SHARPENING = 0.35  # makes up for what resampling a view and then its texture takes from it
_FIELD_BELIEF, _DISTILLED_BELIEF = 0.0005, 0.3
_METAL_ALBEDO = 0.6  # the least that a metal's brightest channel reflects


@dataclass(frozen=True, kw_only=True)
class PaintSettings:
    size: int = 288  # pixels at which views are compared
    flow_rounds: int = 4
    light: LightSettings = field(default_factory=LightSettings)


@dataclass(frozen=True, eq=False)
class Sources:
    """What a material is made from."""

    views: Observations
    pictures: Mapping[int, np.ndarray]  # references at their full size
    shifts: Float[Tensor, "3 views n"]  # the drift at the vertices
    field: Field
    distilled: bool  # whether the field was trained on unseen surface too


def _tone(samples: Samples, diffuse: Tensor, claims: Float[Tensor, "views n"]) -> Float[Tensor, "3 n"]:
    """The agreed colour, giving way to the references' own where they claim the surface."""
    return torch.lerp(diffuse, samples.mean(claims**4 * samples.trust + 1e-12 * samples.trust), claims.amax(0))


def _levelling(samples: Samples, tone: Tensor, weight: Tensor) -> Float[Tensor, "views 3 grid grid"]:
    """Smooth factors on each view's sRGB values that bring it to the tone, so that no seam shows between views."""
    wanted = (to_srgb(tone[:, None] + DARK) / to_srgb(samples.colours + DARK)).log()
    rows = torch.cat([wanted, torch.ones_like(wanted[:1])]) * weight
    grid = add_up(rows, cell_of(samples.uv, _LEVEL_GRID), len(weight) * _LEVEL_GRID**2).view(
        4, -1, _LEVEL_GRID, _LEVEL_GRID
    )
    grid = blur_images(grid, _LEVEL_CELLS) + 0.02 * blur_images(grid, 4 * _LEVEL_CELLS)
    return (grid[:3] / (grid[3] + 1e-6)).clamp(-_MOST_LEVELLING, _MOST_LEVELLING).exp().transpose(0, 1)


def _as_pixels(colours: Float[Tensor, "views 3 size size"], factors: Tensor) -> Tensor:
    padded = F.pad(colours, (1, 1, 1, 1), "replicate")
    around = padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:] + padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1]
    sharpened = torch.lerp(colours, around / 4, -2 * _SHARPENING) * resize(factors, colours.shape[-1])
    return rearrange(sharpened.mul_(255).round_().clamp_(0, 255).byte(), "v c h w -> v (h w) c")


def _full_picture(rgba: np.ndarray, device: torch.device) -> Float[Tensor, "1 3 size size"]:
    picture = premultiplied(rgba[None], device)
    return defringed(picture, smoothstep(F.avg_pool2d(picture[:, 3:], 3, 1, 1), 0.8, 1))


def _projections(cameras: Cameras, sides: Tensor) -> Float[Tensor, "views 3 4"]:
    corners = F.pad(torch.eye(3, device=sides.device), (0, 0, 0, 1))
    u, v, depth = cameras.scaled(corners).unbind(1)
    half = sides[:, None] / 2
    mapped = torch.stack([u * half + depth * (half - 0.5), v * half + depth * (half - 0.5), depth], 1)
    return torch.cat([mapped[..., :3] - mapped[..., 3:], mapped[..., 3:]], 2)


@torch.no_grad()
def paint(
    sources: Sources,
    vertices: Tensor,
    faces: Tensor,
    settings: PaintSettings,
    generator: torch.Generator,
    part_done: Callable[[], object],
) -> Texturing:
    views, device = sources.views, vertices.device
    mesh = Geometry(Topology.of(faces, len(vertices)), vertices.T.contiguous())
    smoothed = mesh.topology.smoothed
    depths = depth_maps(views.cameras, vertices, faces, min(settings.size, views.size))
    rectified = rectify(views, vertices, sources.shifts, depths, settings.flow_rounds)
    samples = Samples.of(rectified, mesh, depths)
    part_done()

    is_input = (torch.arange(len(views), device=device) == len(views) - 1)[:, None]
    diffuse = samples.diffuse(samples.trust * torch.where(is_input, _INPUT_TONE, 1))
    well_seen = smoothstep(samples.trust.amax(0), 0.04, 0.4)
    shading, occlusion = fit_light(mesh, diffuse, mesh.areas * well_seen, settings.light, generator)
    part_done()
    roughness, metalness, glare = estimate_reflectance(mesh, samples, diffuse / shading)
    part_done()

    # What an artist painted white is no highlight. In the input view, the generated views tell which is which.
    painted = views.reference[:, None] & ~is_input
    usable = 1 - 0.98 * glare * ~painted
    claims = views.reference[:, None] * smoothstep(samples.facing, *_REFERENCE_FACING) * usable
    claims = claims * smoothstep(
        samples.facing / samples.facing.where(views.reference[:, None], 0).amax(0).clamp(min=1e-6), 0.5, 0.9
    ).maximum(painted)
    tone = _tone(samples, diffuse, claims)
    scores = smoothed(samples.trust * usable, 2).minimum(2 * samples.trust * usable)
    weights = (scores / scores.amax(0).clamp(min=1e-12)) ** _BEST_VIEW_POWER
    weights = F.normalize(weights, p=1, dim=0) * (1 - claims.amax(0)) + claims**2 * torch.where(painted, 4, 1)

    # Metal shows its surroundings, not its own colour, so it takes a plain colour of its hue.
    albedo = tone / shading
    metal = smoothed(samples.mean(samples.trust) * metalness, 8).clamp(min=1e-6)
    metal = metal / metal.amax(0) * _METAL_ALBEDO
    coverage = samples.coverage.minimum(smoothed(samples.coverage[None])[0])
    guess = to_linear(sources.field(vertices)[0].T.clamp(0, 1)) / (
        shading if sources.distilled else (shading * well_seen).sum(1, keepdim=True) / well_seen.sum().clamp(min=1)
    )
    fill = continued(
        mesh,
        albedo.clamp(max=1),
        coverage * (0.1 + well_seen).clamp(max=1),
        guess,
        _DISTILLED_BELIEF if sources.distilled else _FIELD_BELIEF,
    )
    unseen_area = mesh.areas * (1 - coverage) + 1e-12
    unseen_colour = to_srgb((fill * unseen_area).sum(1) / unseen_area.sum())
    lit_like = to_srgb(to_linear(unseen_colour) * (shading * well_seen).sum(1) / well_seen.sum().clamp(min=1))
    grain = grain_like(rectified, lit_like)
    grain_strength = likeness(to_srgb(fill), unseen_colour) * (1 - metalness)
    fill, coverage = torch.lerp(fill, metal, metalness), coverage * (1 - _METAL_PLAIN * metalness)

    factors = _levelling(samples, tone, samples.trust * usable)
    pixels = list(_as_pixels(rectified.colours, factors))
    for view, picture in sources.pictures.items():
        pixels[view] = _as_pixels(_full_picture(picture, device), factors[view : view + 1])[0]
    sides = torch.tensor(
        [len(sources.pictures.get(view, rectified.colours[0, 0])) for view in range(len(views))], device=device
    )
    columns = [
        mesh.points,
        mesh.normals,
        shading,
        fill,
        torch.stack([grain_strength, coverage, roughness, metalness, occlusion]),
    ]
    grain_scale = views.cameras.focal / views.cameras.positions.norm(dim=1).mean() * views.size / grain.shape[-1]
    part_done()
    return Texturing(
        torch.cat(columns).T.contiguous(),
        weights.T.contiguous(),
        _projections(views.cameras, sides),
        sides,
        torch.cat(pixels),
        grain,
        grain_scale,
    )


_METAL_PLAIN = 0.7
