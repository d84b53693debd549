"""Every rasteriser is held to a ray tracer's answers, and its gradients to finite differences."""

import numpy as np
import pytest
import torch
import trimesh

from orbitmesh.render import backends, raster
from orbitmesh.render.cameras import Cameras
from orbitmesh.render.fragments import Raster
from orbitmesh_protocol.orbit import FOV_DEG, camera_to_world

POSES = camera_to_world([25, -10], [40, 200])
TAN = np.tan(np.radians(FOV_DEG / 2))


def scene():
    """A lopsided ring, a ball that hides part of it, and a box with two large faces a side that leaves the frame."""
    ring = trimesh.creation.torus(0.3, 0.1).apply_translation([0.1, 0, 0.1])
    ball = trimesh.creation.icosphere(3, 0.2).apply_translation([0, -0.3, -0.1])
    return ring + ball + trimesh.creation.box([1.6, 0.2, 0.1]).apply_translation([0, 0.2, -0.35])


def tensors(mesh, device):
    return torch.tensor(mesh.vertices, dtype=torch.float32, device=device), torch.tensor(mesh.faces, device=device)


def test_faces_and_points_are_those_that_a_ray_tracer_finds(device):
    mesh, size = scene(), 96
    vertices, faces = tensors(mesh, device)
    drawn = Raster(Cameras.from_poses(POSES, FOV_DEG, device), vertices, faces, size)
    span = ((np.arange(size) + 0.5) / size * 2 - 1) * TAN
    x, y = np.meshgrid(span, -span)
    rays = np.concatenate([np.stack([x, y, -np.ones_like(x)], -1).reshape(-1, 3) @ pose[:3, :3].T for pose in POSES])
    origins = POSES[:, :3, 3].repeat(size * size, 0)
    points, pixels, hit = mesh.ray.intersects_location(origins, rays, multiple_hits=False)

    found = drawn.face_ids.flatten().cpu().numpy()
    same = found[pixels] == hit
    # nvdiffrast rounds corners to a sixteenth of a pixel, so an edge may pass on either side of a ray that near.
    corners = mesh.triangles[hit] - origins[pixels, None]
    planes = trimesh.unitize(np.cross(corners, np.roll(corners, 1, 1)).reshape(-1, 3)).reshape(-1, 3, 3)
    from_edge_px = np.abs(planes @ rays[pixels, :, None]).min((1, 2)) * size / (2 * TAN)
    decided = from_edge_px >= (1 / 16 if backends.nvdiffrast(device) else 0)
    assert decided.sum() > 4000 and same[decided].mean() > 0.995 and abs((found >= 0).sum() - len(pixels)) < 10
    fragments = drawn.fragments(torch.tensor(pixels[same], device=device))
    np.testing.assert_allclose(fragments.interpolate(vertices).cpu(), points[same], atol=1e-3)
    depth = np.linalg.norm(points - origins[pixels], axis=1) / np.linalg.norm(rays[pixels], axis=1)
    np.testing.assert_allclose(fragments.depth.cpu(), depth[same], atol=1e-3)


def test_faces_smaller_than_a_pixel_leave_no_pinholes(device):
    ball = tensors(trimesh.creation.icosphere(6, 0.5), device)
    covered = Raster(Cameras.from_poses(POSES, FOV_DEG, device), *ball, 64).covered
    assert covered[:, 15:49, 15:49].all() and not covered[:, :4].any()


def test_drawing_in_pieces_changes_nothing(monkeypatch):
    arguments = Cameras.from_poses(POSES, FOV_DEG, torch.device("cpu")), *tensors(scene(), "cpu"), 64
    whole = Raster(*arguments).face_ids
    monkeypatch.setattr(raster, "_CANDIDATES_AT_ONCE", 300)
    assert torch.equal(Raster(*arguments).face_ids, whole)


@pytest.mark.parametrize("subdivisions", [2, 6])
def test_the_silhouettes_gradient_is_the_change_in_its_area_and_position(device, subdivisions):
    vertices, faces = tensors(trimesh.creation.icosphere(subdivisions, 0.3), device)
    cameras, size = Cameras.from_poses(POSES[:1], FOV_DEG, device), 256
    weights = 1 + torch.linspace(0, 3, size, device=device) + torch.linspace(-1, 1, size, device=device)[:, None]

    def weighed(change):
        return (Raster(cameras, vertices * (1 + change[0]) + change[1:], faces, size).mask() * weights).sum()

    change = torch.zeros(4, device=device, requires_grad=True)
    weighed(change).backward()
    differences = torch.stack([(weighed(step) - weighed(-step)) / 0.1 for step in 0.05 * torch.eye(4, device=device)])
    torch.testing.assert_close(change.grad, differences, rtol=0.08, atol=0.01 * float(differences.abs().max()))


def test_gradients_inside_faces_match_finite_differences(device):
    vertices, faces = tensors(trimesh.creation.box([0.6, 0.6, 0.6]), device)
    cameras = Cameras.from_poses(POSES[:1], FOV_DEG, device)
    generator = torch.Generator().manual_seed(0)
    colours, direction = (torch.randn(8, 3, generator=generator).to(device) for _ in range(2))
    drawn = Raster(cameras, vertices, faces, 64)
    pixels = drawn.covered_pixels()
    pixels = pixels[drawn.fragments(pixels).weights.amin(1) > 0.1]

    def seen(amount):
        fragments = Raster(cameras, vertices + amount * direction, faces, 64).fragments(pixels)
        return fragments.interpolate(colours).square().mean() + fragments.depth.mean()

    amount = torch.zeros((), device=device, requires_grad=True)
    seen(amount).backward()
    assert float(amount.grad) == pytest.approx(float(seen(0.002) - seen(-0.002)) / 0.004, rel=0.02)
