"""Bakes the dense surface's colour and normals into a decimated mesh's textures."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from torch import Tensor

from ..reconstruct.surface import Material
from ..render.colour import to_srgb
from ..render.mesh import blend, dot, gather, unit
from ..render.raster import rasterize
from .project import Projector
from .tangents import tangent_space
from .textures import encode_png, fill_gutters

_BLOCK_TEXELS = 4  # the texels of one triangle in a square this wide share one nearest-triangle lookup
_MIN_NORMAL_Z = 0.05  # engines that store two channels rebuild a positive z


def bake(
    vertices: Tensor,
    faces: Tensor,
    uvs: Tensor,
    size: int,
    dense: Projector,
    material: Callable[[Tensor, Tensor], Material],
    tick: Callable[[float], object],
) -> dict[str, bytes]:
    """A prop's textures, as PNG files. `tick` is told the share that is done."""
    wedges = tangent_space(vertices.cpu().numpy(), faces.cpu().numpy(), uvs.cpu().numpy(), None)
    columns = [torch.from_numpy(column) for column in (wedges.positions, wedges.normals, wedges.tangents)]
    corners = gather(torch.cat(columns, 1), torch.from_numpy(wedges.of_corner)).to(vertices.device)
    pixels = torch.stack([uvs[..., 0], 1 - uvs[..., 1]], -1) * size - 0.5  # x and row, whole at texel centres
    texels, face = _covered_texels(uvs, pixels, size)
    block = (texels // size // _BLOCK_TEXELS) * size + texels % size // _BLOCK_TEXELS
    group, order = (face * size * size + block).sort(stable=True)
    texels, face = gather(texels, order), gather(face, order)

    values = vertices.new_empty(len(texels), 9)
    batch = 2**20 if vertices.is_cuda else 2**16  # a CPU is quicker within its cache, and must stay cancellable
    for start in range(0, len(texels), batch):
        tick(start / len(texels))
        span = slice(start, start + batch)
        weights = _barycentric(gather(pixels, face[span]), texels[span] % size, texels[span] // size)
        point, normal, tangent, sign = blend(gather(corners, face[span]), weights).split([3, 3, 3, 1], 1)
        found, found_weights, dense_normal = dense.project(point.contiguous(), unit(normal), group[span])
        made_of = material(found, found_weights)
        values[span, :3] = made_of.albedo.clamp(0, 1)
        values[span, 6:] = torch.stack([made_of.occlusion, made_of.roughness, made_of.metalness], 1)
        values[span, 3:6] = _in_tangent_space(dense_normal, tangent, sign * torch.linalg.cross(normal, tangent), normal)

    tick(1)
    colour = to_srgb(fill_gutters(values[:, :3], texels, size))
    tick(1)
    normals = unit(fill_gutters(values[:, 3:6], texels, size)) / 2 + 0.5
    tick(1)
    with ThreadPoolExecutor(2) as pool:
        files = pool.map(encode_png, (colour, normals, fill_gutters(values[:, 6:], texels, size)))
    return dict(zip(("albedo", "normal", "orm"), files, strict=True))


def _covered_texels(uvs: Tensor, pixels: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The flat indices of the texels that belong to a triangle, and those triangles."""
    clip = F.pad(F.pad(2 * uvs.reshape(1, -1, 2) - 1, (0, 1)), (0, 1), value=1)
    numbers = torch.arange(3 * len(uvs), device=uvs.device)
    face = rasterize(clip, numbers.view(-1, 3), size, cull=False).flatten()
    # A chart's thin tips, or all of a small chart, can fall between texel centres: those claim the nearest texels.
    claims = torch.cat([pixels, (pixels + pixels.roll(1, 1)) / 2]).round().long().clamp(0, size - 1).view(-1, 2)
    claimed = torch.full_like(face, -1)
    claimed.scatter_reduce_(0, claims[:, 1] * size + claims[:, 0], numbers.repeat(2) // 3, "amax")
    face = torch.where(face >= 0, face, claimed)
    texels = (face >= 0).nonzero()[:, 0]
    return texels, gather(face, texels)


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
