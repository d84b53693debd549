"""A GLB prop as ground truth: its views, which disagree as generated ones do, and a surface's errors."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import trimesh
from torch import Tensor

from orbitmesh.reconstruct.surface import Surface
from orbitmesh.render.cameras import Cameras, pixel_uv
from orbitmesh.render.colour import to_linear, to_srgb
from orbitmesh.render.fragments import Raster
from orbitmesh.render.mesh import vertex_normals
from orbitmesh.render.viewset import ViewSet
from orbitmesh_protocol.orbit import FOV_DEG, FRAMES, Orbit, camera_to_world

SIZE, JUDGED_PX, RADIUS = 576, 256, 0.55
ORBIT = Orbit.named("sine")
SKY, LAMPS = 0.35, torch.tensor([[-0.3, -0.35, 0.3], [0.15, 0.2, 0.15]])
DRIFT_DEG, EXPOSURE = 2.0, 0.04
WARPS = {5: 0.005, 14: 0.004}  # knots a side: uv. Outlines then disagree about as much as SV3D's do.
HELD_OUT = camera_to_world([-30, 55, 5, 35, -12, 20], [20, 80, 140, 200, 260, 320])


class Errors(NamedTuple):
    """As seen from cameras off the orbit."""

    normal_deg: float
    distance: float  # along the true normal, as a share of the longest side
    outline_iou: float
    albedo_psnr: float  # after a gain for each channel, since light and albedo share those


def _seen(vertices: Tensor, faces: Tensor, attributes: Tensor, pose: np.ndarray, size: int) -> Tensor:
    """Per-vertex attributes followed by coverage, [size, size, c + 1]."""
    raster = Raster(Cameras.from_poses(pose[None], FOV_DEG, vertices.device), vertices, faces, size)
    pixels = raster.covered_pixels()
    values = F.pad(raster.fragments(pixels).interpolate(attributes), (0, 1), value=1)
    return raster.image(pixels, values)[0].permute(1, 2, 0).cpu()


class TrueProp:
    def __init__(self, path: Path) -> None:
        scene = trimesh.load(path, process=False)
        mesh = scene.to_geometry()
        stored = next(iter(scene.geometry.values())) if len(scene.geometry) == 1 else mesh  # has the file's normals
        normals = stored.vertex_normals[:, [0, 2, 1]] * [1, -1, 1]
        points = (mesh.vertices - mesh.bounds.mean(0))[:, [0, 2, 1]] * [1, -1, 1]
        mesh.vertices = points * RADIUS / np.linalg.norm(points, axis=1).max()
        self.texture = getattr(getattr(mesh.visual, "material", None), "baseColorTexture", None)
        if self.texture is None:
            raise SystemExit(f"{path} has no base colour texture.")
        self.mesh, self.faces = mesh, torch.tensor(mesh.faces)
        self.attributes = torch.tensor(np.hstack([mesh.vertices, normals, mesh.visual.uv])).float()

    def _view(self, pose: np.ndarray, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """Linear albedo, normals and coverage."""
        seen = _seen(self.attributes[:, :3], self.faces, self.attributes[:, 3:], pose, size)
        normals, uv, covered = seen.split([3, 2, 1], -1)
        texture = torch.tensor(np.array(self.texture.convert("RGB"))).permute(2, 0, 1)[None]
        grid = (2 * (uv[None] % 1) - 1) * torch.tensor([1, -1])
        colour = F.grid_sample(texture.float(), grid, padding_mode="border", align_corners=False)[0] / 255
        return to_linear(colour.permute(1, 2, 0)) * covered, F.normalize(normals, dim=-1), covered

    def views(self) -> ViewSet:
        """The sine orbit. The input view is exact."""
        generator, frames = torch.Generator().manual_seed(0), []
        for index, (elevation, azimuth) in enumerate(zip(ORBIT.elevations_deg, ORBIT.azimuths_deg, strict=True)):
            off = float(index < FRAMES - 1)
            rise, turn, gain = (off * torch.randn(3, generator=generator)).tolist()
            pose = camera_to_world([elevation + rise * DRIFT_DEG / 2], [azimuth + turn * DRIFT_DEG])[0]
            albedo, normals, covered = self._view(pose, 2 * SIZE)
            lit = albedo * (SKY + (normals @ LAMPS.T).clamp(min=0).sum(-1, keepdim=True)) * (1 + EXPOSURE * gain)
            layers = torch.cat([lit, covered], -1).permute(2, 0, 1)
            grid = pixel_uv(SIZE, lit.device)[None]
            for knots, amount in WARPS.items():
                shifts = off * amount * torch.randn(1, 2, knots, knots, generator=generator)
                grid = grid + F.interpolate(shifts, SIZE, mode="bicubic").permute(0, 2, 3, 1)
            lit, alpha = F.grid_sample(layers[None], grid, align_corners=False)[0].split(3)
            frames.append(torch.cat([to_srgb(lit / alpha.clamp(min=1e-6)), alpha]).clamp(0, 1).mul(255).round().byte())
        return ViewSet(torch.stack(frames).permute(0, 2, 3, 1).contiguous().numpy(), ORBIT.camera_to_world())

    @cached_property
    def _truth(self) -> list[Tensor]:
        points = self.attributes[:, :3]
        views = [
            (*self._view(pose, JUDGED_PX), _seen(points, self.faces, points, pose, JUDGED_PX)[..., :3])
            for pose in HELD_OUT
        ]
        return [torch.stack(maps) for maps in zip(*views, strict=True)]

    def errors(self, surface: Surface) -> Errors:
        """The albedo's error is not a number if the surface has no material."""
        vertices, faces = surface.vertices, surface.faces
        raster = Raster(Cameras.from_poses(HELD_OUT, FOV_DEG, vertices.device), vertices, faces, JUDGED_PX)
        true_albedo, true_normals, shown, true_points = (maps.to(vertices.device) for maps in self._truth)
        both, either = raster.covered & (shown[..., 0] > 0), raster.covered | (shown[..., 0] > 0)
        fragments = raster.fragments(both.flatten().nonzero()[:, 0])
        cosines = (F.normalize(fragments.interpolate(vertex_normals(vertices, faces))) * true_normals[both]).sum(1)
        distances = ((fragments.interpolate(vertices) - true_points[both]) * true_normals[both]).sum(1).abs()
        psnr = torch.nan
        if surface.material:
            albedo, wanted = surface.material(fragments.corners, fragments.weights).albedo, true_albedo[both]
            albedo = albedo * (albedo * wanted).sum(0) / albedo.square().sum(0)
            psnr = float(-10 * F.mse_loss(to_srgb(albedo.clamp(max=1)), to_srgb(wanted)).log10())
        return Errors(
            float(cosines.clamp(-1, 1).acos().rad2deg().mean()),
            float(distances.mean() / self.mesh.extents.max()),
            float((both.sum((1, 2)) / either.sum((1, 2))).mean()),
            psnr,
        )
