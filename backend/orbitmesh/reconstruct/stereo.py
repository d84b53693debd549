"""Depth by matching small windows between neighbouring views, which finds the hollows that silhouettes miss."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..render.cameras import pixel_uv, resize, sample
from .frames import Frames
from .visibility import FAR, widened
from .volume import Volume, blur

_FLAT = 0.003**2  # variance of a window that shows only 8-bit noise
_SKIN = 0.04  # offsets that count as on the shape so far
_DEPTH_DOUBT = 3  # depth error per unit of sideways error, between views 17 degrees apart


@dataclass(frozen=True)
class Sweep:
    """One search along each ray, about the shape so far."""

    size: int  # pixels at which views are compared; depths come at half of that
    nearest: float  # offsets from the shape so far, away from the camera
    farthest: float
    steps: int
    neighbours: int = 2


@dataclass(frozen=True, eq=False)
class Depths:
    depth: Tensor  # [views, 1, size, size]
    confidence: Tensor  # the same shape, 0 to 1


def _window_sum(values: Tensor) -> Tensor:
    """Sums [n, d, h, w] over windows 6 pixels wide, at every second pixel."""
    values = values[..., ::2, :] + values[..., 1::2, :]
    values = F.pad(values[..., ::2] + values[..., 1::2], (1, 1, 1, 1))
    values = values[..., :-2, :] + values[..., 1:-1, :] + values[..., 2:, :]
    return values[..., :-2] + values[..., 1:-1] + values[..., 2:]


def _correlate(
    frames: Frames, grey: Tensor, view: int, others: Tensor, crop: tuple[slice, slice], mask: Tensor, depths: Tensor
) -> Tensor:
    """Normalised correlation [others, d, h/2, w/2] of a view's crop with its neighbours, at depths [d, h, w]."""
    cameras = frames.cameras
    rays = cameras[view : view + 1].rays(pixel_uv(grey.shape[-1], grey.device)[crop].reshape(-1, 2))
    start = cameras[others].scaled(cameras.positions[view : view + 1])
    step = (cameras[others].scaled(cameras.positions[view] + rays) - start).view(len(others), 3, 1, *mask.shape)
    own, count = grey[view, 0][crop] - 0.5, _window_sum(mask) + 1e-6
    own_mean = _window_sum(mask * own) / count
    own_variance = _window_sum(mask * own * own) / count - own_mean**2
    images, scores = grey[others] - 0.5, []
    for part in depths.split(64 if grey.is_cuda else 4):
        u, v, w = torch.addcmul(start[..., None, None], step, part).unbind(1)
        other = sample(images, torch.stack([u / w, v / w], -1).flatten(1, 3)).view_as(u)
        masked = other * mask
        mean = _window_sum(masked) / count
        variance = _window_sum(masked * other) / count - mean**2
        covariance = _window_sum(masked * own) / count - mean * own_mean
        scores.append(covariance * ((variance + _FLAT) * (own_variance + _FLAT)).rsqrt())
    return torch.cat(scores, 1)


