"""Cuts, flattens, stitches and packs."""

from collections.abc import Callable

import numpy as np

from .charts import cut_charts, halve_loosest
from .flatten import Layout, Mesh
from .pack import pack
from .stitch import stitch

_GAP = 4 / 1024  # between charts, of the texture's side; half of it is kept from the border, where filtering wraps
_MIN_GAP_TEXELS = 2
# A few large charts can leave much of the texture empty. Then some are halved, and all are packed again.
_GOOD_FILL, _FEW_CHARTS, _WORTH_NEW_SEAMS = 0.7, 30, 0.015
_REPACKINGS, _HALVED_AT_ONCE = 3, 3
_FLOOR_DENSITY = 0.6  # a base that stands on the floor gives up texels to what is seen
_FLOOR_HEIGHT = 0.002  # of the mesh's longest side
_FLOOR_SHARE = 0.6  # of a chart


def unwrap(
    vertices: np.ndarray,
    faces: np.ndarray,
    polygon: np.ndarray,
    texture_size: int,
    tick: Callable[[], object],
) -> np.ndarray:
    """One UV a corner [f, 3, 2]. `polygon` numbers each triangle's polygon, which no seam runs through."""
    mesh = Mesh(vertices, faces, polygon)
    heights = vertices[:, 2] - vertices[:, 2].min()
    on_floor = (heights[faces].max(1) < _FLOOR_HEIGHT * np.ptp(vertices, axis=0).max()) & (mesh.normals[:, 2] < 0)
    layout = cut_charts(mesh, tick)
    is_base = (np.bincount(layout.chart, on_floor * mesh.areas) > _FLOOR_SHARE * layout.areas)[layout.chart]
    layout = stitch(layout, is_base, tick)

    def packed(layout: Layout) -> np.ndarray:
        densities = np.where(np.bincount(layout.chart, is_base) > 0, _FLOOR_DENSITY, 1)
        return pack(layout, densities, max(_GAP, _MIN_GAP_TEXELS / texture_size), tick)

    uvs = packed(layout)
    for _ in range(_REPACKINGS):
        if _fill(uvs) > _GOOD_FILL or len(layout.areas) > _FEW_CHARTS:
            break
        layout = halve_loosest(layout, _HALVED_AT_ONCE)
        if _fill(tighter := packed(layout)) > _fill(uvs) + _WORTH_NEW_SEAMS:
            uvs = tighter
    return uvs


def _fill(uvs: np.ndarray) -> float:
    return float(np.linalg.det(np.diff(uvs, axis=1)).sum() / 2)
