"""The differentiable half of rasterising: interpolation inside faces, and gradients at silhouettes."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .cameras import Cameras
from .mesh import gather
from .raster import rasterize, to_pixels


@dataclass(frozen=True, eq=False)
class Fragments:
    """The surface points that chosen pixels see. Each slides along its pixel's ray as the mesh moves."""

    corners: Tensor  # [p, 3] vertex indices
    weights: Tensor  # [p, 3] perspective-correct barycentrics
    depth: Tensor  # [p]

    def interpolate(self, attribute: Tensor) -> Tensor:
        """A per-vertex attribute [n, c] at the fragments, [p, c]."""
        return (gather(attribute, self.corners) * self.weights[..., None]).sum(1)


class Raster:
    """A closed mesh as some cameras see it. Pixels are named by their flat index in [views, size, size]."""

    def __init__(self, cameras: Cameras, vertices: Tensor, faces: Tensor, size: int) -> None:
        self.faces, self.size = faces, size
        self.clip = cameras.clip(vertices)
        self.face_ids = rasterize(self.clip, faces, size)
        self.covered = self.face_ids >= 0

    def covered_pixels(self) -> Tensor:
        return self.covered.flatten().nonzero()[:, 0]

    def _corners(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Vertex indices [p, 3] and clip positions [p, 3, 4] of the faces at covered pixels."""
        corners = gather(self.faces, gather(self.face_ids.flatten(), pixels))
        first = pixels // self.size**2 * self.clip.shape[1]
        return corners, gather(self.clip.flatten(0, 1), corners + first[:, None])

    def fragments(self, pixels: Tensor) -> Fragments:
        corners, clip = self._corners(pixels)
        x, y = to_pixels(clip, self.size)
        x0, x1, x2 = (x - (pixels % self.size)[:, None]).unbind(1)
        y0, y1, y2 = (y - (pixels // self.size % self.size)[:, None]).unbind(1)
        weights = torch.stack([y1 * x2 - x1 * y2, y2 * x0 - x2 * y0, y0 * x1 - x0 * y1], 1)
        weights = (weights.clamp(min=0) + 1e-6) / clip[..., 3]
        weights = weights / weights.sum(1, keepdim=True)
        return Fragments(corners, weights, (weights * clip[..., 3]).sum(1))

    def image(self, pixels: Tensor, values: Tensor) -> Tensor:
        """Values [p, c] laid out as [views, c, size, size], with zero elsewhere."""
        flat = values.new_zeros(self.covered.numel(), values.shape[1]).index_copy(0, pixels, values)
        return flat.view(*self.covered.shape, -1).permute(0, 3, 1, 2)

    def mask(self) -> Tensor:
        """Coverage [views, size, size], 0 or 1, with a gradient at the silhouette.

        Between a covered pixel and an empty neighbour, the outline is taken to run midway and to move with the
        covered pixel's surface point. This needs no mesh adjacency and holds for faces smaller than a pixel.
        """
        size, covered = self.size, self.covered
        across = F.pad(covered[..., 1:] != covered[..., :-1], (0, 1)).flatten().nonzero()[:, 0]
        down = F.pad(covered[:, 1:] != covered[:, :-1], (0, 0, 0, 1)).flatten().nonzero()[:, 0]
        before, after = torch.cat([across, down]), torch.cat([across + 1, down + size])
        forwards = covered.flatten()[before]
        pixels = torch.where(forwards, before, after)
        with torch.no_grad():
            weights = self.fragments(pixels).weights
        x, y = to_pixels((self._corners(pixels)[1] * weights[..., None]).sum(1), size)
        outline = torch.cat([x[: len(across)], y[len(across) :]])
        growth = (outline - outline.detach()) * (forwards.float() - 0.5)
        return covered.flatten().float().index_add(0, torch.cat([before, after]), growth.repeat(2)).view(covered.shape)
