"""The views as reconstruction reads them: on the device, in a standard frame, with their outlines measured."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Bool, Float, Int
from torch import Tensor

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Notice, Report
from ..render.cameras import Cameras, resize
from ..render.viewset import ViewSet

VISIBLE_RADIUS = 0.58  # of the ball that fills SV3D's views; other cameras are scaled to match
MOST_VIEWS = 42  # aligning takes memory by the square of their number, and time by the cube
_LEAST_BASELINE_DEG = 7
_LEAST_SPREAD = 0.02  # the mean squared sine between the cameras' axes and any one direction


@dataclass(frozen=True, eq=False)
class Observations:
    """The last view is the input view, whose camera defines the frame."""

    cameras: Cameras
    rgba: Float[Tensor, "views 4 size size"]  # sRGB premultiplied by alpha
    reference: Bool[Tensor, " views"]  # the artist's own views, which outrank generated ones

    def __len__(self) -> int:
        return len(self.rgba)

    @property
    def size(self) -> int:
        return self.rgba.shape[-1]

    @property
    def alpha(self) -> Float[Tensor, "views 1 size size"]:
        return self.rgba[:, 3:]

    @property
    def pixel(self) -> float:
        """The width of a pixel in uv."""
        return 2 / self.size

    @cached_property
    def outline(self) -> Float[Tensor, "views 1 size size"]:
        """Distance in uv from each view's outline, negative inside."""
        shown = (self.alpha[:, 0] > 0.5).to(torch.uint8).cpu().numpy()
        pixels = np.stack([_distance_to_zero(1 - mask) - _distance_to_zero(mask) for mask in shown])
        distance = torch.from_numpy(pixels).to(self.rgba.device)[:, None].clamp(-self.size, self.size)
        on_outline = distance.abs() < 1.2  # there, alpha places it within the pixel
        return torch.where(on_outline, 0.5 - self.alpha, distance - distance.sign() / 2) * self.pixel

    def grey(self, size: int) -> Float[Tensor, "views 1 size size"]:
        """Brightness, continued a little past the outline so that windows see no backdrop."""
        pair = resize(torch.cat([self.rgba[:, :3].mean(1, keepdim=True), self.alpha], 1), size)
        grey, alpha = (pair + 0.01 * resize(resize(pair, max(size // 6, 1)), size)).split(1, 1)
        return (grey + 5e-6) / (alpha + 1e-5)

    @cached_property
    def neighbours(self) -> Int[Tensor, "views 4"]:
        """For each view four others: the nearest on either side, then the next on either side."""
        directions = F.normalize(self.cameras.positions.cpu(), dim=1)
        steps = directions - directions[:, None]
        gaps = steps.norm(dim=2)
        gaps = gaps + 10 * (gaps < math.radians(_LEAST_BASELINE_DEG)) + 10 * (gaps == 0)
        to_nearest = steps[torch.arange(len(gaps)), gaps.argmin(1)]
        opposite = (steps * to_nearest[:, None]).sum(2) < 0
        near, far = (gaps + opposite).argsort(), (gaps + ~opposite).argsort()
        return torch.stack([near[:, 0], far[:, 0], near[:, 1], far[:, 1]], 1).to(self.rgba.device)


class Standardised(NamedTuple):
    """Observations, and the way back to the given frame: `given = centre + scale * standard`."""

    views: Observations
    centre: Float[Tensor, " 3"]
    scale: float


def _distance_to_zero(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_5)


def usable_views(views: ViewSet, report: Report) -> ViewSet:
    """The views that are not skipped. Of more than `MOST_VIEWS`: the references, then the most widely spread."""
    if views.skipped:
        views = views.subset([view for view in range(len(views.rgba)) if view not in views.skipped])
    count = len(views.rgba)
    if count <= MOST_VIEWS:
        return views
    back = views.camera_to_world[:, :3, 2]
    back = back / np.linalg.norm(back, axis=1, keepdims=True)
    likeness = back @ back.T + 3 * np.eye(count)  # the diagonal keeps a view from coming twice
    references = [view for view in range(count) if views.is_reference(view)]
    taken = references if len(references) <= MOST_VIEWS else [count - 1]
    while len(taken) < MOST_VIEWS:
        taken.append(int(likeness[taken].max(0).argmin()))
    report(Notice(f"Using the {MOST_VIEWS} most widely spread of the {count} views."))
    return views.subset(sorted(taken))


def premultiplied(rgba: np.ndarray, device: torch.device) -> Float[Tensor, "views 4 size size"]:
    pixels = rearrange(torch.tensor(rgba, device=device), "v h w c -> v c h w").contiguous() / 255
    pixels[:, :3] *= pixels[:, 3:]
    return pixels


def standardised(views: ViewSet, device: torch.device) -> Standardised:
    """Moves and scales the cameras so that they face the origin and frame the ball that SV3D's do."""
    given = Cameras.from_poses(views.camera_to_world, views.fov_deg, device)
    back = given.axes[..., 2:]
    off_axis = torch.eye(3, device=device) - back @ back.mT
    if len(given) < 3 or torch.linalg.eigvalsh(off_axis.mean(0))[0] < _LEAST_SPREAD:
        raise OrbitmeshError("The cameras do not go round the object: a mesh needs views from several sides.")
    centre = torch.linalg.solve(off_axis.sum(0), (off_axis @ given.positions[..., None]).sum(0))[:, 0]
    distance = float((given.positions - centre).norm(dim=1).mean())
    scale = distance * math.sin(math.radians(views.fov_deg / 2)) / VISIBLE_RADIUS
    if scale < 1e-6 or ((given.positions - centre) * back[..., 0]).sum(1).min() <= 0:
        raise OrbitmeshError("The cameras do not face the object. Poses are camera-to-world, looking down -Z.")
    cameras = Cameras(given.axes, (given.positions - centre) / scale, given.focal)
    reference = torch.tensor([views.is_reference(view) for view in range(len(given))], device=device)
    return Standardised(Observations(cameras, premultiplied(views.rgba, device), reference), centre, scale)
