"""Draws a finished prop on the CPU, for contact sheets and self-checks."""

import io

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from orbitmesh_protocol.orbit import FOV_DEG
from orbitmesh_protocol.prop import Prop

from ..render.cameras import Cameras, pixel_uv, sample
from ..render.colour import to_linear, to_srgb
from ..render.raster import rasterize


def draw_prop(prop: Prop, camera_to_world: np.ndarray, size: int, shading: float = 0.0) -> np.ndarray:
    """uint8 [size, size, 4] from one pose [4, 4]. `shading` is the share of the light that comes from the camera."""
    camera = Cameras.from_poses(camera_to_world[None], FOV_DEG, torch.device("cpu"))
    vertices, faces = torch.tensor(prop.vertices), torch.tensor(prop.faces).long()
    seen = rasterize(camera.clip(vertices), faces, size)[0]
    covered = seen >= 0
    rays = F.normalize(camera.rays(pixel_uv(size, vertices.device)[covered])[0], dim=-1)
    corners = vertices[faces[seen[covered]]] - camera.positions

    # A corner's weight is the volume that the ray spans with the opposite edge.
    spans = torch.linalg.cross(corners.roll(-1, 1), corners.roll(1, 1))
    weights = (spans * rays[:, None]).sum(-1)
    weights = (weights / weights.sum(-1, keepdim=True)).nan_to_num(1 / 3).clamp(0, 1)
    uv = (torch.tensor(prop.uvs)[seen[covered]] * weights[..., None]).sum(1)

    texture = torch.tensor(np.array(Image.open(io.BytesIO(prop.albedo)).convert("RGB"))).permute(2, 0, 1) / 255
    albedo = sample(texture[None], (2 * uv[None] - 1) * torch.tensor([1, -1]))[0].T
    facing = (F.normalize(spans.sum(1), dim=-1) * rays).sum(-1, keepdim=True).abs()
    rgba = torch.zeros(size, size, 4)
    rgba[covered] = F.pad(to_srgb(to_linear(albedo) * (1 - shading + shading * facing)), (0, 1), value=1)
    return (255 * rgba).round().byte().numpy()
