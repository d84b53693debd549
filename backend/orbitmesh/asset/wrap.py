"""A closed skin around a mesh, for shapes with more holes or parts than a triangle budget can describe."""

import numpy as np
import torch
from scipy import ndimage
from skimage.measure import marching_cubes
from torch import Tensor

from ..render.mesh import face_normals, gather, smooth

FINEST_VOXELS = 128
_MARGIN = 3  # voxels
_SAMPLES_PER_VOXEL_FACE = 12


def wrap(vertices: Tensor, faces: Tensor, voxels: int) -> tuple[Tensor, Tensor]:
    """Bridges gaps of up to two voxels. The mesh fits the unit cube about the origin, which is `voxels` across."""
    corners, area = gather(vertices, faces).cpu().numpy(), face_normals(vertices, faces).norm(dim=1).cpu().numpy() / 2
    owners = np.repeat(np.arange(len(area)), np.ceil(area * voxels**2 * _SAMPLES_PER_VOXEL_FACE).astype(int))
    samples = np.einsum("pk,pkc->pc", np.random.default_rng(0).dirichlet([1, 1, 1], len(owners)), corners[owners])
    solid = np.zeros((voxels + 2 * _MARGIN + 1,) * 3, bool)
    solid[tuple(np.rint((samples.T.clip(-0.5, 0.5) + 0.5) * voxels + _MARGIN).astype(int))] = True
    cube = np.ones((3, 3, 3), bool)
    solid = ndimage.binary_erosion(ndimage.binary_fill_holes(ndimage.binary_dilation(solid, cube)), cube)
    # At a level of exactly one half, the saddle between diagonal voxels is a tie, and the mesh would not be manifold.
    points, triangles, _, _ = marching_cubes(solid.astype(np.float32), 0.49, gradient_direction="ascent")
    skin = torch.from_numpy((points - _MARGIN) / voxels - 0.5).to(vertices)
    skin_faces = torch.from_numpy(triangles.copy()).to(faces)
    return smooth(skin, skin_faces, 2), skin_faces
