"""Carrying a vessel's wall on to where no view could look: behind the rim of a bowl, or down a mug."""

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree

from ..render.cameras import pixel_uv
from .frames import Frames
from .stereo import Depths
from .volume import Volume, blur

_CELLS = 64
_DEEP = 0.06  # a seen point this far behind the hull, along its ray, lies in a hollow
_THICKEST = 0.07
_MOUTH = 0.08  # the radius of a ball that must be able to roll in from outside
_LEAST_SHARE = 0.02  # of all matched pixels, for a hollow to count
_LEAST_AGREEMENT = 0.7


def continue_walls(frames: Frames, hull: Volume, shape: Volume, found: Depths) -> Volume:
    """If what was seen of a hollow is a thin wall of even thickness, empties the rest of it to the same thickness.

    The hull's skin is partly the prop's outside and partly a lid over the hollow. Depth below the outside tells a
    wall from filling.
    """
    device = shape.values.device
    uv = pixel_uv(found.depth.shape[-1], device).view(-1, 2)
    sure = found.confidence.flatten(1) > 0.5
    points, before = (frames.cameras.unproject(uv, found.depth.flatten(1) - back)[sure] for back in (0, _DEEP))
    in_hollow = (hull.at(before) < -hull.cell).cpu().numpy()
    if in_hollow.sum() <= _LEAST_SHARE * len(in_hollow):
        return shape
    skin, _ = hull.mesh()
    outside = skin[shape.at(skin) < 1.5 * hull.cell].cpu().numpy()
    if not len(outside):
        return shape
    seen = points.cpu().numpy()
    thickness = KDTree(outside).query(seen[in_hollow][:: in_hollow.sum() // 2000 + 1])[0]
    wall = float(np.median(thickness))
    if wall > _THICKEST or (thickness < 1.5 * wall + 0.01).mean() < _LEAST_AGREEMENT:
        return shape
    wall = max(wall, 2 * hull.cell)

    grid = Volume.over(
        hull.corner - 2 * _MOUTH,
        hull.corner + hull.extent + 2 * _MOUTH,
        (float(hull.extent.max()) + 4 * _MOUTH) / _CELLS,
    )
    nodes = grid.points()
    within = (hull.at(nodes) < grid.cell).cpu().numpy()
    filling = np.full(len(nodes), -wall, np.float32)
    kept = np.concatenate([outside[:: len(outside) // 8000 + 1], seen[~in_hollow][:: len(seen) // 8000 + 1]])
    limit = wall + 3 * grid.cell
    filling[within] = (
        KDTree(kept).query(nodes.cpu().numpy()[within], distance_upper_bound=limit)[0].clip(max=limit) - wall
    )
    filling = filling.reshape(grid.values.shape)

    free = (filling > 0) | (shape.at(nodes) > 0).cpu().numpy().reshape(filling.shape)
    rooms, _ = ndimage.label(ndimage.distance_transform_edt(free) * grid.cell > _MOUTH)
    reached = 1.8 * _MOUTH - ndimage.distance_transform_edt(rooms != rooms[0, 0, 0]) * grid.cell
    emptied = grid.holding(blur(torch.tensor(np.minimum(filling, reached), dtype=torch.float32, device=device)))
    return shape.holding(torch.maximum(shape.values.flatten(), emptied.at(shape.points()))).solid()
