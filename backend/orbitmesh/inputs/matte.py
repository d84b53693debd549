"""Alpha for the frames of an orbit on a plain backdrop, without a network."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from orbitmesh_protocol.orbit import FOV_DEG

from ..events import Notice, Report, ignore
from .backdrop import Key, Patch, find_backdrop
from .morphology import within
from .picture import has_cutout, over_own_colours
from .transparency import without_halo

_RAYS, _STEPS = 12, 96
# The hull's thickness behind a patch that makes it solid. Real gaps in SV3D's published orbits measure up to 0.02.
_GLINT_DEPTH = 0.05
_PAINT_DEPTH = 0.12  # for a patch that looks just like a gap
# Between the two, a patch of some size is a gap if the hull dips there to this share of its thickness round about.
_DIP, _DEEP_DIP = 0.85, 0.25  # the second for one that looks nothing like a gap
_LEAST_GAP = 0.0135  # of the frame, as the side of a square
_RING_PX = 5


def matte_orbit(
    frames: np.ndarray, camera_to_world: np.ndarray | None, report: Report = ignore, fov_deg: float = FOV_DEG
) -> np.ndarray:
    """uint8 [views, size, size, 4] from RGB or RGBA frames.

    A frame that is cut out already only loses any shadow or glow, and one with no plain backdrop stays opaque. Where
    the object surrounds a patch of the backdrop's colour, its edge and, given cameras, the other views tell a gap from
    a highlight.
    """
    rgba = np.full((*frames.shape[:3], 4), 255, np.uint8)
    rgba[..., : frames.shape[3]] = frames
    with ThreadPoolExecutor(min(cv2.getNumThreads(), 8)) as pool:
        bare = {view: frame for view, frame in enumerate(pool.map(_without_halo, rgba)) if frame is not None}
        for view, frame in bare.items():
            rgba[view] = frame
        if bare:
            report(Notice(f"Left out a shadow or glow in the transparency of {len(bare)} of {len(rgba)} views."))
        keys = {view: key for view, key in enumerate(pool.map(_key, rgba)) if key}
        solid = {view: key.highlights for view, key in keys.items()}
        if keys and camera_to_world is not None:
            masks = rgba[..., 3] // 128
            for view, key in keys.items():
                masks[view] = key.mask([patch for patch in key.patches if not (patch.crisp and patch.clear)])
            hull = _Hull(masks, camera_to_world, fov_deg)
            solid = {view: [patch for patch in key.patches if hull.is_solid(view, patch)] for view, key in keys.items()}
        for view, cutout in zip(keys, pool.map(Key.rgba, keys.values(), solid.values()), strict=True):
            rgba[view] = over_own_colours(cutout, rgba[view, ..., :3])
    if cut := sum(rgba[view, [0, -1], :, 3].any() or rgba[view, :, [0, -1], 3].any() for view in keys):
        report(
            Notice(f"The object reaches the frame's edge in {cut} of {len(rgba)} views, so it may come out clipped.")
        )
    return rgba


def _without_halo(rgba: np.ndarray) -> np.ndarray | None:
    return without_halo(rgba) if has_cutout(rgba) else None


def _key(rgba: np.ndarray) -> Key | None:
    rgb = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
    backdrop = None if has_cutout(rgba) else find_backdrop(rgb)
    return Key(rgb, backdrop) if backdrop else None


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

    def is_solid(self, view: int, patch: Patch) -> bool:
        large = len(patch.rows) > (self.size * _LEAST_GAP) ** 2
        gap_like = patch.crisp or patch.clear or patch.stark
        if not (large or gap_like):
            return True
        depth = self._depth(view, patch.rows, patch.columns)
        if depth > _PAINT_DEPTH:
            return True
        if gap_like and (depth <= _GLINT_DEPTH or (patch.crisp and patch.clear)):
            return False
        # Views that disagree a little give too thin a hull, but then it is as thin all round the patch.
        if not large:
            return True
        area = np.zeros(self.masks.shape[1:], np.uint8)
        area[patch.rows, patch.columns] = 1
        around = self._depth(view, *np.nonzero(within(area, _RING_PX + 2) > within(area, _RING_PX)))
        return depth >= around * (_DIP if gap_like else _DEEP_DIP)

    def _depth(self, view: int, rows: np.ndarray, columns: np.ndarray) -> float:
        """The mean thickness of the other views' hull behind these pixels, as a share of the object's width."""
        some = np.linspace(0, len(rows) - 1, _RAYS + 2)[1:-1].astype(int)
        x, y = ((pixels[some] + 0.5 - self.size / 2) / self.focal for pixels in (columns, rows))
        rays = np.stack([x, -y, -np.ones_like(x)], -1) @ self.rotations[view].T
        along = self.distances[view] * (1 + np.linspace(-0.5, 0.5, _STEPS) * min(self.size / self.focal, 1.8))
        points = (self.positions[view] + rays[:, None] * along[:, None]).reshape(-1, 3)
        others = np.delete(np.arange(len(self.masks)), view)
        seen = (points - self.positions[others, None]) @ self.rotations[others]
        pixels = seen[..., :2] * [1, -1] * self.focal / np.maximum(-seen[..., 2:], 1e-9) + self.size / 2
        pixels = pixels.clip(0, self.size - 1).astype(int)
        inside = self.masks[others[:, None], pixels[..., 1], pixels[..., 0]].all(0)
        return float(inside.reshape(_RAYS, _STEPS).mean() / max(self.width, 1e-3))
