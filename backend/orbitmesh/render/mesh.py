"""Triangle-mesh arithmetic on tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor


def gather(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, with a backward pass that is several times quicker on a CPU."""
    return values.index_select(0, index.flatten()).view(*index.shape, *values.shape[1:])


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Over the last axis, of three. Written out because a CPU is slow to sum so short an axis."""
    return (a[..., 0] * b[..., 0]).addcmul_(a[..., 1], b[..., 1]).addcmul_(a[..., 2], b[..., 2])


def unit(vectors: Tensor) -> Tensor:
    return vectors * dot(vectors, vectors).clamp_min(1e-36).rsqrt()[..., None]


def blend(corners: Tensor, weights: Tensor) -> Tensor:
    """Values at triangles' corners [p, 3, c], mixed by barycentric weights [p, 3]."""
    a, b, c = corners.unbind(1)
    return (a * weights[:, :1]).addcmul_(b, weights[:, 1:2]).addcmul_(c, weights[:, 2:])


def face_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """Outward normals [f, 3] whose lengths are twice the faces' areas."""
    a, b, c = gather(vertices, faces.T).unbind(0)
    return torch.linalg.cross(b - a, c - a)


def sum_at_vertices(values: Tensor, faces: Tensor, count: int) -> Tensor:
    """Per-face values [f, c] added up at each face's corners, [count, c]."""
    index = faces.T.flatten()
    return torch.stack([values.new_zeros(count).index_add(0, index, column.repeat(3)) for column in values.T], 1)


def vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """Weighted by area, so that slivers have no say."""
    return F.normalize(sum_at_vertices(face_normals(vertices, faces), faces, len(vertices)), dim=1, eps=1e-20)


def ring_means(vertices: Tensor, faces: Tensor) -> Tensor:
    """For each vertex, the mean of the centres of its triangles."""
    a, b, c = gather(vertices, faces).unbind(1)
    sums = sum_at_vertices(torch.cat([a + b + c, torch.full_like(a[:, :1], 3)], 1), faces, len(vertices))
    return sums[:, :3] / sums[:, 3:]


def smooth(vertices: Tensor, faces: Tensor, rounds: int) -> Tensor:
    """Taubin's smoothing, whose second half-step undoes the shrinking of the first."""
    for step in (0.75, -0.79) * rounds:
        vertices = vertices.lerp(ring_means(vertices, faces), step)
    return vertices


def compact(vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    """Without the vertices that no triangle uses."""
    used = torch.zeros(len(vertices), dtype=torch.bool, device=faces.device)
    used[faces.flatten()] = True
    return vertices[used], gather(used.cumsum(0) - 1, faces)


def neighbours(faces: Tensor) -> Tensor:
    """For a closed manifold mesh, the triangle across the edge opposite each corner [f, 3]."""
    a, b = faces.roll(-1, 1).flatten(), faces.roll(1, 1).flatten()
    pairs = (a.minimum(b) * len(a) + a.maximum(b)).argsort().view(-1, 2)
    return torch.empty_like(a).scatter_(0, pairs.flatten(), pairs.flip(1).flatten() // 3).view(-1, 3)


def is_closed(faces: Tensor) -> bool:
    """Whether every edge joins exactly two triangles that agree on which side is out."""
    a, b = faces.flatten(), faces.roll(-1, 1).flatten()
    span = int(faces.max()) + 1
    forward, backward = (a * span + b)[a < b].sort().values, (b * span + a)[a >= b].sort().values
    return torch.equal(forward, backward) and bool((forward[1:] != forward[:-1]).all())
