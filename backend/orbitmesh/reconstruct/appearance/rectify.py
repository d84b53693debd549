"""Redrawing each view to fit the mesh and the other views: the drift is undone, and optical flow does the rest."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from ...render.cameras import Cameras, pixel_uv, resize, sample
from ..observations import Observations
from ..solvers import add_up, blur_images, smoothstep
from ..visibility import FAR, cell_of, nearest_around, unhidden, widened

_FRINGE_PX = (0.3, 2.0)  # this close to an outline, a pixel holds some of the backdrop
_SHIFT_GRID = 96
_SAME_SURFACE = 0.015
_DARK, _PATTERN_PX, _WINDOW_PX = 0.15, 4.0, 3.5
_FAINT = 0.012  # of log brightness a pixel: a fainter pattern hardly moves the flow
_MISFIT = 0.15
_REFERENCE_WEIGHT = 6.0
_OWN_WEIGHT = 0.7  # of a view against each of its four neighbours


@dataclass(frozen=True, eq=False)
class Rectified:
    cameras: Cameras
    colours: Float[Tensor, "views 3 size size"]  # sRGB, continued past the outline
    inside: Float[Tensor, "views 1 small small"]  # distance within the outline, in the views' pixels


def defringed(rgba: Float[Tensor, "views 4 size size"], clean: Float[Tensor, "views 1 size size"]) -> Tensor:
    """Straight colours, with the pixels that are not `clean`, and the backdrop, taking theirs from further in."""
    colours, size = rgba[:, :3] / rgba[:, 3:].clamp(min=1e-3), rgba.shape[-1]
    weight = clean + 0.02 * rgba[:, 3:]
    small = resize(torch.cat([colours * weight, weight], 1), size // 2)
    spread = blur_images(small, size / 576) + 0.01 * resize(blur_images(resize(small, 48), 1.5), size // 2)
    return torch.lerp(resize(spread[:, :3] / (spread[:, 3:] + 1e-9), size), colours, clean)


def _drift_flow(cameras: Cameras, vertices: Tensor, shifts: Tensor, depths: Tensor) -> Float[Tensor, "views 2 s s"]:
    uv, depth = cameras.project(vertices)
    moved, _ = cameras.project(vertices + rearrange(shifts, "xyz v n -> v n xyz"))
    seen = unhidden(depths, uv, depth, _SAME_SURFACE)
    rows = F.pad(rearrange(moved - uv, "v n uv -> uv v n"), (0, 0, 0, 0, 0, 1), value=1) * seen
    grid = add_up(rows, cell_of(uv, _SHIFT_GRID), len(cameras) * _SHIFT_GRID**2).view(3, -1, _SHIFT_GRID, _SHIFT_GRID)
    grid = blur_images(grid, 0.8) + 0.01 * blur_images(grid, 4)
    return (grid[:2] / (grid[2] + 1e-6)).transpose(0, 1)


def _warped(images: Tensor, flow: Tensor, mode: str = "bilinear") -> Tensor:
    size = images.shape[-1]
    grid = pixel_uv(size, images.device) + rearrange(resize(flow, size), "v uv h w -> v h w uv")
    return F.grid_sample(images, grid, mode, "border", align_corners=False)


def _refined_flow(views: Observations, colours: Tensor, flow: Tensor, depths: Tensor, rounds: int) -> Tensor:
    """Lucas-Kanade between each view and the mean of its neighbours as it would see them. References stay put."""
    cameras, size = views.cameras, depths.shape[-1]
    covered = (depths < FAR).float()
    level = resize(colours.mean(1, keepdim=True) + _DARK, size).log()
    level = blur_images(level, 0.5) - blur_images(level, _PATTERN_PX)
    points = cameras.unproject(pixel_uv(size, depths.device).view(-1, 2), depths.flatten(1))
    wide, links = widened(depths, 1), []
    for others in views.neighbours.T:
        uv, depth = cameras[others].project(points)
        weight = unhidden(wide[others], uv, depth, _SAME_SURFACE).view_as(depths) * covered
        links.append(
            (others, uv, weight * torch.where(views.reference[others], _REFERENCE_WEIGHT, 1).view(-1, 1, 1, 1))
        )
    total = torch.stack([weight for _, _, weight in links]).sum(0)
    clear = (-nearest_around(-depths) - nearest_around(depths) < 4 * _SAME_SURFACE) * covered * (total > 0)
    flow, free = resize(flow, size), ~views.reference.view(-1, 1, 1, 1)
    for _ in range(rounds):
        own = _warped(level, flow)
        others = torch.stack([sample(own[index], uv).view_as(own) * weight for index, uv, weight in links]).sum(0)
        agreed = (others + _OWN_WEIGHT * own) / (total + _OWN_WEIGHT)
        down, across = torch.gradient((own + agreed) / 2, dim=(2, 3))
        miss = agreed - own
        weight = clear / (1 + (miss / _MISFIT) ** 2)
        terms = torch.cat([across * across, across * down, down * down, across * miss, down * miss], 1) * weight
        xx, xy, yy, x, y = blur_images(F.avg_pool2d(terms, 2), _WINDOW_PX / 2).unbind(1)
        damping = _FAINT**2 + 0.05 * (xx + yy)
        xx, yy = xx + damping, yy + damping
        step = torch.stack([yy * x - xy * y, xx * y - xy * x], 1) / (xx * yy - xy * xy)[:, None]
        flow = flow + resize(blur_images(step.clamp(-1, 1), 1.0), size) * (2 / size) * free
    return flow


@torch.no_grad()
def rectify(
    views: Observations, vertices: Tensor, shifts: Float[Tensor, "3 views n"], depths: Tensor, rounds: int
) -> Rectified:
    """`depths` are the mesh's depth maps, at the size at which flow is sought."""
    inside = -views.outline / views.pixel
    colours = defringed(views.rgba, smoothstep(inside, *_FRINGE_PX))
    flow = _drift_flow(views.cameras, vertices, shifts, widened(depths, 1))
    if rounds:
        flow = _refined_flow(views, colours, flow, depths, rounds)
    small = resize(inside, depths.shape[-1])
    return Rectified(views.cameras, _warped(colours, flow, "bicubic").clamp_(0, 1), _warped(small, flow))
