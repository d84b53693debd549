"""Bakes the dense surface's material and normals into a mesh's textures."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from torch import Tensor

from ..render.colour import to_srgb
from ..render.mesh import blend, dot, gather, unit
from .dense import Dense
from .tangents import Wedges
from .textures import encode_png

_RUNS_ACROSS = 96  # the texels of one triangle in a run this share of a row long share one nearest-triangle lookup
_MIN_NORMAL_Z = 0.05  # engines that store two channels rebuild a positive z
_ROLES = ("albedo", "normal", "orm")


def bake(wedges: Wedges, size: int, dense: Dense, tick: Callable[[float], object]) -> dict[str, bytes]:
    """A prop's textures, as PNG files. `tick` is told the share that is done."""
    device = dense.vertices.device
    attributes = np.hstack([wedges.positions, wedges.normals, wedges.tangents])
    corners, uvs = (torch.from_numpy(values[wedges.of_corner]).to(device) for values in (attributes, wedges.uvs))
    pixels = torch.stack([uvs[..., 0], 1 - uvs[..., 1]], -1) * size - 0.5  # column and row, whole at texel centres
    face, column, row = _covered_texels(pixels, size)
    group = (face * size + row) * size + column // max(size // _RUNS_ACROSS, 1)

    values = np.empty((len(_ROLES), len(face), 3), np.uint8)
    batch = 2**20 if uvs.is_cuda else 2**16  # a CPU is quicker within its cache, and must stay cancellable
    for start in range(0, len(face), batch):
        tick(start / len(face))
        span = slice(start, start + batch)
        weights = _barycentric(gather(pixels, face[span]), column[span], row[span])
        point, normal, tangent, sign = blend(gather(corners, face[span]), weights).split([3, 3, 3, 1], 1)
        dense_corners, dense_weights, dense_normal = dense.projector.project(
            point.contiguous(), unit(normal), group[span]
        )
        material = dense.material(dense_corners, dense_weights)
        bump = _in_tangent_space(dense_normal, tangent, sign * torch.linalg.cross(normal, tangent), normal)
        orm = torch.stack([material.occlusion, material.roughness, material.metalness], 1)
        values[:, span] = quantised(torch.stack([to_srgb(material.albedo), bump / 2 + 0.5, orm]))

    tick(1)
    nearest = _nearest_covered((row % size * size + column % size).cpu().numpy(), size)
    with ThreadPoolExecutor(len(_ROLES)) as pool:
        files = pool.map(lambda texels: encode_png(texels.take(nearest, 0)), values)
    return dict(zip(_ROLES, files, strict=True))


def quantised(values: Tensor) -> np.ndarray:
    """From values between 0 and 1, on any device, to uint8 on the host."""
    return (values * 255).round_().clamp_(0, 255).byte().cpu().numpy()


def _covered_texels(pixels: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The triangle, column and row of each texel that has a triangle. UVs outside the unit square wrap round."""
    x, y = pixels.unbind(-1)
    face, row = _ranges(y.amin(1).ceil(), y.amax(1).floor())
    start_x, start_y = gather(x, face), gather(y, face)
    along = (row[:, None] - start_y) / (start_y.roll(1, 1) - start_y)
    meets, where = (along >= 0) & (along <= 1), start_x.lerp(start_x.roll(1, 1), along)
    line, column = _ranges(where.where(meets, torch.inf).amin(1).ceil(), where.where(meets, -torch.inf).amax(1).floor())
    inside = torch.stack([gather(face, line), column, gather(row, line)])

    # A chart's thin tips, or all of a small chart, can fall between texel centres: those claim the nearest texels.
    claims = torch.cat([pixels, (pixels + pixels.roll(1, 1)) / 2], 1).round().long().view(-1, 2).T
    claimants = torch.arange(claims.shape[1], device=pixels.device) // 6
    offers = torch.cat([torch.cat([claimants[None], claims]), inside], 1)
    texel, rank = offers[2] % size * size + offers[1] % size, torch.arange(offers.shape[1], device=pixels.device)
    last = rank.new_zeros(size * size).scatter_reduce_(0, texel, rank, "amax")
    winners = (gather(last, texel) == rank).nonzero()[:, 0]
    return gather(offers[0], winners), gather(offers[1], winners), gather(offers[2], winners)


def _ranges(first: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """All the whole numbers from each `first` to its `last`, after the index of the range that each is in."""
    counts = (last - first + 1).clamp_min(0).long()
    owner = torch.repeat_interleave(counts)
    offsets = first.nan_to_num(posinf=0).long() - (counts.cumsum(0) - counts)
    return owner, torch.arange(len(owner), device=first.device) + gather(offsets, owner)


def _barycentric(corners: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The weights of each point in its triangle [p, 3, 2], moved onto the triangle if it lies outside."""
    (ax, bx, cx), (ay, by, cy) = corners[..., 0].T - x, corners[..., 1].T - y
    areas = torch.stack([bx * cy - by * cx, cx * ay - cy * ax, ax * by - ay * bx])
    areas = (areas * areas.sum(0).sign()).clamp_min(1e-12)
    return (areas / areas.sum(0)).T


def _in_tangent_space(direction: Tensor, tangent: Tensor, bitangent: Tensor, normal: Tensor) -> Tensor:
    """Inverts the shader's sum exactly: MikkTSpace leaves the interpolated axes neither square nor of unit length."""
    planes = (bitangent, normal), (normal, tangent), (tangent, bitangent)
    duals = [torch.linalg.cross(*plane) for plane in planes]
    local = unit(torch.stack([dot(direction, dual) for dual in duals], 1) * dot(tangent, duals[0]).sign()[:, None])
    local[:, 2].clamp_(min=_MIN_NORMAL_Z)
    return unit(local)


def _nearest_covered(texels: np.ndarray, size: int) -> np.ndarray:
    """For every texel [size, size], which of the covered `texels`, given as distinct flat indices, is nearest."""
    empty = np.ones(size * size, np.uint8)
    empty[texels] = 0
    _, labels = cv2.distanceTransformWithLabels(
        empty.reshape(size, size), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    number = np.zeros(len(texels) + 1, np.int32)
    number[labels.ravel()[texels]] = np.arange(len(texels))
    return number.take(np.asarray(labels, np.int32))
