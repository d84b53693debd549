"""The views as reconstruction reads them: on the device, in a standard frame, with their outlines measured."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Notice, Report
from ..render.cameras import Cameras, resize
from ..render.viewset import ViewSet

VISIBLE_RADIUS = 0.58  # of the ball that fills SV3D's views; other cameras are scaled to match
MOST_VIEWS = 42  # aligning takes memory by the square of their number, and time by the cube
_LEAST_BASELINE_DEG = 7


@dataclass(frozen=True, eq=False)
class Frames:
    cameras: Cameras
    rgba: Tensor  # [views, 4, size, size], sRGB premultiplied by alpha

    @property
    def size(self) -> int:
        return self.rgba.shape[-1]

    @property
    def alpha(self) -> Tensor:
        return self.rgba[:, 3:]

    @property
    def pixel(self) -> float:
        """The width of a pixel in uv."""
        return 2 / self.size

    @cached_property
    def outline(self) -> Tensor:
        """Distance in uv from each view's outline, negative inside: [views, 1, size, size]."""
        shown = (self.alpha[:, 0] > 0.5).to(torch.uint8).cpu().numpy()
        pixels = np.stack([_distance_to_zero(1 - mask) - _distance_to_zero(mask) for mask in shown])
        distance = torch.from_numpy(pixels).to(self.rgba.device)[:, None].clamp(-self.size, self.size)
        return torch.where(distance.abs() < 1.2, 0.5 - self.alpha, distance - distance.sign() / 2) * self.pixel

    def grey(self, size: int) -> Tensor:
        """Brightness [views, 1, size, size], continued a little past the outline so that windows see no backdrop."""
        pair = resize(torch.cat([self.rgba[:, :3].mean(1, keepdim=True), self.alpha], 1), size)
        grey, alpha = (pair + 0.01 * resize(resize(pair, max(size // 6, 1)), size)).split(1, 1)
        return (grey + 5e-6) / (alpha + 1e-5)

    @cached_property
    def neighbours(self) -> Tensor:
        """For each view four others, [views, 4]: the nearest on either side, then the next on either side."""
        directions = F.normalize(self.cameras.positions.cpu(), dim=1)
        rows = []
        for direction in directions:
            steps = directions - direction
            gaps = steps.norm(dim=1)
            gaps = gaps + 10 * (gaps < math.radians(_LEAST_BASELINE_DEG)) + 10 * (gaps == 0)
            opposite = steps @ steps[gaps.argmin()] < 0
            near, far = (gaps + opposite).argsort(), (gaps + ~opposite).argsort()
            rows.append(torch.stack([near[0], far[0], near[1], far[1]]))
        return torch.stack(rows).to(self.rgba.device)


def _distance_to_zero(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_5)


def spread_views(views: ViewSet, report: Report) -> ViewSet:
    """At most `MOST_VIEWS`: the input view, then each time the one that looks most unlike those already taken."""
    count = len(views.rgba)
    if count <= MOST_VIEWS:
        return views
    back = views.camera_to_world[:, :3, 2]
    back = back / np.linalg.norm(back, axis=1, keepdims=True)
    likeness, taken = back @ back.T + 3 * np.eye(count), [count - 1]  # the diagonal keeps a view from coming twice
    while len(taken) < MOST_VIEWS:
        taken.append(int(likeness[taken].max(0).argmin()))
    report(Notice(f"Using the {MOST_VIEWS} most widely spread of the {count} views."))
    return ViewSet(views.rgba[sorted(taken)], views.camera_to_world[sorted(taken)], views.fov_deg)


def standard_frames(views: ViewSet, device: torch.device) -> tuple[Frames, Tensor, float]:
    """The frames, and the centre and scale that lead back: `original = centre + scale * standard`."""
    given = Cameras.from_poses(views.camera_to_world, views.fov_deg, device)
    back = given.axes[..., 2:]
    off_axis = torch.eye(3, device=device) - back @ back.mT
    if len(given) < 3 or torch.linalg.eigvalsh(off_axis.mean(0))[0] < 0.02:
        raise OrbitmeshError("The cameras do not go round the object: a mesh needs views from several sides.")
    centre = torch.linalg.solve(off_axis.sum(0), (off_axis @ given.positions[..., None]).sum(0))[:, 0]
    distance = float((given.positions - centre).norm(dim=1).mean())
    scale = distance * math.sin(math.radians(views.fov_deg / 2)) / VISIBLE_RADIUS
    if scale < 1e-6 or ((given.positions - centre) * back[..., 0]).sum(1).min() <= 0:
        raise OrbitmeshError("The cameras do not face the object. Poses are camera-to-world, looking down -Z.")
    rgba = torch.tensor(views.rgba, device=device).permute(0, 3, 1, 2).contiguous() / 255
    rgba[:, :3] *= rgba[:, 3:]
    return Frames(Cameras(given.axes, (given.positions - centre) / scale, given.focal), rgba), centre, scale
