"""Signed distances on a regular grid: negative inside, in world units."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from skimage.measure import marching_cubes
from torch import Tensor

from orbitmesh_protocol.errors import OrbitmeshError

from ..render.mesh import face_normals
from .solvers import add_up, gaussian_matrix

_SPECK = 0.002  # of the largest part's volume
NO_OBJECT = (
    "The views do not show one solid object. Check that each has it on a plain or transparent backdrop and that "
    "the cameras are right; for generated views, try another seed."
)


@dataclass(frozen=True, eq=False)
class Volume:
    values: Tensor  # [x, y, z]
    corner: Tensor  # [3], where values[0, 0, 0] stands
    cell: float

    @classmethod
    def over(cls, low: Tensor, high: Tensor, cell: float) -> "Volume":
        shape = ((high - low) / cell).ceil().long() + 1
        return cls(low.new_zeros(shape.tolist()), (low + high - (shape - 1) * cell) / 2, cell)

    @cached_property  # on a GPU, making it waits for all queued work
    def extent(self) -> Tensor:
        return (self.corner.new_tensor(self.values.shape) - 1) * self.cell

    def holding(self, values: Tensor) -> "Volume":
        return replace(self, values=values.view(self.values.shape))

    def points(self, index: Tensor | None = None) -> Tensor:
        """Where the nodes with these flat indices stand, or all of them: [p, 3]."""
        if index is None:
            index = torch.arange(self.values.numel(), device=self.values.device)
        _, ny, nz = self.values.shape
        row = index // nz
        return self.corner + self.cell * torch.stack([row // ny, row % ny, index - row * nz], -1)

    def at(self, points: Tensor, mode: str = "bilinear") -> Tensor:
        return self.lookup(self.values[None], points, mode)[0]

    def distance(self, points: Tensor) -> Tensor:
        """Like `at`, but it goes on growing beyond the grid."""
        return self.at(points) + (points - points.clamp(self.corner, self.corner + self.extent)).norm(dim=-1)

    def lookup(self, channels: Tensor, points: Tensor, mode: str = "bilinear") -> Tensor:
        """Any [c, x, y, z] on this grid at points [..., 3], as [c, ...]."""
        grid = ((points - self.corner) * (2 / self.extent) - 1).flip(-1).view(1, 1, 1, -1, 3)
        found = F.grid_sample(channels[None], grid, mode=mode, padding_mode="border", align_corners=True)
        return found.view(len(channels), *points.shape[:-1])

    def normals(self, points: Tensor, smoothing: float) -> Tensor:
        """The outward direction [3, ...] at points [..., 3], of the shape blurred over that distance."""
        slopes = torch.stack(torch.gradient(blur(self.values, smoothing / self.cell)))
        return F.normalize(self.lookup(slopes, points), dim=0)

    def splat(self, points: Tensor, values: Tensor) -> Tensor:
        """Values [c, p] added up at the nodes nearest their points, as [c, x, y, z]."""
        _, ny, nz = self.values.shape
        x, y, z = ((points - self.corner).clamp(min=0).minimum(self.extent) / self.cell).round().long().unbind(1)
        return add_up(values, (x * ny + y) * nz + z, self.values.numel()).view(-1, *self.values.shape)

    def bounds(self, level: float = 0) -> tuple[Tensor, Tensor]:
        inside = (self.values < level).flatten().nonzero()[:, 0]
        if not len(inside):
            raise OrbitmeshError(NO_OBJECT)
        points = self.points(inside)
        return points.amin(0), points.amax(0)

    def resampled(self, cell: float, margin: float) -> "Volume":
        low, high = self.bounds()
        grid = Volume.over(low - margin, high + margin, cell)
        return grid.holding(self.at(grid.points()))

    def holding_also(self, points: Tensor, margin: float) -> "Volume":
        """The same nodes, and as many more as it takes to hold these points."""
        low, high = points.aminmax(dim=0)
        lacking = torch.stack([self.corner - low, high - self.corner - self.extent], 1) + margin
        added = (lacking / self.cell).ceil().clamp(min=0)
        values = F.pad(sealed(self.values, 3 * self.cell)[None], added.flip(0).flatten().long().tolist(), "replicate")
        return Volume(values[0], self.corner - self.cell * added[:, 0], self.cell)

    def resampled_for(self, faces: int, faces_per_cell_area: float) -> "Volume":
        """On the grid that gives a mesh of about this many faces, with true distances."""
        area = float(face_normals(*self.mesh()).norm(dim=1).sum()) / 2
        cell = math.sqrt(area * faces_per_cell_area / faces)
        return self.resampled(cell, margin=4 * cell + self.cell).redistanced()

    def redistanced(self) -> "Volume":
        """The same zero level, with true distances far from it too."""
        inside = (self.values < 0).cpu().numpy()
        cells = ndimage.distance_transform_edt(~inside) - ndimage.distance_transform_edt(inside) + inside - 0.5
        far = blur(torch.from_numpy(cells).to(self.values))
        slope = torch.stack(torch.gradient(self.values)).square().sum(0).sqrt()
        near = (self.values / slope.clamp(min=0.3 * self.cell)).clamp(-2, 2)
        return self.holding(self.cell * torch.lerp(near, far, (far.abs() - 1).clamp(0, 1)))

    def solid(self) -> "Volume":
        """Without specks, closed cavities, or a surface that runs into the grid's walls."""
        values = sealed(self.values, self.cell).cpu().numpy()
        parts, count = ndimage.label(values < 0, np.ones((3, 3, 3)))
        if not count:
            raise OrbitmeshError(NO_OBJECT)
        sizes = np.bincount(parts.ravel())[1:]
        inside = np.append(False, sizes > _SPECK * sizes.max())[parts]
        gaps, _ = ndimage.label(~inside)
        wrong = (gaps != gaps[0, 0, 0]) != (values < 0)
        values[wrong] = np.where(values[wrong] < 0, self.cell, -self.cell)
        return self.holding(torch.from_numpy(values).to(self.values.device))

    def mesh(self) -> tuple[Tensor, Tensor]:
        """The zero level by marching cubes: vertices [n, 3] and outward faces [f, 3]."""
        values = sealed(self.values, self.cell).cpu().numpy()
        if values.min() >= 0:
            raise OrbitmeshError(NO_OBJECT)
        vertices, faces, _, _ = marching_cubes(values, 0.0)
        device = self.values.device
        return self.corner + self.cell * torch.tensor(vertices.copy(), device=device), torch.tensor(
            faces.copy(), device=device
        ).long()


def dilated(values: Tensor, cells: int) -> Tensor:
    """The greatest of values [c, x, y, z] within a cube about each node."""
    side = 2 * cells + 1
    for kernel in ((side, 1, 1), (1, side, 1), (1, 1, side)):
        values = F.max_pool3d(values, kernel, 1, [length // 2 for length in kernel])
    return values


def sealed(values: Tensor, outside: float) -> Tensor:
    """A copy whose outermost nodes are outside, so that its zero level is closed."""
    return F.pad(values[1:-1, 1:-1, 1:-1], (1,) * 6, value=outside)


def blur(values: Tensor, cells: float = 0.72) -> Tensor:
    """A Gaussian filter along the last three axes, whose cost does not grow with its standard deviation `cells`."""
    for _ in range(3):
        values = torch.tensordot(values, gaussian_matrix(values.shape[-3], cells, values.device), ([-3], [0]))
    return values
