"""What the fine stage minimises: agreement with the views, and priors on the shape."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..render.cameras import resize
from ..render.colour import to_srgb
from ..render.fragments import Raster
from ..render.mesh import face_normals, gather, sum_at_vertices
from .field import Field
from .frames import Frames
from .lighting import Light
from .perceptual import Perceptual
from .stereo import Depths

_DOUBT_THAT_DOUBLES = 0.003


@dataclass(frozen=True)
class Weights:
    mask: float = 1.0
    colour: float = 1.0
    perceptual: float = 0.05
    stereo: float = 4.0
    bending: float = 0.06
    depth_smoothness: float = 1.0
    normal_smoothness: float = 0.02
    predicted_normals: float = 0.1


@dataclass(frozen=True, eq=False)
class Targets:
    """What the mesh is compared with."""

    frames: Frames
    depths: Depths | None
    normals: Tensor | None  # predicted, in the world: [views, 3, size, size], zero for views that were dropped
    doubt: float  # how far the views disagree


class Losses:
    def __init__(
        self, targets: Targets, size: int, field: Field, light: Light, perceptual: Perceptual, weights: Weights
    ) -> None:
        self.targets, self.field, self.light, self.perceptual, self.size = targets, field, light, perceptual, size
        # Following views that contradict each other makes lumps, so the priors take over as they do.
        unsure = 1 + targets.doubt / _DOUBT_THAT_DOUBLES
        self.weights = replace(weights, stereo=weights.stereo / unsure**2, bending=weights.bending * unsure)
        self.rgba = resize(targets.frames.rgba, size).permute(0, 2, 3, 1).contiguous()
        self.area = self.rgba[..., 3].sum((1, 2)).mean()
        self.stereo = torch.cat([targets.depths.depth, targets.depths.confidence], 1) if targets.depths else None

    def _at(self, maps: Tensor, views: Tensor, pixels: Tensor) -> Tensor:
        """The nearest values [p, c] of per-view maps of any size, at a raster's pixels."""
        scale = maps.shape[-1] / self.size
        row, column = (((index % self.size + 0.5) * scale).long() for index in (pixels // self.size, pixels))
        return maps[views[pixels // self.size**2], :, row, column]

    def _colour(self, points: Tensor, normals: Tensor) -> Tensor:
        return to_srgb(self.field(points)[0] * self.light(normals))

    def __call__(self, vertices: Tensor, faces: Tensor, views: Tensor, draws: Tensor, crop_px: int) -> Tensor:
        """The loss in some views. `draws` in 0..1 choose the pixels to shade; LPIPS takes one crop, unless 0 wide."""
        weights, size = self.weights, self.size
        raster = Raster(self.targets.frames.cameras[views], vertices, faces, size)
        rgba = self.rgba[views].flatten(0, 2)
        normals, bend = normals_and_bending(vertices, faces)
        # A silhouette's pull grows with its length in pixels and is shared among an area's worth of them.
        loss = weights.mask * (raster.mask().flatten() - rgba[:, 3]).square().sum() / (len(views) * self.area)
        loss = loss + weights.bending * bend

        covered = raster.covered_pixels()
        if not len(covered):
            return loss
        # Pixels come in pairs, a short step apart across or down, for the smoothness priors.
        first = covered[(draws * len(covered)).long().clamp(max=len(covered) - 1)]
        step = max(size // 144, 1) * torch.where(first % 2 > 0, 1, size)
        second = (first + step).clamp(max=raster.covered.numel() - 1)
        pixels = torch.cat([first, torch.where(raster.covered.flatten()[second], second, first)])
        fragments, target = raster.fragments(pixels), gather(rgba, pixels)
        points, facing = fragments.interpolate(torch.cat([vertices, normals], 1)).split(3, 1)
        facing = F.normalize(facing, dim=1)
        eye = self.targets.frames.cameras.positions[views[pixels // size**2]]
        cosine = (F.normalize(eye - points, dim=1) * facing).sum(1).detach().clamp(0, 1)
        # At grazing angles a small move of the surface slides the point a long way.
        steady = (cosine > 0.25)[:, None]
        points, facing = (torch.where(steady, x, x.detach()) for x in (points, facing))
        depth = torch.where(steady[:, 0], fragments.depth, fragments.depth.detach())

        error = self._colour(points, facing) * target[:, 3:] - target[:, :3]
        loss = loss + weights.colour * (cosine[:, None] * error.square()).mean()
        if self.stereo is not None:
            found, confidence = self._at(self.stereo, views, pixels).unbind(1)
            loss = loss + weights.stereo * (confidence * _robust((depth - found) * cosine, 0.003, 0.02)).mean()
        if self.targets.normals is not None:
            predicted = self._at(self.targets.normals, views, pixels)
            apart = (facing - predicted).abs().sum(1) + 1 - (facing * predicted).sum(1)
            loss = loss + weights.predicted_normals * (apart * predicted.norm(dim=1)).mean()

        (near, far), (one, other), (here, there) = depth.chunk(2), facing.chunk(2), target[:, :3].chunk(2)
        joined = (near - far).abs().detach() < 0.03
        edge = torch.exp(-3 * (here - there).abs().sum(1))
        loss = loss + weights.depth_smoothness * (joined * (near - far).square()).mean()
        loss = loss + weights.normal_smoothness * (joined * edge * ((one - other).square().sum(1) + 1e-3).sqrt()).mean()
        if crop_px and weights.perceptual:
            loss = loss + weights.perceptual * self._crop_distance(raster, vertices, normals, rgba, first[0], crop_px)
        return loss

    def _crop_distance(
        self, raster: Raster, vertices: Tensor, normals: Tensor, rgba: Tensor, middle: Tensor, side: int
    ) -> Tensor:
        size = self.size
        span = torch.arange(min(side, size), device=middle.device)
        rows, columns = (
            (index % size - side // 2).clamp(0, size - len(span)) + span for index in (middle // size, middle)
        )
        pixels = (middle // size**2 * size**2 + rows[:, None] * size + columns).flatten()
        shown = raster.covered.flatten()[pixels].nonzero()[:, 0]
        fragments, target = raster.fragments(pixels[shown]), rgba[pixels]
        # It trains the colour field alone. Given the shape too, it embosses the field's errors into flat surfaces.
        points, facing = fragments.interpolate(torch.cat([vertices, normals], 1)).detach().split(3, 1)
        colour = self._colour(points, F.normalize(facing, dim=1))
        image = target[:, :3].index_copy(0, shown, colour * target[shown, 3:])
        image, goal = (
            (rgb + 1 - target[:, 3:]).T.reshape(1, 3, len(span), len(span)) for rgb in (image, target[:, :3])
        )
        return self.perceptual(image, goal)


def _robust(error: Tensor, smooth_below: float, ignore_above: float) -> Tensor:
    """Quadratic, then linear, then flattening out."""
    return ignore_above * torch.log1p((error.square() + smooth_below**2).sqrt() / ignore_above)


def normals_and_bending(vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    """Vertex normals, and the mean angle by which faces turn from them.

    The area about a vertex exceeds the length of its summed face normals by half the mean squared angle. Its root
    lets a few creases stay sharp, and weighing by area keeps slivers from mattering.
    """
    spans = face_normals(vertices, faces)
    sums = sum_at_vertices(
        torch.cat([spans, (spans.square().sum(1, keepdim=True) + 1e-24).sqrt()], 1), faces, len(vertices)
    )
    length, area = (sums[:, :3].square().sum(1) + 1e-24).sqrt(), sums[:, 3]
    fixed = area.detach()
    angle = (2 * (area - length) / area + 0.003).sqrt()
    return sums[:, :3] / length[:, None], (angle * fixed).sum() / fixed.sum()
