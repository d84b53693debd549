"""A GLB prop as ground truth: its views, exact or disagreeing as generated ones do, and a surface's errors."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import trimesh
from scipy.spatial import KDTree
from torch import Tensor

from orbitmesh.reconstruct.surface import Surface
from orbitmesh.render.cameras import Cameras, pixel_uv
from orbitmesh.render.colour import to_linear, to_srgb
from orbitmesh.render.fragments import Raster
from orbitmesh.render.mesh import vertex_normals
from orbitmesh.render.viewset import ViewSet
from orbitmesh_protocol.orbit import FOV_DEG, FRAMES, Orbit, camera_to_world

SIZE, RADIUS = 576, 0.55
ORBIT = Orbit.named("sine")
SKY, LAMPS = 0.35, torch.tensor([[-0.3, -0.35, 0.3], [0.15, 0.2, 0.15]])
DRIFT_DEG = 2.0
WARPS = {5: 0.005, 14: 0.004}  # knots a side: uv. Outlines then disagree about as much as SV3D's do.
HELD_OUT = camera_to_world([-30, 55, 5, 35, -12, 20], [20, 80, 140, 200, 260, 320])


class Errors(NamedTuple):
    chamfer: float  # mean distance both ways, as a share of the longest side
    normal_deg: float
    albedo_psnr: float  # after one gain, since light and albedo share a factor


def _seen(vertices: Tensor, faces: Tensor, attributes: Tensor, pose: np.ndarray, size: int) -> Tensor:
    """Per-vertex attributes followed by coverage, [size, size, c + 1]."""
    raster = Raster(Cameras.from_poses(pose[None], FOV_DEG, vertices.device), vertices, faces, size)
    pixels = raster.covered_pixels()
    values = F.pad(raster.fragments(pixels).interpolate(attributes), (0, 1), value=1)
    return raster.image(pixels, values)[0].permute(1, 2, 0).cpu()


def _samples(mesh: trimesh.Trimesh, seed: int) -> KDTree:
    return KDTree(trimesh.sample.sample_surface(mesh, 300_000, seed=seed)[0], balanced_tree=False, compact_nodes=False)


class TrueProp:
    def __init__(self, path: Path) -> None:
        mesh = trimesh.load(path, process=False).to_geometry()
        points = (mesh.vertices - mesh.bounds.mean(0))[:, [0, 2, 1]] * [1, -1, 1]
        mesh.vertices = points * RADIUS / np.linalg.norm(points, axis=1).max()
        welded = trimesh.Trimesh(mesh.vertices, mesh.faces)
        normals = np.zeros_like(points)
        normals[mesh.faces] = welded.vertex_normals[welded.faces]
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

    def views(self, disagreeing: bool, exposure: float) -> tuple[ViewSet, np.ndarray]:
        """The sine orbit, and its true normals in each camera's axes. The input view is always exact."""
        generator, frames, normal_maps = torch.Generator().manual_seed(0), [], []
        for index, (elevation, azimuth) in enumerate(zip(ORBIT.elevations_deg, ORBIT.azimuths_deg, strict=True)):
            off = float(disagreeing and index < FRAMES - 1)
            rise, turn, gain = (off * torch.randn(3, generator=generator)).tolist()
            pose = camera_to_world([elevation + rise * DRIFT_DEG / 2], [azimuth + turn * DRIFT_DEG])[0]
            albedo, normals, covered = self._view(pose, 2 * SIZE)
            lit = albedo * (SKY + (normals @ LAMPS.T).clamp(min=0).sum(-1, keepdim=True)) * (1 + exposure * gain)
            layers = torch.cat([lit, normals @ torch.tensor(pose[:3, :3]).float(), covered], -1).permute(2, 0, 1)
            grid = pixel_uv(SIZE, lit.device)[None]
            for knots, amount in WARPS.items():
                shifts = off * amount * torch.randn(1, 2, knots, knots, generator=generator)
                grid = grid + F.interpolate(shifts, SIZE, mode="bicubic").permute(0, 2, 3, 1)
            lit, normals, alpha = F.grid_sample(layers[None], grid, align_corners=False)[0].split(3)
            frames.append(torch.cat([to_srgb(lit / alpha.clamp(min=1e-6)), alpha]).clamp(0, 1).mul(255).round().byte())
            normal_maps.append(F.normalize(normals, dim=0))
        rgba, true_normals = (torch.stack(maps).permute(0, 2, 3, 1).numpy() for maps in (frames, normal_maps))
        return ViewSet(np.ascontiguousarray(rgba), ORBIT.camera_to_world()), true_normals

    @cached_property
    def _truth(self) -> tuple[KDTree, Tensor]:
        return _samples(self.mesh, 0), torch.stack([torch.cat(self._view(pose, 256), -1) for pose in HELD_OUT])

    def errors(self, surface: Surface) -> Errors:
        (true_points, truth), vertices, faces = self._truth, surface.vertices, surface.faces
        points = _samples(trimesh.Trimesh(vertices.cpu(), faces.cpu(), process=False), 1)
        gaps = [a.query(b.data[:8000])[0].mean() for a, b in ((points, true_points), (true_points, points))]
        attributes = torch.cat([vertices, vertex_normals(vertices, faces)], 1)
        ours = torch.stack([_seen(vertices, faces, attributes, pose, 256) for pose in HELD_OUT])
        both = ours[..., -1] * truth[..., -1] > 0
        (at, normals, _), (true_albedo, true_normals, _) = ours[both].split(3, 1), truth[both].split(3, 1)
        normals = F.normalize(normals, dim=1)
        nearest = torch.from_numpy(KDTree(vertices.cpu()).query(at)[1]).to(faces)[:, None].expand(-1, 3)
        albedo = surface.material(nearest, torch.full_like(at, 1 / 3).to(vertices)).albedo.cpu()
        albedo = albedo * (albedo * true_albedo).sum() / albedo.square().sum()
        return Errors(
            float(np.mean(gaps) / self.mesh.extents.max()),
            float((normals * true_normals).sum(1).clamp(-1, 1).acos().rad2deg().mean()),
            float(-10 * F.mse_loss(to_srgb(albedo.clamp(max=1)), to_srgb(true_albedo)).log10()),
        )
