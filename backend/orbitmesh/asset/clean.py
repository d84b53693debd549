"""Removes what should not be in a prop: floaters, inner shells, inside-out parts and coincident vertices."""

import math

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from ..render.mesh import compact, dot, face_normals, gather, ring_means
from .collapse import MIN_HEIGHT
from .topology import components

_FLOATER_AREA = 0.0025  # of the largest part's: about a twentieth of its size
_BURIED_PROBES = 8


def label_parts(faces: Tensor) -> Tensor:
    """The connected part of each triangle, numbered from 0. Every vertex must be in use."""
    corners = faces.cpu().numpy()
    links = np.stack([corners[:, :2].ravel(), corners[:, 1:].ravel()])
    return torch.from_numpy(components(links, corners.max() + 1)[corners[:, 0]]).to(faces)


def count_handles(vertices: Tensor, faces: Tensor) -> int:
    """The genus of a closed mesh, from Euler's formula."""
    return int(label_parts(faces).max()) + 1 - (len(vertices) - len(faces) // 2) // 2


def drop_floaters(vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    vertices, faces = compact(vertices, faces)
    part = label_parts(faces)
    area = _sum_by_part(face_normals(vertices, faces).norm(dim=1), part)
    return compact(vertices, faces[gather(area >= _FLOATER_AREA * area.max(), part)])


def solid(vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    return drop_buried(vertices, face_outward(vertices, faces))


def drop_buried(vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    """Without the parts that lie inside another, whichever way they face."""
    part = label_parts(faces)
    area = _sum_by_part(face_normals(vertices, faces).norm(dim=1), part)
    largest, *others = area.argsort(descending=True).tolist()
    keep = part == largest
    for number in others:
        own = faces[part == number]
        probes = vertices[own[:: math.ceil(len(own) / _BURIED_PROBES), 0]]
        kept = gather(vertices, faces[keep])
        if not all(_encloses(kept, probe) for probe in probes):
            keep |= part == number
    return compact(vertices, faces[keep])


def face_outward(vertices: Tensor, faces: Tensor) -> Tensor:
    """Turns over the parts whose volume is negative, as a thin one's can be once it is down to a few triangles."""
    part = label_parts(faces)
    volume = _sum_by_part(dot(face_normals(vertices, faces), gather(vertices, faces[:, 0])), part)
    return torch.where(gather(volume < 0, part)[:, None], faces.flip(1), faces)


def separate(vertices: Tensor, faces: Tensor) -> Tensor:
    """Moves apart vertices that coincide where two sheets touch, since importers weld by position."""
    pairs = cKDTree(vertices.cpu().numpy()).query_pairs(MIN_HEIGHT, output_type="ndarray")
    touching = torch.from_numpy(np.unique(pairs)).to(faces)
    return vertices.index_copy(0, touching, vertices.lerp(ring_means(vertices, faces), 0.2)[touching])


def _sum_by_part(values: Tensor, part: Tensor) -> Tensor:
    return values.new_zeros(int(part.max()) + 1).scatter_add_(0, part, values)


def _encloses(corners: Tensor, point: Tensor) -> bool:
    """By the winding number: the solid angle that the triangles [f, 3, 3] fill as seen from the point."""
    rays = corners - point
    (a, b, c), (la, lb, lc) = rays.unbind(1), dot(rays, rays).sqrt().unbind(1)
    below = la * lb * lc + dot(a, b) * lc + dot(b, c) * la + dot(c, a) * lb
    return bool(torch.atan2(dot(a, torch.linalg.cross(b, c)), below).sum().abs() > math.pi)
