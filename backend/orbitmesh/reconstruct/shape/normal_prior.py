"""Normals from a monocular model, checked against the coarse shape before they are believed."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...events import Notice, Report
from ...render.cameras import resize
from ...render.fragments import Raster
from ...render.mesh import vertex_normals
from ..observations import Observations

# uint8 [views, h, w, 3] on white -> unit normals [views, h, w, 3]: x right, y up, z towards the camera.
PredictNormals = Callable[[np.ndarray], np.ndarray]

_COMPARE_PX = 96
_MOST_DISAGREEMENT_DEG = 30  # median; flipping one axis of a ball's normals gives 48


@torch.no_grad()
def predicted_normals(
    views: Observations, vertices: Tensor, faces: Tensor, predict: PredictNormals, report: Report
) -> Tensor | None:
    """World normals [views, 3, size, size], zero off the object and in views that disagree; None if most do."""
    pictures = ((views.rgba[:, :3] + 1 - views.alpha).clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1)
    local = torch.from_numpy(predict(pictures.cpu().numpy())).to(vertices.device)
    normals = torch.einsum("vij,vhwj->vihw", views.cameras.axes, local).nan_to_num() * (views.alpha > 0.9)

    raster = Raster(views.cameras, vertices, faces, _COMPARE_PX)
    pixels = raster.covered_pixels()
    own = raster.image(pixels, raster.fragments(pixels).interpolate(vertex_normals(vertices, faces)))
    cosines = F.cosine_similarity(own, resize(normals, _COMPARE_PX)).where(raster.covered, torch.nan)
    agrees = cosines.flatten(1).nanmedian(1).values.clamp(-1, 1).acos().rad2deg() < _MOST_DISAGREEMENT_DEG
    dropped = len(agrees) - int(agrees.sum())
    if dropped > len(agrees) / 2:
        report(Notice(f"Dropped the normal prior: it disagrees with the shape in {dropped} of {len(agrees)} views."))
        return None
    if dropped:
        report(
            Notice(f"Dropped the normal prior in {dropped} of {len(agrees)} views, where it disagrees with the shape.")
        )
    return normals * agrees[:, None, None, None]
