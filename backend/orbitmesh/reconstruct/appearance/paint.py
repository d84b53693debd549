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
from .choice import Choice, choose_views
from .lighting import LightSettings, fit_light, registered
from .rectify import Rectified, defringed, rectify
from .reflectance import estimate_reflectance
from .samples import DARK, Samples
from .texturing import Texturing
from .unseen import fill_unseen

PAINT_PARTS = 4

_INPUT_TONE = 3.0  # the input view's weight in the agreed colour
_LEVEL_GRID, _LEVEL_CELLS = 144, 1.5  # each view's brightness is levelled to the tone over this blur
_MOST_LEVELLING = 1.5
# Makes up for what resampling takes from a view: once for a reference's texture, and several times for the others.
_REFERENCE_SHARPENING, _SHARPENING = 0.3, 0.7
_METAL_ALBEDO, _METAL_PLAIN = 0.6, 0.7  # what a metal's brightest channel reflects, and how much of its pattern goes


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


def _levelling(samples: Samples, tone: Tensor, weight: Tensor) -> Float[Tensor, "views 3 grid grid"]:
    """Smooth factors on each view's sRGB values that bring it to the tone, so that no seam shows between views."""
    wanted = (to_srgb(tone[:, None] + DARK) / to_srgb(samples.colours + DARK)).log()
    rows = torch.cat([wanted, torch.ones_like(wanted[:1])]) * weight
    grid = add_up(rows, cell_of(samples.uv, _LEVEL_GRID), len(weight) * _LEVEL_GRID**2).view(
        4, -1, _LEVEL_GRID, _LEVEL_GRID
    )
    grid = blur_images(grid, _LEVEL_CELLS) + 0.02 * blur_images(grid, 4 * _LEVEL_CELLS)
    return (grid[:3] / (grid[3] + 1e-6)).clamp(-_MOST_LEVELLING, _MOST_LEVELLING).exp().transpose(0, 1)


def _as_pixels(colours: Float[Tensor, "views 3 size size"], factors: Tensor, sharpening: Tensor | float) -> Tensor:
    padded = F.pad(colours, (1, 1, 1, 1), "replicate")
    around = padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:] + padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1]
    sharpened = torch.lerp(colours, around / 4, -sharpening) * resize(factors, colours.shape[-1])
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


def _pictures(sources: Sources, rectified: Rectified, samples: Samples, choice: Choice) -> tuple[Tensor, Tensor]:
    """Every view's side in pixels, and their levelled pixels, with references at their full size."""
    views, device = sources.views, rectified.colours.device
    factors = _levelling(samples, choice.tone, choice.worth)
    sharpening = torch.where(views.reference, _REFERENCE_SHARPENING, _SHARPENING).view(-1, 1, 1, 1)
    pixels, sides = list(_as_pixels(rectified.colours, factors, sharpening)), [views.size] * len(views)
    for view, picture in sources.pictures.items():
        (pixels[view],), sides[view] = (
            _as_pixels(_full_picture(picture, device), factors[view, None], 0.0),
            len(picture),
        )
    return torch.tensor(sides, device=device), torch.cat(pixels)


@torch.no_grad()
def paint(
    sources: Sources,
    vertices: Tensor,
    faces: Tensor,
    settings: PaintSettings,
    generator: torch.Generator,
    part_done: Callable[[], object],
) -> Texturing:
    views = sources.views
    mesh = Geometry(Topology.of(faces, len(vertices)), vertices.T.contiguous())
    depths = depth_maps(views.cameras, vertices, faces, min(settings.size, views.size))
    rectified = rectify(views, vertices, sources.shifts, depths, settings.flow_rounds)
    samples = Samples.of(rectified, mesh, depths)
    part_done()

    diffuse = samples.diffuse(torch.cat([samples.trust[:-1], _INPUT_TONE * samples.trust[-1:]]))
    shading, occlusion = fit_light(mesh, diffuse, mesh.areas * samples.well_seen, settings.light, generator)
    if settings.light.registered:
        shading = registered(mesh, shading, diffuse, samples.known)
    part_done()

    roughness, metalness, glare = estimate_reflectance(mesh, samples, diffuse, shading)
    choice = choose_views(mesh.topology, samples, diffuse, glare, views.reference)
    part_done()

    guess = to_linear(sources.field(vertices)[0].T.clamp(0, 1))
    fill = fill_unseen(mesh, rectified, samples, choice.tone, shading, guess, sources.distilled)
    # Metal shows its surroundings, not its own colour, so it takes a plainer colour of its hue.
    metal = mesh.topology.smoothed(diffuse * metalness, 8).clamp(min=1e-6)
    plain = torch.lerp(fill.albedo, metal / metal.amax(0) * _METAL_ALBEDO, metalness)
    coverage = samples.coverage.minimum(mesh.topology.smoothed(samples.coverage[None])[0])
    scalars = [
        fill.grain_strength * (1 - metalness),
        coverage * (1 - _METAL_PLAIN * metalness),
        roughness,
        metalness,
        occlusion,
    ]
    sides, pixels = _pictures(sources, rectified, samples, choice)
    pixels_a_unit = views.cameras.focal / views.cameras.positions.norm(dim=1).mean() * views.size
    part_done()
    return Texturing(
        surface=torch.cat([mesh.points, mesh.normals, shading, plain, torch.stack(scalars)]).T.contiguous(),
        view_weights=choice.weights.T.contiguous(),
        projections=_projections(views.cameras, sides),
        sides=sides,
        pixels=pixels,
        grain=fill.grain,
        grain_scale=pixels_a_unit / fill.grain.shape[-1],
    )
