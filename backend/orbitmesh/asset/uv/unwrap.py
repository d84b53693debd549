"""Cuts, flattens, stitches and packs."""

from collections.abc import Callable

import numpy as np

from .charts import cut_charts
from .flatten import Mesh
from .pack import pack
from .stitch import stitch

_GAP = 4 / 1024  # between charts, of the texture's side; half of it is kept from the border, where filtering wraps
_MIN_GAP_TEXELS = 2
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
    densities = np.where(np.bincount(layout.chart, is_base) > 0, _FLOOR_DENSITY, 1)
    return pack(layout, densities, max(_GAP, _MIN_GAP_TEXELS / texture_size), tick)
