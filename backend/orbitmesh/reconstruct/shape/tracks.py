"""Evidence about how the views disagree: features followed between neighbours, and rays along the outlines."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...render.cameras import pixel_uv, resize, sample
from ..observations import Observations
from ..visibility import FAR, unhidden, widened

_TRACK_PX = 384
_FEATURES, _OUTLINE_RAYS = 130, 60  # per view
_WINDOW_PX, _ROUND_TRIP_PX = 13, 0.4
_CONTRAST = 400  # 8-bit levels for a unit of brightness
_SAME_SURFACE = 0.03
_RAY_SEARCHES = ((0.6, 48), (0.025, 16))  # how far along a ray to look, and in how many steps


@dataclass(frozen=True, eq=False)
class Tracks:
    """Points of unknown position, each with up to two measurements per view: `axis · uv = axis · seen`."""

    points: Tensor  # [t, 3], a first guess
    seen: Tensor  # [views, t, 2]
    axes: Tensor  # [views, t, 2, 2]: unit directions in the image, or zero where nothing was measured

    def __add__(self, other: "Tracks") -> "Tracks":
        return Tracks(
            torch.cat([self.points, other.points]),
            torch.cat([self.seen, other.seen], 1),
            torch.cat([self.axes, other.axes], 1),
        )


def _follow(image: np.ndarray, other: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the corners went, and which of them lead back to where they started."""
    window = (_WINDOW_PX, _WINDOW_PX)
    there, found, _ = cv2.calcOpticalFlowPyrLK(image, other, corners, corners.copy(), winSize=window, maxLevel=2)
    back, returned, _ = cv2.calcOpticalFlowPyrLK(other, image, there, there.copy(), winSize=window, maxLevel=2)
    return there[:, 0], np.logical_and(found, returned)[:, 0] & (
        np.linalg.norm(back - corners, axis=2)[:, 0] < _ROUND_TRIP_PX
    )


def feature_tracks(views: Observations, depths: Tensor) -> Tracks:
    """Follows corners into neighbours that are first drawn onto the shape so far, which undoes their slant."""
    cameras, device, size = views.cameras, depths.device, min(views.size, _TRACK_PX)
    grey = views.grey(size)
    detail = 128 + _CONTRAST * (grey - resize(resize(grey, size // 12), size))  # so that exposure does not matter
    inner = resize(views.outline, size) < -_WINDOW_PX / size / 2
    depths = widened(depths, 3)
    uv = pixel_uv(depths.shape[-1], device).view(-1, 2)
    tracks = Tracks(uv.new_zeros(0, 3), uv.new_zeros(len(cameras), 0, 2), uv.new_zeros(len(cameras), 0, 2, 2))
    for view, others in enumerate(views.neighbours):
        own = slice(view, view + 1)
        lands, _ = cameras[others].project(cameras[own].unproject(uv, depths[view].flatten(1)))
        lands = F.interpolate(lands.mT.unflatten(2, depths.shape[2:]), size, mode="bilinear")
        drawn = sample(detail[others], lands.flatten(2).mT).view(-1, size, size)
        image, *neighbours = torch.cat([detail[view], drawn]).clamp(0, 255).byte().cpu().numpy()
        mask = inner[view, 0].byte().cpu().numpy()
        corners = cv2.goodFeaturesToTrack(
            image, _FEATURES, 0.01, max(2, np.sqrt(mask.sum() / _FEATURES) / 2), mask=mask, blockSize=5
        )
        if corners is None:
            continue
        ends, found = (
            torch.tensor(np.stack(x), device=device)
            for x in zip(*(_follow(image, n, corners) for n in neighbours), strict=True)
        )
        start = (torch.tensor(corners[:, 0], device=device) + 0.5) * (2 / size) - 1
        depth = sample(depths[own], start[None], "nearest")[:, 0]
        points = cameras[own].unproject(start, depth)[0]
        landed = sample(lands, (ends + 0.5) * (2 / size) - 1).mT
        found &= unhidden(depths[others], *cameras[others].project(points), _SAME_SURFACE)
        found &= sample(views.outline[others], landed)[:, 0] < -2 * views.pixel
        seen, measured = uv.new_zeros(len(cameras), len(start), 2), uv.new_zeros(len(cameras), len(start))
        seen[others], measured[others] = landed, found.float()
        seen[view], measured[view] = start, 1
        kept = (depth[0] < FAR) & found.any(0)
        tracks += Tracks(points[kept], seen[:, kept], measured[:, kept, None, None] * torch.eye(2, device=device))
    return tracks


def outline_tracks(views: Observations, generator: torch.Generator) -> Tracks:
    """A ray through one view's outline touches the object, so somewhere it must be inside every other silhouette.

    Each ray is taken where it comes nearest to that, and measured against the outlines that it still misses.
    """
    cameras, device, count = views.cameras, views.rgba.device, len(views.cameras)
    on_outline = (views.outline.flatten(1).abs() < 0.6 * views.pixel).cpu()
    picks = [row.nonzero()[:, 0] if row.any() else torch.zeros(1, dtype=torch.long) for row in on_outline]
    chosen = torch.stack([p[torch.randint(len(p), (_OUTLINE_RAYS,), generator=generator)] for p in picks]).to(device)
    start, _ = _onto_outline(views, pixel_uv(views.size, device).view(-1, 2)[chosen])
    origins, rays = cameras.positions.repeat_interleave(_OUTLINE_RAYS, 0), cameras.rays(start).flatten(0, 1)
    depth = origins.norm(dim=1, keepdim=True)
    for reach, steps in _RAY_SEARCHES:
        tried = depth + torch.linspace(-reach, reach, steps, device=device)
        uv, _ = cameras.project((origins[:, None] + rays[:, None] * tried[..., None]).flatten(0, 1))
        missed = sample(views.outline, uv)[:, 0].clamp(min=0).square().sum(0).view_as(tried)
        depth = tried.gather(1, missed.argmin(1, keepdim=True))
    points = origins + rays * depth
    uv, _ = cameras.project(points)
    seen, normal = _onto_outline(views, uv)
    axes = torch.stack([normal * (((uv - seen) * normal).sum(-1, keepdim=True) > 0), torch.zeros_like(normal)], 2)
    ray = torch.arange(len(points), device=device)
    seen[ray // _OUTLINE_RAYS, ray] = start.view(count * _OUTLINE_RAYS, 2)
    axes[ray // _OUTLINE_RAYS, ray] = torch.eye(2, device=device)
    return Tracks(points, seen, axes)


def _onto_outline(views: Observations, uv: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest points of each view's outline to uv [views, p, 2], and the outward normals there."""
    steps = 1.5 * views.pixel * torch.eye(2, device=uv.device)
    slope = torch.cat([sample(views.outline, uv + step) - sample(views.outline, uv - step) for step in steps], 1)
    normal = F.normalize(slope.mT, dim=-1)
    return uv - normal * sample(views.outline, uv).mT, normal
