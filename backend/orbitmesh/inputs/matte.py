"""Alpha for the frames of an orbit on a plain backdrop, without a network."""

import cv2
import numpy as np

from orbitmesh_protocol.orbit import FOV_DEG

from ..events import Progress, Report, ignore
from .backdrop import Key, Patch, find_backdrop
from .picture import has_cutout

_RAYS, _STEPS = 12, 96
# A patch is solid if every ray through it crosses this much of the other views' hull, as a share of the object's width.
_SOLID_DEPTH = {True: 0.2, False: 0.02}


def matte_orbit(
    frames: np.ndarray, camera_to_world: np.ndarray | None, report: Report = ignore, fov_deg: float = FOV_DEG
) -> np.ndarray:
    """uint8 [views, size, size, 4] from RGB or RGBA frames.

    A frame that is cut out already is kept, and one with no plain backdrop stays opaque. Where the object surrounds
    a patch of the backdrop's colour, its edge and, given cameras, the other views tell a gap from a highlight.
    """
    rgba = np.full((*frames.shape[:3], 4), 255, np.uint8)
    rgba[..., : frames.shape[3]] = frames
    keys = {}
    for view, frame in enumerate(rgba):
        rgb = cv2.cvtColor(frame, cv2.COLOR_RGBA2RGB)
        if not has_cutout(frame) and (backdrop := find_backdrop(rgb)):
            keys[view] = Key(rgb, backdrop)
            report(Progress("cutout", view + 1, len(rgba)))
    hull = None
    if keys and camera_to_world is not None:
        masks = [keys[view].mask if view in keys else rgba[view, ..., 3] // 128 for view in range(len(rgba))]
        hull = _Hull(np.stack(masks), camera_to_world, fov_deg)
    for view, key in keys.items():
        solid = [p for p in key.patches if (hull.depth(view, p) > _SOLID_DEPTH[p.crisp] if hull else not p.crisp)]
        rgba[view] = key.rgba(solid)
    return rgba


def focus_point(camera_to_world: np.ndarray) -> np.ndarray:
    """The point nearest to all the cameras' axes."""
    back, position = camera_to_world[:, :3, 2], camera_to_world[:, :3, 3]
    across = np.eye(3) - back[:, :, None] * back[:, None]
    return np.linalg.lstsq(across.sum(0), np.einsum("vij,vj->i", across, position), rcond=None)[0]


class _Hull:
    """The visual hull, sampled along rays. Other views see through a real gap, but not behind a white surface."""

    def __init__(self, masks: np.ndarray, camera_to_world: np.ndarray, fov_deg: float) -> None:
        self.masks, self.size = masks, masks.shape[1]
        self.rotations, self.positions = camera_to_world[:, :3, :3], camera_to_world[:, :3, 3]
        self.focal = self.size / 2 / np.tan(np.radians(fov_deg / 2))
        self.distances = np.linalg.norm(self.positions - focus_point(camera_to_world), axis=1)
        self.width = max(max(cv2.boundingRect(mask)[2:]) for mask in masks) / self.size

    def depth(self, view: int, patch: Patch) -> float:
        """The least thickness of the other views' hull behind the patch, as a share of the object's width."""
        some = np.linspace(0, len(patch.rows) - 1, _RAYS + 2)[1:-1].astype(int)
        x, y = ((pixels[some] + 0.5 - self.size / 2) / self.focal for pixels in (patch.columns, patch.rows))
        rays = np.stack([x, -y, -np.ones_like(x)], -1) @ self.rotations[view].T
        along = self.distances[view] * (1 + np.linspace(-0.5, 0.5, _STEPS) * min(self.size / self.focal, 1.8))
        points = (self.positions[view] + rays[:, None] * along[:, None]).reshape(-1, 3)
        others = np.delete(np.arange(len(self.masks)), view)
        seen = (points - self.positions[others, None]) @ self.rotations[others]
        pixels = seen[..., :2] * [1, -1] * self.focal / np.maximum(-seen[..., 2:], 1e-9) + self.size / 2
        pixels = pixels.clip(0, self.size - 1).astype(int)
        inside = self.masks[others[:, None], pixels[..., 1], pixels[..., 0]].all(0)
        return float(inside.reshape(_RAYS, _STEPS).mean(1).min() / max(self.width, 1e-3))