@torch.no_grad()
def match(frames: Frames, hull: Volume, shape_depths: Tensor, sweep: Sweep) -> Depths:
    """The best depth inside the hull for each pixel, kept where neighbouring views find the same surface."""
    half, device = min(sweep.size, frames.size) // 2, shape_depths.device
    grey, inner = frames.grey(2 * half), (resize(frames.outline, 2 * half) < -1 / half).float()
    bases = widened(F.interpolate(shape_depths, half, mode="nearest-exact"), 2)
    offsets = torch.linspace(sweep.nearest, sweep.farthest, sweep.steps, device=device)[:, None, None]
    stride = (sweep.farthest - sweep.nearest) / (sweep.steps - 1)
    depth, confidence = torch.full_like(bases, FAR), torch.zeros_like(bases)
    uv = pixel_uv(half, device)
    behind = max(4, float(frames.cameras.positions.norm(dim=1).max()) + 1)  # a long lens stands far away
    for view, others in enumerate(frames.neighbours[:, : sweep.neighbours]):
        wanted = (bases[view, 0] < FAR) & (F.avg_pool2d(inner[view], 2)[0] > 0.6)
        if not wanted.any():
            continue
        (top, left), (bottom, right) = (bound.tolist() for bound in wanted.nonzero().aminmax(dim=0))
        crop = slice(top, bottom + 1), slice(left, right + 1)
        fine_crop = slice(2 * top, 2 * bottom + 2), slice(2 * left, 2 * right + 2)
        base, wanted = bases[view, 0][crop].clamp(max=behind), wanted[crop]
        fine_base = F.interpolate(base[None, None], scale_factor=2, mode="bilinear")[0]
        scores = _correlate(frames, grey, view, others, fine_crop, inner[view, 0][fine_crop], fine_base + offsets)
        sides = scores.unflatten(0, (-1, 2)).mean(0)
        score = 0.7 * sides.mean(0) + 0.3 * sides.amax(0)  # one side may be hidden
        points = (
            frames.cameras.positions[view]
            + frames.cameras[view : view + 1].rays(uv[crop].reshape(-1, 2)) * (base + offsets).flatten(1)[..., None]
        )
        score = score - (hull.at(points, "nearest").view_as(score) / hull.cell - 1.5).clamp(0, 2)
        # Neighbouring windows vote too, which settles repeating patterns and faint texture.
        pooled = score + F.avg_pool2d(score * wanted, 5, 1, 2)
        best = pooled.argmax(0, keepdim=True).clamp(1, sweep.steps - 2)
        before, peak, after = (pooled.gather(0, best + shift)[0] for shift in (-1, 0, 1))
        bend = (2 * peak - before - after).clamp(min=1e-4)
        depth[view, 0][crop] = (
            base + sweep.nearest + stride * (best[0] + ((after - before) / (2 * bend)).clamp(-0.5, 0.5))
        )
        distinct = ((peak - pooled.mean(0)) / 0.2).clamp(0, 1) * (peak >= torch.maximum(before, after))
        # A repeating pattern matches at several depths, so a deep match counts only if the skin does not match too.
        rival = pooled.where(offsets < _SKIN, -1).amax(0)
        distinct = distinct * ((offsets.flatten()[best[0]] < 2 * _SKIN) | (rival < (peak - 0.2).clamp(min=1.5)))
        confidence[view, 0][crop] = ((score.gather(0, best)[0] - 0.45) / 0.4).clamp(0, 1) * distinct * wanted
    return _agreed(frames, Depths(depth, confidence), max(0.012, stride))


def _agreed(frames: Frames, found: Depths, tolerance: float) -> Depths:
    uv = pixel_uv(found.depth.shape[-1], found.depth.device).view(-1, 2)
    points = frames.cameras.unproject(uv, found.depth.flatten(1))
    maps, votes = torch.cat([found.depth, found.confidence], 1), points.new_zeros(points.shape[:2])
    for others in frames.neighbours.T:
        there, depth = frames.cameras[others].project(points)
        seen, confidence = sample(maps[others], there, "nearest").unbind(1)
        votes += ((seen - depth).abs() < tolerance) & (confidence > 0.05)
    return Depths(found.depth, found.confidence * ((votes - 1) / 2).clamp(0, 1).view_as(found.depth))


@torch.no_grad()
def fuse(frames: Frames, hull: Volume, shape: Volume, found: Depths, doubt: float) -> Volume:
    """The hull, carved where the depths see through it. Where they say nothing, `shape` stands.

    Views that disagree by `doubt` give uncertain depths. These carve only by what exceeds their error, and are
    averaged as widely, so that real hollows stay and pits do not form.
    """
    error = _DEPTH_DOUBT * doubt
    reach = 3 * hull.cell + error
    index = (hull.values < reach).flatten().nonzero()[:, 0]
    maps, sums = torch.cat([found.depth, found.confidence], 1), []
    for part in hull.points(index).split(1 << (20 if index.is_cuda else 14)):
        uv, depth = frames.cameras.project(part)
        seen, confidence = sample(maps, uv, "nearest").unbind(1)
        gap = seen - depth - error
        weight = confidence * (2 + 2 * gap / reach).clamp(0, 1)  # nothing is known far behind a surface
        sums.append(torch.stack([(weight * gap.clamp(-reach, reach)).sum(0), weight.sum(0)]))
    evidence = hull.values.new_zeros(2, hull.values.numel()).index_copy(1, index, torch.cat(sums, 1))
    total, weight = evidence.view(2, *hull.values.shape)
    before = blur(shape.values.clamp(-reach, reach))
    change, weight = blur(torch.stack([total - weight * before, weight]), 0.72 + error / hull.cell)
    carved = before + change / (weight + 0.15 + 16 * error)
    return hull.holding(torch.maximum(carved, hull.values)).solid()
