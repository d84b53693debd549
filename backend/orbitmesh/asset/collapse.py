"""Picks edge collapses that keep a mesh manifold and unfolded, and that can all be made at once."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from ..render.mesh import dot, gather

MIN_HEIGHT = 2e-5  # a triangle thinner than this is degenerate: at the smallest prop size, importers would weld it
_MIN_SHAPE = 0.01  # height over longest side. Stricter limits leave cheap edges stuck, and dearer ones go instead
_MIN_TURN_COSINE = 0.2
_ROUNDS = 3
_NEVER = 2**31


def half_edges(faces: Int[Tensor, "f 3"]) -> Int[Tensor, "2 3*f"]:
    return torch.stack([faces.flatten(), faces.roll(-1, 1).flatten()])


def independent_collapses(
    positions: Float[Tensor, "n 3"],
    faces: Int[Tensor, "f 3"],
    edges: Int[Tensor, "2 e"],
    merged: Float[Tensor, "e 3"],
    strict: bool,
) -> Int[Tensor, " chosen"]:
    """Which of the `edges` may collapse together, each to its point in `merged`. If `strict`, nothing may fold."""
    count, device = len(positions), positions.device
    # Each triangle three times, once from each corner; only those that start at one of the edges matter.
    fans = torch.cat([half_edges(faces), faces.roll(1, 1).view(1, -1)])
    touched = torch.zeros(count, dtype=torch.bool, device=device).index_fill_(0, edges.flatten(), True)
    fans = columns(fans, gather(touched, fans[0]))
    # A scrambled order has many more local minima than the order of cost, which varies smoothly over the surface.
    numbers = torch.arange(edges.shape[1], device=device)
    order = (numbers + len(faces)) * 1_664_525_123 % _NEVER
    order = (order ^ (order >> 15)) * 1_103_515_245 % _NEVER
    waiting = torch.cat([edges, order[None], numbers[None]])
    locks = torch.zeros(count, dtype=torch.int64, device=device)
    winners, verdicts = [], []
    for attempt in range(_ROUNDS):
        edges, order = waiting[:2], waiting[2]
        first = torch.full((count,), _NEVER, device=device).scatter_reduce_(0, edges.flatten(), order.repeat(2), "amin")
        first_nearby = first.scatter_reduce(0, fans[0], gather(first, fans[1]), "amin")
        wins = gather(first_nearby, edges).amin(0) == order
        won = columns(waiting, wins)
        owner = torch.full((count,), -1, device=device)
        owner[won[:2]] = torch.arange(won.shape[1], device=device)
        fan = columns(fans, gather(owner, fans[0]) >= 0)
        allowed = _allowed(positions, gather(merged, won[3]), owner, fan, strict)
        winners.append(won[3])
        verdicts.append(allowed)
        if attempt < _ROUNDS - 1:
            locks.scatter_add_(0, fan[1], gather(allowed, gather(owner, fan[0])).long())
            waiting = columns(waiting, ~wins & (gather(locks, edges).amax(0) == 0))
    return torch.cat(winners)[torch.cat(verdicts)]


def measure(a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each triangle's unit normal, its least height, and that height over its longest side."""
    ab, ac, bc = b - a, c - a, c - b
    normal = torch.linalg.cross(ab, ac)
    area = dot(normal, normal).sqrt().clamp_min(1e-20)
    longest = dot(ab, ab).maximum(dot(ac, ac)).maximum(dot(bc, bc)).sqrt().clamp_min(1e-10)
    return normal / area[..., None], area / longest, area / longest**2


def columns(table: Tensor, mask: Bool[Tensor, " columns"]) -> Tensor:
    return table.gather(1, mask.nonzero().T.expand(len(table), -1))


def _allowed(positions: Tensor, moved: Tensor, owner: Tensor, fan: Tensor, strict: bool) -> Tensor:
    """Which collapses keep the mesh manifold and unfolded. `fan` holds the triangles at their ends, that end first."""
    edge, second_owner, third_owner = gather(owner, fan)

    def tally(index: Tensor, values: Tensor) -> Tensor:
        return edge.new_zeros(len(moved)).scatter_add_(0, index, values.long())

    # The link condition: the two ends share exactly two neighbours, and are not part of a lone tetrahedron.
    keys = (edge * len(positions) + fan[1]).sort().values
    shared = tally(keys[1:] // len(positions), keys[1:] == keys[:-1])
    manifold = (shared == 2) & (tally(edge, torch.ones_like(edge)) > 6)

    a, b, c = gather(positions, fan)
    before_and_after = torch.stack([a, gather(moved, edge)])
    (old_normal, new_normal), (old_height, new_height), (old_shape, new_shape) = measure(before_and_after, b, c)
    sound = new_height >= MIN_HEIGHT
    if strict:
        sound &= dot(old_normal, new_normal) > _MIN_TURN_COSINE
        sound &= new_shape >= (0.5 * old_shape).clamp_max(_MIN_SHAPE)
    vanishes = (second_owner == edge) | (third_owner == edge)
    return manifold & (tally(edge, ~(sound | vanishes | (old_height < MIN_HEIGHT))) == 0)
