"""Carrying a vessel's wall on to where no view could look: behind the rim of a bowl, or down a mug."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor

from ..render.cameras import pixel_uv
from ..render.fragments import vertex_normals
from .frames import Frames
from .stereo import Depths
from .volume import Volume, blur

_CELLS = 64
_DEEP = 0.06  # a seen point this far behind the hull, along its ray, lies in a hollow
_THICKEST = 0.07
_MOUTH = 0.08  # the radius of a ball that must be able to roll in from outside
_LEAST_SHARE = 0.008  # of all matched pixels, for a hollow to count
_LEAST_AGREEMENT = 0.7
_POINTS = 6000  # of each kind, for nearest-point searches


def _few(points: Tensor) -> np.ndarray:
    return points[:: len(points) // _POINTS + 1].cpu().numpy()


def _outside(hull: Volume, shape: Volume) -> np.ndarray:
    """Points on the prop's outer side. The rest of the hull's skin is a lid over the hollow."""
    skin, faces = hull.mesh()
    normals, gap = vertex_normals(skin, faces), shape.at(skin)
    opened = gap > 2 * hull.cell
    mouth = F.normalize(normals[opened].sum(0), dim=0)
    # Faint texture leaves pieces of the lid standing. They face the way that the opened part does.
    sides = skin[(gap < 1.5 * hull.cell) & (normals @ mouth < 0.85)]
    # A foot is often hollow underneath, so the floor starts from the carved shape and not from the hull.
    surface, faces = shape.mesh()
    under, base = _few(surface[vertex_normals(surface, faces) @ mouth < -0.5]), _few(skin[normals @ mouth < -0.5])
    return np.concatenate([_few(sides), under[KDTree(base).query(under)[0] < _DEEP]])


def continue_walls(frames: Frames, hull: Volume, shape: Volume, found: Depths, doubt: float) -> Volume:
    """If what was seen of a hollow is a thin wall of even thickness, empties the rest of it to the same thickness."""
    uv = pixel_uv(found.depth.shape[-1], found.depth.device).view(-1, 2)
    sure = found.confidence.flatten(1) > 0.5
    seen, before = (frames.cameras.unproject(uv, found.depth.flatten(1) - back)[sure] for back in (0, _DEEP))
    in_hollow = hull.at(before) < -hull.cell
    if in_hollow.sum() <= _LEAST_SHARE * len(in_hollow) or not len(outside := _outside(hull, shape)):
        return shape
    inner = _few(seen[in_hollow])
    thickness = KDTree(outside).query(inner)[0]
    wall = float(np.median(thickness))
    on_wall = thickness < 1.5 * wall + 0.01
    if wall > _THICKEST or on_wall.mean() < _LEAST_AGREEMENT:
        return shape
    # Whatever else was seen stays too, such as a boat's seats.
    kept = np.concatenate([outside, _few(seen[~in_hollow]), inner[~on_wall]])
    return _emptied(shape, kept, max(wall, 2.5 * hull.cell) + 4 * doubt)


def _emptied(shape: Volume, kept: np.ndarray, wall: float) -> Volume:
    """Without what is farther than `wall` from the kept points, as far as a ball can roll in from outside."""
    cell = (float(shape.extent.max()) + 4 * _MOUTH) / _CELLS
    grid = Volume.over(shape.corner - 2 * _MOUTH, shape.corner + shape.extent + 2 * _MOUTH, cell)
    nodes, limit = grid.points(), wall + 3 * cell
    filling = KDTree(kept).query(nodes.cpu().numpy(), distance_upper_bound=limit)[0].clip(max=limit) - wall
    free = (filling > 0) | (shape.at(nodes) > 0).cpu().numpy()
    rooms, _ = ndimage.label(ndimage.distance_transform_edt(free.reshape(grid.values.shape)) * cell > _MOUTH)
    reached = 1.8 * _MOUTH - ndimage.distance_transform_edt(rooms != rooms[0, 0, 0]).ravel() * cell
    emptied = grid.holding(nodes.new_tensor(np.minimum(filling, reached)))
    emptied = emptied.holding(blur(emptied.values))
    return shape.holding(torch.maximum(shape.values.flatten(), emptied.at(shape.points()))).solid()
