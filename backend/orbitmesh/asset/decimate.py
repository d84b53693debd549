"""Quadric edge collapse that keeps the topology, many edges at a time, on the mesh's own device.

Collapses that share no triangle cannot affect each other, so each pass picks such a set among the cheapest edges.
A vertex always sits at the minimum of its quadric, which leaves a 3x3 matrix and the error so far to be stored. That
form has no large terms that cancel, so float32 is enough. Meshes are closed, manifold and about one unit across.

Quadrics that remember the dense mesh also remember its noise, which makes a flat wall look as dear as a curve. So they
are made anew from the simpler mesh now and then. That lowers the mean distance from the dense surface by 40%.
"""

from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..render.mesh import face_normals, gather, sum_at_vertices
from .collapse import MIN_HEIGHT, columns, half_edges, independent_collapses, measure

_PULL = 2e-5  # a weak pull towards the original vertices: all that a collapse costs where the surface is flat
_CHEAP_SHARE = 0.5
_REFRESH = 0.6  # the quadrics are made anew whenever the mesh has shrunk to this share
_REACH_STEP = 1.3
_COST_SAMPLES = 8192
_REPAIR_PASSES = 30
_FLOOR_SNAP = 2e-4  # a vertex this near a flat base's plane is put on it


def decimate(
    vertices: Float[Tensor, "n 3"],
    faces: Int[Tensor, "f 3"],
    budget: int,
    tick: Callable[[], object],
    floor: float | None = None,
    pull: float = _PULL,
) -> tuple[Tensor, Tensor]:
    """At most `budget` triangles, unless the topology needs more, and none below `floor`. `tick` marks each pass."""
    state = _quadrics(vertices, faces, pull)
    reach, strict, refresh_at = 1.0, True, _REFRESH * len(faces)
    while (wanted := (len(faces) - budget + 1) // 2) > 0:
        tick()
        if len(faces) < refresh_at:
            state, refresh_at = _quadrics(state[:, :3], faces, pull), _REFRESH * len(faces)
        edges = half_edges(faces)
        edges = columns(edges, edges[0] < edges[1])
        merged = _merge(gather(state, edges[0]), gather(state, edges[1]))
        *_, xx, _, _, yy, _, zz, error = merged
        cost = error * (xx + yy + zz).rsqrt()  # the trace is the area, of which thin parts have too little to count
        share = min(1.0, reach * min(_CHEAP_SHARE, 1.5 * wanted / len(cost)))
        sample = cost[:: 1 + len(cost) // _COST_SAMPLES].sort().values
        cheap = (cost <= sample[int(share * (len(sample) - 1))]).nonzero()[:, 0]
        candidates = torch.stack([gather(column, cheap) for column in merged], 1)
        state, faces, done = _collapse(state, faces, edges[:, cheap], candidates, wanted, strict)
        if share == 1 and not done:
            if not strict:
                break
            reach, strict = 1.0, False
        elif done * 16 * reach < len(cheap):  # the cheapest edges are mostly ones that cannot go
            reach *= _REACH_STEP
        else:
            reach = max(1.0, reach / _REACH_STEP)
    if floor is not None:
        state[:, 2].masked_fill_(state[:, 2] < floor + _FLOOR_SNAP, floor)
    state, faces = _remove_degenerate(state, faces, tick)
    return state[:, :3].contiguous(), faces


def _remove_degenerate(state: Tensor, faces: Tensor, tick: Callable[[], object]) -> tuple[Tensor, Tensor]:
    for attempt in range(_REPAIR_PASSES):
        tick()
        corners = gather(state[:, :3], faces)
        thin = (measure(*corners.unbind(1))[1] < MIN_HEIGHT).nonzero()[:, 0]
        if not len(thin):
            break
        edges = half_edges(faces[thin])
        gentle = attempt < _REPAIR_PASSES // 2
        if gentle:
            shortest = (corners[thin].roll(-1, 1) - corners[thin]).norm(dim=2).argmin(1)
            edges = edges[:, shortest + 3 * torch.arange(len(shortest), device=faces.device)]
        merged = torch.stack(_merge(*gather(state, edges)), 1)
        state, faces, _ = _collapse(state, faces, edges, merged, len(faces), gentle)
    return state, faces


def _quadrics(vertices: Tensor, faces: Tensor, pull: float) -> Tensor:
    """One row a vertex: its position, the matrix as xx, xy, xz, yy, yz, zz, and the error."""
    normals = face_normals(vertices, faces)
    area = normals.norm(dim=1, keepdim=True)
    weight = area + 1e-3 * area.mean()
    unit = normals / area.clamp_min(1e-20)
    planes = unit[:, [0, 0, 0, 1, 1, 2]] * unit[:, [0, 1, 2, 1, 2, 2]] * area
    planes = (planes + pull * weight * planes.new_tensor([1, 0, 0, 1, 0, 1])) / area.mean()
    matrices = sum_at_vertices(planes, faces, len(vertices))
    return torch.cat([vertices, matrices, torch.zeros_like(vertices[:, :1])], 1)


def _merge(first: Tensor, second: Tensor) -> list[Tensor]:
    """The ten columns of the vertex that replaces each pair."""
    a, b = first.T.contiguous(), second.T.contiguous()
    ex, ey, ez = b[:3] - a[:3]
    xx, xy, xz, yy, yz, zz, error = a[3:] + b[3:]
    rx = (b[3] * ex).addcmul_(b[4], ey).addcmul_(b[5], ez)
    ry = (b[4] * ex).addcmul_(b[6], ey).addcmul_(b[7], ez)
    rz = (b[5] * ex).addcmul_(b[7], ey).addcmul_(b[8], ez)
    # Elimination by hand: stable for positive definite matrices, and far quicker than a batched solver.
    p, q = xy / xx, xz / xx
    pivot, mixed, sy = yy - p * xy, yz - p * xz, ry - p * rx
    r = mixed / pivot
    dz = (rz - q * rx - r * sy) / (zz - q * xz - r * mixed)
    dy = sy / pivot - r * dz
    dx = rx / xx - p * dy - q * dz
    error = error.addcmul_(rx, ex - dx).addcmul_(ry, ey - dy).addcmul_(rz, ez - dz)
    return [a[0] + dx, a[1] + dy, a[2] + dz, xx, xy, xz, yy, yz, zz, error]


def _collapse(
    state: Tensor, faces: Tensor, edges: Tensor, merged: Tensor, limit: int, strict: bool
) -> tuple[Tensor, Tensor, int]:
    """Collapses up to `limit` of `edges` [2, e], each into its row of `merged`."""
    chosen = independent_collapses(state[:, :3].contiguous(), faces, edges, merged[:, :3].contiguous(), strict)
    if len(chosen) > limit:
        chosen = chosen[merged[chosen, -1].argsort(stable=True)[:limit]]
    kept, gone = edges[:, chosen]
    state[kept] = gather(merged, chosen)
    stays = torch.ones_like(state[:, 0], dtype=torch.bool).index_fill_(0, gone, False)
    number = stays.cumsum(0) - 1
    number[gone] = number[kept]
    faces = gather(number, faces)
    a, b, c = faces.T
    whole = (a != b) & (b != c) & (c != a)
    return gather(state, stays.nonzero()[:, 0]), gather(faces, whole.nonzero()[:, 0]), len(chosen)
