"""Texture coordinates from xatlas.

Its time grows much faster than a mesh's size, so the mesh goes in as many small patches. xatlas charts them on all
cores and packs them into one atlas.
"""

import numpy as np
import torch
import xatlas
from torch import Tensor

from ..render.mesh import smooth

_PATCH_TRIANGLES = 1000
_SCALE = 1000  # xatlas skips triangles whose area is below a fixed threshold
_OVERSHOOT = 1.15  # about how much wider than asked its atlases come out


def unwrap(vertices: Tensor, faces: Tensor, texture_size: int) -> Tensor:
    """One UV a corner [f, 3, 2], in charts that keep clear of each other and of the texture's border."""
    # Every small crease would start a chart, so the charts are cut on a smoothed copy.
    points, triangles = _SCALE * smooth(vertices, faces, 3).cpu().numpy(), faces.cpu().numpy()
    patches = _patches(points[triangles].mean(1), np.arange(len(triangles)))
    atlas = xatlas.Atlas()
    for patch in patches:
        used, corners = np.unique(triangles[patch], return_inverse=True)
        atlas.add_mesh(points[used], corners.reshape(-1, 3).astype(np.uint32))
    packing = xatlas.PackOptions()
    packing.resolution = round(texture_size / _OVERSHOOT)
    packing.padding = max(2, texture_size // 512)
    atlas.generate(xatlas.ChartOptions(), packing)

    uvs = np.empty((len(triangles), 3, 2), np.float32)
    for number, patch in enumerate(patches):
        _, corners, coordinates = atlas[number]
        uvs[patch] = coordinates[corners]
    margin = 2 / texture_size  # textures wrap around when they are filtered
    return torch.from_numpy(margin + (1 - 2 * margin) * uvs).to(vertices.device)


def _patches(centres: np.ndarray, triangles: np.ndarray) -> list[np.ndarray]:
    """Halves the triangles across their widest spread until the pieces are small."""
    if len(triangles) <= _PATCH_TRIANGLES:
        return [triangles]
    points = centres[triangles]
    halves = np.array_split(triangles[points[:, points.var(0).argmax()].argsort(kind="stable")], 2)
    return [patch for half in halves for patch in _patches(centres, half)]
