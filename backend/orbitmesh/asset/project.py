"""Finds the point of the dense surface that each point of a decimated mesh stands for.

That is where the line along the point's normal meets the dense surface. A nearby triangle is looked up for a few of
the points, and from there every point walks across the dense mesh, which also keeps it on its own side of a thin wall.
"""

import torch
from scipy.spatial import cKDTree
from torch import Tensor

from ..render.mesh import blend, dot, face_normals, gather, neighbours, unit, vertex_normals

_STEPS = 16
_SMOOTH_COSINE, _CREASE_COSINE = 0.94, 0.87  # 20 and 30 degrees
_NORMAL_WEIGHT = 0.75  # in triangle sizes: how far a lookup goes out of its way for a triangle that faces the same way


class Projector:
    def __init__(self, vertices: Tensor, faces: Tensor) -> None:
        self._faces = faces
        self._corners = gather(vertices, faces)
        self._normals = _corner_normals(vertices, faces)
        self._neighbours = neighbours(faces).flatten()
        self.spacing = float((self._corners[:, 0] - self._corners[:, 1]).norm(dim=1).mean())
        keys = self._key(self._corners.mean(1), unit(self._normals.sum(1)))
        self._tree = cKDTree(keys.cpu().numpy(), balanced_tree=False, compact_nodes=False)

    def project(self, points: Tensor, normals: Tensor, group: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The dense triangles' corners, barycentrics and normals. Runs of equal `group` lie close together."""
        _, member, sizes = group.unique_consecutive(return_inverse=True, return_counts=True)
        middle = sizes.cumsum(0) - (sizes + 1) // 2
        start = gather(self._nearest(gather(points, middle), gather(normals, middle)), member)
        face, weights, arrived = self._walk(start, points, normals)

        # Where the decimated mesh is fatter than the dense one, the line misses or meets something far away.
        found, start_corner = blend(gather(self._corners, face), weights) - points, gather(self._corners[:, 0], start)
        reach = 2 * (start_corner - points).norm(dim=1) + 2 * self.spacing
        lost = (~arrived | (dot(found, found) > reach**2)).nonzero()[:, 0]
        if len(lost):
            nearest = self._nearest(points[lost], normals[lost])
            face[lost] = nearest
            weights[lost] = _on_triangle(_areas(self._corners[nearest], points[lost], self._normals[nearest].sum(1)))
        return gather(self._faces, face), weights, unit(blend(gather(self._normals, face), weights))

    def _key(self, points: Tensor, normals: Tensor) -> Tensor:
        return points + _NORMAL_WEIGHT * self.spacing * normals

    def _nearest(self, points: Tensor, normals: Tensor) -> Tensor:
        _, face = self._tree.query(self._key(points, normals).cpu().numpy(), eps=0.5, workers=-1)
        return torch.from_numpy(face).to(self._neighbours)

    def _walk(self, face: Tensor, points: Tensor, normals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Crosses the edge that the line passes furthest outside of, until it passes through the triangle."""
        face, areas = face.clone(), torch.empty_like(points)
        walking = torch.arange(len(face), device=face.device)
        for _ in range(_STEPS):
            here = gather(face, walking)
            spans = _areas(gather(self._corners, here), gather(points, walking), gather(normals, walking))
            areas.index_copy_(0, walking, spans)
            least, corner = spans.min(1)
            outside = (least < 0).nonzero()[:, 0]
            walking = gather(walking, outside)
            if not len(walking):
                break
            face.index_copy_(0, walking, gather(self._neighbours, gather(3 * here + corner, outside)))
        return face, _on_triangle(areas), torch.ones_like(face, dtype=torch.bool).index_fill_(0, walking, False)


def _corner_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """The vertex's normal, or the triangle's own beside a crease, where the two lean far apart."""
    smooth, flat = gather(vertex_normals(vertices, faces), faces), unit(face_normals(vertices, faces))[:, None]
    creased = (_SMOOTH_COSINE - dot(smooth, flat)) / (_SMOOTH_COSINE - _CREASE_COSINE)
    return smooth.lerp(flat, creased.clamp(0, 1)[..., None])


def _areas(corners: Tensor, points: Tensor, directions: Tensor) -> Tensor:
    """Seen along each direction, the signed areas between the point and the edge opposite each corner."""
    a, b, c = (corner - points for corner in corners.unbind(1))
    across_a, across_b = torch.linalg.cross(directions, a), torch.linalg.cross(directions, b)
    return torch.stack([dot(across_b, c), -dot(across_a, c), dot(across_a, b)], 1)


def _on_triangle(areas: Tensor) -> Tensor:
    weights = areas.clamp_min(1e-20)
    return weights / (weights[:, :1] + weights[:, 1:2] + weights[:, 2:])
