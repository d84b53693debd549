"""Colour read straight from the views onto a mesh, which keeps all of their detail."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..render.cameras import resize, sample
from ..render.colour import to_linear
from ..render.mesh import face_normals, sum_at_vertices
from .frames import Frames
from .lighting import Light, LightSettings, fit_light
from .visibility import depth_maps, nearest_around, unhidden, widened
from .volume import Volume, blur

_INPUT_FAVOUR = 6.0  # the input view is the only one that was not guessed
_HEAD_ON_POWER = 8
_FILL_CELLS, _FILL_LIFT = 48, 0.02


def smoothstep(values: Tensor, low: float, high: float) -> Tensor:
    x = ((values - low) / (high - low)).clamp(0, 1)
    return x * x * (3 - 2 * x)


class Projection:
    """The views, thrown onto a mesh that no longer moves."""

    def __init__(self, frames: Frames, vertices: Tensor, faces: Tensor, size: int) -> None:
        self.frames, self.vertices = frames, vertices
        sums = sum_at_vertices(face_normals(vertices, faces), faces, len(vertices))
        self.normals, self.areas = F.normalize(sums, dim=1, eps=1e-20), sums.norm(dim=1)
        size = min(size, frames.size)
        self.depths = widened(depth_maps(frames.cameras, vertices, faces, size), 2)
        self.tolerance = 0.004 + 2.5 / size
        # Next to an outline or an occluding edge, a pixel may show the backdrop or another part.
        jump = nearest_around(nearest_around(self.depths)), nearest_around(-self.depths)
        clear = 1 - smoothstep(
            torch.maximum(self.depths - jump[0], -jump[1] - self.depths), 3 * self.tolerance, 6 * self.tolerance
        )
        inside = smoothstep(-frames.outline / frames.pixel, 0.5, 2) * (0.05 + smoothstep(-frames.outline, 0, 0.015))
        trust = inside * (0.02 + resize(clear, frames.size))
        self.images = torch.cat([frames.rgba[:, :3] / frames.alpha.clamp(min=1e-3), trust], 1)

    def _read(self, points: Tensor, normals: Tensor) -> Tensor:
        cameras = self.frames.cameras
        uv, depth = cameras.project(points)
        facing = (cameras.positions @ normals.T - (points * normals).sum(1)) / torch.cdist(cameras.positions, points)
        facing = facing.clamp(min=0) * unhidden(self.depths, uv, depth, self.tolerance)
        colour, trust = sample(self.images, uv).split([3, 1], 1)
        weight = trust[:, 0] * (facing**_HEAD_ON_POWER + 1e-3 * facing**2)
        weight[-1] *= _INPUT_FAVOUR
        blend = (colour * weight[:, None]).sum(0) / weight.sum(0).clamp(min=1e-12)
        return torch.cat([blend, (facing * (trust[:, 0] * 50).clamp(max=1)).amax(0, keepdim=True)]).T

    @torch.no_grad()
    def radiance(self, points: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
        """Linear lit colour [p, 3], and the cosine [p] at which the best unhidden view sees each point."""
        part = 1 << (19 if points.is_cuda else 13)
        found = torch.cat([self._read(*pair) for pair in zip(points.split(part), normals.split(part), strict=True)])
        return to_linear(found[:, :3]), found[:, 3]


class Albedo:
    """The views' colour with the light taken out, and surrounding colour spread over what no view saw."""

    def __init__(self, projection: Projection, settings: LightSettings, generator: torch.Generator) -> None:
        self.projection = projection
        points, normals = projection.vertices, projection.normals
        radiance, facing = projection.radiance(points, normals)
        trust = projection.areas * smoothstep(facing, 0.2, 0.7)
        self.light: Light = fit_light(points, normals, radiance, trust, settings, generator)
        low, high = points.amin(0) - 2 * _FILL_LIFT, points.amax(0) + 2 * _FILL_LIFT
        self.grid = Volume.over(low, high, float((high - low).max()) / _FILL_CELLS)
        self.fill = _spread(self.grid, points + _FILL_LIFT * normals, radiance / self.light(normals), trust)

    def filled(self, points: Tensor, normals: Tensor) -> Tensor:
        """The colour for unseen points. It is looked up a little outside, so that a thin wall's sides stay apart."""
        return self.grid.lookup(self.fill, points + _FILL_LIFT * normals).T

    def split(self, points: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
        """The albedo that the views give [p, 3], and their best cosine [p, 1]."""
        radiance, facing = self.projection.radiance(points, normals)
        return radiance / self.light(normals), facing[:, None]

    def blend(self, points: Tensor, normals: Tensor, seen: Tensor, facing: Tensor) -> Tensor:
        return torch.lerp(self.filled(points, normals), seen, smoothstep(facing, 0.05, 0.3))

    @torch.no_grad()
    def __call__(self, points: Tensor, normals: Tensor) -> Tensor:
        return self.blend(points, normals, *self.split(points, normals)).clamp(0, 1)


def _spread(grid: Volume, points: Tensor, colours: Tensor, weights: Tensor) -> Tensor:
    """Colours [3, x, y, z] at every node, by push-pull from the nearest weighted points."""
    _, ny, nz = grid.values.shape
    x, y, z = ((points - grid.corner) / grid.cell).round().long().unbind(1)
    samples = torch.cat([colours, torch.ones_like(colours[:, :1])], 1).T * (weights / grid.cell**2 + 1e-12)
    levels = [
        colours.new_zeros(4, grid.values.numel()).index_add(1, (x * ny + y) * nz + z, samples).view(4, -1, ny, nz)
    ]
    while max(levels[-1].shape[1:]) > 1:
        padded = F.pad(levels[-1], [side for size in reversed(levels[-1].shape[1:]) for side in (0, size % 2)])
        levels.append(F.avg_pool3d(padded, 2) * 2)
    fill = levels[-1][:3] / levels[-1][3]
    for level in reversed(levels[:-1]):
        level = blur(level) if min(level.shape[1:]) > 1 else level
        coarser = F.interpolate(fill[None], level.shape[1:], mode="trilinear")[0]
        fill = (level[:3] + 0.05 * coarser) / (level[3] + 0.05)
    return fill
