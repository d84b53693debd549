"""Quadric edge collapse that keeps the topology, many edges at a time, on the mesh's own device.

Collapses that share no triangle cannot affect each other, so each pass picks such a set among the cheapest edges.
A vertex always sits at the minimum of its quadric, which leaves a 3x3 matrix and the error so far to be stored. That
form has no large terms that cancel, so float32 is enough. Meshes are closed, manifold and about one unit across.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..render.mesh import dot, face_normals, gather, sum_at_vertices

MIN_HEIGHT = 2e-5  # a triangle thinner than this is degenerate: at the smallest prop size, importers would weld it
_PULL = 5e-4  # a weak pull towards the original vertices, which keeps triangles even where the surface is flat
_MIN_SHAPE = 0.02  # height over longest side. Stricter limits leave cheap edges stuck, and dearer ones go instead
_MIN_TURN_COSINE = 0.2
_CHEAP_SHARE = 0.35
_REACH_STEP = 1.3
_ROUNDS = 3
_REPAIR_PASSES = 30
_NEVER = 2**31


def decimate(vertices: Tensor, faces: Tensor, budget: int, tick: Callable[[], object]) -> tuple[Tensor, Tensor]:
    """At most `budget` triangles, unless the topology needs more. `tick` is called once a pass."""
    state = _quadrics(vertices, faces)
    reach, strict = 1.0, True
    while (wanted := (len(faces) - budget + 1) // 2) > 0:
        tick()
        edges = _half_edges(faces)
        edges = edges[:, edges[0] < edges[1]]
        *_, xx, _, _, yy, _, zz, error = _merge(gather(state, edges[0]), gather(state, edges[1]))
        cost = error * (xx + yy + zz).rsqrt()  # the trace is the area, of which thin parts have too little to count
        share = min(1.0, reach * min(_CHEAP_SHARE, 1.5 * wanted / len(cost)))
        sample = cost[:: 1 + len(cost) // 8192].sort().values
        cheap = edges[:, cost <= sample[int(share * (len(sample) - 1))]]
        state, faces, done = _collapse(state, faces, cheap, wanted, strict)
        if share == 1 and not done:
            if not strict:
                break
            reach, strict = 1.0, False
        elif done * 16 * reach < cheap.shape[1]:  # the cheapest edges are mostly ones that cannot go
            reach *= _REACH_STEP
        else:
            reach = max(1.0, reach / _REACH_STEP)
    state, faces = _remove_degenerate(state, faces, tick)
    return state[:, :3].contiguous(), faces


def _remove_degenerate(state: Tensor, faces: Tensor, tick: Callable[[], object]) -> tuple[Tensor, Tensor]:
    for attempt in range(_REPAIR_PASSES):
        tick()
        corners = gather(state[:, :3], faces)
        thin = _measure(*corners.unbind(1))[1] < MIN_HEIGHT
        if not thin.any():
            break
        edges = _half_edges(faces[thin])
        gentle = attempt < _REPAIR_PASSES // 2
        if gentle:
            shortest = (corners[thin].roll(-1, 1) - corners[thin]).norm(dim=2).argmin(1)
            edges = edges[:, shortest + 3 * torch.arange(len(shortest), device=faces.device)]
        state, faces, _ = _collapse(state, faces, edges, len(faces), gentle)
    return state, faces


def _half_edges(faces: Tensor) -> Tensor:
    return torch.stack([faces.flatten(), faces.roll(-1, 1).flatten()])


def _quadrics(vertices: Tensor, faces: Tensor) -> Tensor:
    """One row a vertex: its position, the matrix as xx, xy, xz, yy, yz, zz, and the error."""
    normals = face_normals(vertices, faces)
    area = normals.norm(dim=1, keepdim=True)
    weight = area + 1e-3 * area.mean()
    unit = normals / area.clamp_min(1e-20)
    planes = unit[:, [0, 0, 0, 1, 1, 2]] * unit[:, [0, 1, 2, 1, 2, 2]] * area
    planes = (planes + _PULL * weight * planes.new_tensor([1, 0, 0, 1, 0, 1])) / area.mean()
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


def _collapse(state: Tensor, faces: Tensor, edges: Tensor, limit: int, strict: bool) -> tuple[Tensor, Tensor, int]:
    """Collapses up to `limit` of `edges` [2, e], no two of which touch the same triangle."""
    count, device = len(state), state.device
    source, target = _half_edges(faces)
    third, positions = faces.roll(1, 1).flatten(), state[:, :3].contiguous()
    # A scrambled order has many more local minima than the order of cost, which varies smoothly over the surface.
    order = torch.arange(edges.shape[1], device=device) + len(faces)
    order = order * 1_664_525_123 % _NEVER
    order = (order ^ (order >> 15)) * 1_103_515_245 % _NEVER
    locked = torch.zeros(count, dtype=torch.bool, device=device)
    chosen, merged = [], []
    for _ in range(_ROUNDS):
        first = torch.full((count,), _NEVER, device=device).scatter_reduce_(0, edges.flatten(), order.repeat(2), "amin")
        first_nearby = first.scatter_reduce(0, source, gather(first, target), "amin")
        wins = gather(first_nearby, edges).amin(0) == order
        winners = edges[:, wins]
        result = torch.stack(_merge(gather(state, winners[0]), gather(state, winners[1])), 1)
        owner = torch.full((count,), -1, device=device)
        owner[winners] = torch.arange(len(result), device=device)
        around = (gather(owner, source) >= 0).nonzero()[:, 0]
        fan = gather(source, around), gather(target, around), gather(third, around)
        allowed = _allowed(positions, result[:, :3].contiguous(), owner, fan, strict)
        chosen.append(winners[:, allowed])
        merged.append(result[allowed])
        locked[fan[1][gather(allowed, gather(owner, fan[0]))]] = True
        free = (~(wins | gather(locked, edges[0]) | gather(locked, edges[1]))).nonzero()[:, 0]
        if not len(free):
            break
        edges, order = edges[:, free], order[free]

    edges, result = torch.cat(chosen, 1), torch.cat(merged)
    if len(result) > limit:
        cheapest = result[:, -1].argsort(stable=True)[:limit]
        edges, result = edges[:, cheapest], result[cheapest]
    state[edges[0]] = result
    stays = torch.ones_like(locked)
    stays[edges[1]] = False
    number = stays.cumsum(0) - 1
    number[edges[1]] = number[edges[0]]
    faces = gather(number, faces)
    a, b, c = faces.T
    whole = (a != b) & (b != c) & (c != a)
    return gather(state, stays.nonzero()[:, 0]), gather(faces, whole.nonzero()[:, 0]), len(result)


def _allowed(positions: Tensor, moved: Tensor, owner: Tensor, fan: tuple[Tensor, ...], strict: bool) -> Tensor:
    """Which collapses keep the mesh manifold and unfolded. `fan` holds the triangles at their ends, that end first."""
    edge = gather(owner, fan[0])
    ones = torch.ones_like(edge)

    def tally(index: Tensor, values: Tensor) -> Tensor:
        return edge.new_zeros(len(moved)).scatter_add_(0, index, values.long())

    # The link condition: the two ends share exactly two neighbours, and are not part of a lone tetrahedron.
    keys = (edge * len(positions) + fan[1]).sort().values
    manifold = (tally(keys[1:] // len(positions), keys[1:] == keys[:-1]) == 2) & (tally(edge, ones) > 6)

    a, b, c = (gather(positions, corner) for corner in fan)
    old_normal, old_height, old_shape = _measure(a, b, c)
    new_normal, new_height, new_shape = _measure(gather(moved, edge), b, c)
    sound = new_height >= MIN_HEIGHT
    if strict:
        sound &= dot(old_normal, new_normal) > _MIN_TURN_COSINE
        sound &= new_shape >= (0.5 * old_shape).clamp_max(_MIN_SHAPE)
    vanishes = (gather(owner, fan[1]) == edge) | (gather(owner, fan[2]) == edge)
    return manifold & (tally(edge, ~(sound | vanishes | (old_height < MIN_HEIGHT))) == 0)


def _measure(a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each triangle's unit normal, its least height, and that height over its longest side."""
    ab, ac, bc = b - a, c - a, c - b
    normal = torch.linalg.cross(ab, ac)
    area = dot(normal, normal).sqrt().clamp_min(1e-20)
    longest = dot(ab, ab).maximum(dot(ac, ac)).maximum(dot(bc, bc)).sqrt().clamp_min(1e-10)
    return normal / area[:, None], area / longest, area / longest**2
