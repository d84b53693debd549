"""A small prop whose every view is known, drawn by a ray tracer that shares nothing with the product.

Seen from the input camera: an orange body, a green ball to its right (+X), a blue ball on top (+Z),
a yellow nose in front (-Y), and a magenta patch underneath that a level orbit never sees.
"""

import io
from dataclasses import replace

import numpy as np
from PIL import Image

from orbitmesh.render.viewset import ViewSet
from orbitmesh_protocol.orbit import FOV_DEG, Orbit

BALLS = {  # centre, radius, sRGB colour
    "body": ((-0.05, 0.0, -0.08), 0.30, (225, 110, 40)),
    "right": ((0.31, 0.0, -0.06), 0.16, (40, 180, 70)),
    "top": ((-0.09, 0.02, 0.28), 0.15, (50, 80, 220)),
    "nose": ((-0.12, -0.30, -0.05), 0.10, (235, 215, 50)),
}
PATCH_COLOUR, PATCH_BELOW_Z = (200, 40, 200), -0.355
CENTRES, RADII, COLOURS = (np.array(column, float) for column in zip(*BALLS.values(), strict=True))


def distance(points):
    """Signed distance from the prop's surface."""
    return (np.linalg.norm(points[:, None] - CENTRES, axis=-1) - RADII).min(1)


def pixel_rays(pose, size, fov_deg=FOV_DEG):
    """Unit directions in the world, [size, size, 3]."""
    span = ((np.arange(size) + 0.5) / size * 2 - 1) * np.tan(np.radians(fov_deg / 2))
    x, y = np.meshgrid(span, -span)
    rays = np.stack([x, y, -np.ones_like(x)], -1) @ pose[:3, :3].T
    return rays / np.linalg.norm(rays, axis=-1, keepdims=True)


def trace(pose, size):
    """For each pixel: the point that it sees, which ball that is on, and whether it sees one."""
    rays, offsets = pixel_rays(pose, size), CENTRES - pose[:3, 3]
    along = rays @ offsets.T
    inside = RADII**2 - (offsets**2).sum(1) + along**2
    hits = np.where(inside > 0, along - np.sqrt(np.abs(inside)), 9)
    return pose[:3, 3] + rays * hits.min(-1, keepdims=True), hits.argmin(-1), (inside > 0).any(-1, keepdims=True)


def draw(pose, size):
    """Straight-alpha uint8 RGBA, unlit."""
    points, ball, covered = trace(pose, 2 * size)
    colour = np.where(points[..., 2:] < PATCH_BELOW_Z, PATCH_COLOUR, COLOURS[ball])
    rgb, alpha = (a.reshape(size, 2, size, 2, -1).mean((1, 3)) for a in (colour * covered, covered))
    return np.dstack([rgb / np.maximum(alpha, 1e-6), 255 * alpha]).round().astype(np.uint8)


def views(orbit=None, size=64):
    poses = (orbit or Orbit.named()).camera_to_world()
    return ViewSet(np.stack([draw(pose, size) for pose in poses]), poses)


def frames(orbit, size):
    """The views on white, as SV3D draws them."""
    rgba = views(orbit, size).rgba
    return (255 + (rgba[..., :3] - 255.0) * (rgba[..., 3:] / 255)).round().astype(np.uint8)


def picture(size=128):
    file = io.BytesIO()
    Image.fromarray(draw(Orbit.named().camera_to_world()[-1], size)).save(file, "PNG")
    return file.getvalue()


def framed_like(image, orbit):
    """`frames`, with the prop moved and scaled so that the last view matches the framed `image`."""
    size, poses = len(image), orbit.camera_to_world()

    def box(mask):
        rows, columns = np.nonzero(mask)
        return np.array([columns.min() + columns.max(), -rows.min() - rows.max()]) / 2, np.ptp(rows) + np.ptp(columns)

    wanted, wanted_span = box(image.min(-1) < 160)
    scale, shift = 1.0, np.zeros(3)
    for _ in range(4):
        moved = poses.copy()
        moved[:, :3, 3] = (poses[:, :3, 3] - shift) / scale
        middle, span = box(draw(moved[-1], size)[..., 3] > 127)
        scale *= wanted_span / span
        shift += poses[-1, :3, :2] @ (wanted - middle) * 4 * np.tan(np.radians(FOV_DEG / 2)) / size
    rgba = np.stack([draw(pose, size) for pose in moved])
    return (255 + (rgba[..., :3] - 255.0) * (rgba[..., 3:] / 255)).round().astype(np.uint8)


class KnownViews:
    """A view model that draws the true views of the prop, as it was framed in the picture."""

    variant = "sv3d_p"

    def sample(self, image, orbit, *, steps, sampler, seed, report, held=None):
        from orbitmesh.events import Progress

        for step in range(steps + 1):
            report(Progress("views", step, steps))
        return np.concatenate([framed_like(image, orbit)[:-1], image[None]])


def toy_presets():
    from orbitmesh.presets import PRESETS

    draft = PRESETS["draft"]
    toy = replace(
        draft,
        carve=replace(draft.carve, voxels=40**3, rounds=1, align=replace(draft.carve.align, steps=2)),
        nerf=replace(draft.nerf, steps=4, rays=128),
        fine=replace(draft.fine, rounds=2, faces=8000),
        sharpen=replace(draft.sharpen, rounds=1, faces=6000),
        field_colour=replace(draft.field_colour, samples=1024, crop_px=32),
        paint=replace(draft.paint, flow_rounds=1, light=replace(draft.paint.light, directions=32, steps=20)),
    )
    return dict.fromkeys(PRESETS, toy)


def __getattr__(name):
    if name == "TOY_PRESETS":  # built on demand, because the presets import torch
        return toy_presets()
    raise AttributeError(name)


def toy_pipeline(device=None):
    from orbitmesh.pipeline import Pipeline

    return Pipeline(device or "cpu", view_model=KnownViews(), presets=toy_presets())
