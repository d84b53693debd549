"""Deep marching tetrahedra: a mesh that is differentiable in a grid's signed distances and node offsets."""

from functools import cache
from itertools import permutations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orbitmesh_protocol.errors import OrbitmeshError

from ...render.mesh import gather
from ..volume import NO_OBJECT, Volume, sealed

FACES_PER_CELL_AREA = 9.0  # measured on spheres
_BAND_CELLS = 5
_SMOOTH_CELLS = (2.0, 5.0)  # coarser grids whose sum moves the surface evenly
_END = 0.03  # crossings stay this far from an edge's ends, so that no face collapses
_SHIFT_CELLS = 0.3  # too little to turn a tetrahedron inside out
_BITS = np.array([[corner >> 2, corner >> 1 & 1, corner & 1] for corner in range(8)])


@cache
def _triangle_table() -> np.ndarray:
    """For each of a cube's 256 sign patterns, up to 12 outward triangles [256, 12, 3], or -1.

    The cube is cut into six tetrahedra about its diagonal, so every edge runs from a corner in one of seven
    positive directions. A triangle's vertex is named by its edge: corner * 8 + direction.
    """
    table = np.full((256, 12, 3), -1)
    for pattern in range(1, 255):
        triangles = []
        for a, b, _ in permutations((1, 2, 4)):
            inside = [corner for corner in (0, a, a | b, 7) if pattern >> corner & 1]
            outside = [corner for corner in (0, a, a | b, 7) if corner not in inside]
            edges = [(i, o) for i in inside for o in outside]
            for picks in {3: [(0, 1, 2)], 4: [(0, 1, 3), (0, 3, 2)]}.get(len(edges), []):
                triangle = [edges[pick] for pick in picks]
                p, q, r = (_BITS[i] + _BITS[o] for i, o in triangle)
                outward = np.linalg.det([q - p, r - p, _BITS[outside[0]] - _BITS[inside[0]]]) > 0
                triangles.append([min(i, o) * 8 + (i ^ o) for i, o in triangle[:: 1 if outward else -1]])
        table[pattern, : len(triangles)] = triangles
    return table


class DMTet(nn.Module):
    """Holds parameters only for a band of nodes about the starting surface."""

    faces: Tensor

    def __init__(self, shape: Volume) -> None:
        super().__init__()
        self.shape = shape = shape.holding(sealed(shape.values, shape.cell))
        device, (_, ny, nz) = shape.values.device, shape.values.shape
        inside = shape.values < 0
        band = _dilated(inside) & _dilated(~inside)
        for _ in range(_BAND_CELLS - 1):
            band = _dilated(band)
        self.nodes = F.pad(band[1:-1, 1:-1, 1:-1], (1,) * 6).flatten().nonzero()[:, 0]
        self.steps = torch.tensor(_BITS @ [ny * nz, nz, 1], device=device)
        self.table = torch.tensor(_triangle_table(), device=device)
        # Nodes outside the band share two fixed slots, one inside and one outside.
        self.slots = inside.flatten().long() + len(self.nodes)
        self.slots[self.nodes] = torch.arange(len(self.nodes), device=device)
        self.start = torch.cat([shape.values.flatten()[self.nodes] / shape.cell, shape.values.new_tensor([3, -3])])
        self.distances = nn.Parameter(torch.zeros_like(self.start))
        self.offsets = nn.Parameter(self.start.new_zeros(len(self.start), 3))
        self.grids = [Volume.over(shape.corner, shape.corner + shape.extent, k * shape.cell) for k in _SMOOTH_CELLS]
        self.smooth = nn.ParameterList(grid.values[None] for grid in self.grids)
        self.retriangulate()

    def _distance(self, slots: Tensor, points: Tensor) -> Tensor:
        change = gather(self.distances, slots)
        for grid, values in zip(self.grids, self.smooth, strict=True):
            change = change + grid.lookup(values, points)[0]
        return gather(self.start, slots) + change * (slots < len(self.nodes))

    @torch.no_grad()
    def volume(self) -> Volume:
        """The signed distances as they now stand, without the offsets."""
        band = self._distance(torch.arange(len(self.nodes), device=self.nodes.device), self.shape.points(self.nodes))
        return self.shape.holding(self.shape.values.flatten().index_copy(0, self.nodes, band * self.shape.cell))

    @torch.no_grad()
    def retriangulate(self) -> None:
        """Finds the faces anew. Between calls, vertices only slide along their edges."""
        inside = (self.volume().values < 0).to(torch.uint8)
        pattern = inside[..., :-1] | inside[..., 1:] << 1
        pattern = pattern[:, :-1] | pattern[:, 1:] << 2
        pattern = F.pad(pattern[:-1] | pattern[1:] << 4, (0, 1) * 3).flatten()
        cubes = (pattern + 1 > 1).nonzero()[:, 0]  # neither 0 nor, by overflow, 255
        if not len(cubes):
            raise OrbitmeshError(NO_OBJECT)
        pattern = pattern[cubes].long()
        signs = pattern[:, None] >> torch.arange(8, device=cubes.device) & 1
        crossed = signs != signs[:, :1]  # each cube owns the edges that leave its first corner
        numbers = crossed.flatten().cumsum(0) - 1
        owners = torch.searchsorted(cubes, cubes[:, None] + self.steps).flatten()
        has_triangle = (self.table[:, :, 0] >= 0)[pattern]
        corners = (cubes[:, None] + self.steps).flatten()
        is_end = torch.cat([crossed.any(1, keepdim=True), crossed[:, 1:]], 1).flatten()
        used = torch.zeros_like(inside).flatten().scatter_reduce_(0, corners, is_end.to(inside), "amax")
        # All three sizes in one wait for the device.
        triangles, crossings, nodes = torch.stack([has_triangle.sum(), crossed.sum(), used.sum()]).tolist()
        cube, triangle = has_triangle.nonzero_static(size=triangles).unbind(1)
        edges = gather(self.table.flatten(0, 1), pattern[cube] * 12 + triangle)
        self.faces = gather(numbers, gather(owners, cube[:, None] * 8 + (edges >> 3)) * 8 + (edges & 7))

        cube, direction = crossed.nonzero_static(size=crossings).unbind(1)
        ends = torch.stack([cubes[cube], cubes[cube] + self.steps[direction]])
        ends = torch.where(signs[cube, 0] > 0, ends, ends.flip(0))  # the inner end first
        used = used.nonzero_static(size=nodes)[:, 0]
        self._ends = torch.searchsorted(used, ends)
        self._slots, self._points = self.slots[used], self.shape.points(used)

    def vertices(self) -> Tensor:
        shift = gather(self.offsets, self._slots).tanh() * (_SHIFT_CELLS * self.shape.cell)
        inner, outer = gather(self._distance(self._slots, self._points), self._ends)
        crossing = -inner / (outer - inner).clamp(min=0.1)
        crossing = crossing + (crossing.clamp(_END, 1 - _END) - crossing).detach()
        start, end = gather(self._points + shift, self._ends)
        return torch.lerp(start, end, crossing[:, None])


def _dilated(mask: Tensor) -> Tensor:
    for axis in range(3):
        grown, count = mask.clone(), mask.shape[axis] - 1
        grown.narrow(axis, 1, count).logical_or_(mask.narrow(axis, 0, count))
        grown.narrow(axis, 0, count).logical_or_(mask.narrow(axis, 1, count))
        mask = grown
    return mask
