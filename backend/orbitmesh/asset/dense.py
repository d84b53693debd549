"""The reconstructed surface as the asset stage works on it: cleaned, squared to the axes, and fitted to a unit cube."""

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.placement import transformed

from ..reconstruct.surface import Material, Surface
from ..render.mesh import gather, is_closed
from .arrays import sample_surface
from .clean import drop_floaters, solid
from .project import Projector
from .resurface import resurface
from .straighten import squaring_turn, stands_flat
from .wrap import FINEST_VOXELS, wrap


class Dense:
    def __init__(self, surface: Surface) -> None:
        check_surface(surface)
        vertices, faces = drop_floaters(surface.vertices, surface.faces)
        points = vertices.cpu().numpy().astype(np.float64)
        samples, normals = sample_surface(points, faces.cpu().numpy())
        self.turn = squaring_turn(samples, normals)  # [4, 4]
        turned = np.ascontiguousarray(transformed(points, self.turn).T)
        low, high = turned.min(1), turned.max(1)
        fit = np.diag([1, 1, 1, (high - low).max()])
        fit[:3, 3] = -(low + high) / 2
        self.from_cameras = fit @ self.turn / fit[3, 3]  # [4, 4], into the frame of `vertices`

        vertices = torch.from_numpy(transformed(points, self.from_cameras)).to(vertices)
        self.vertices, self.faces = solid(
            *((vertices, faces) if is_closed(faces) else wrap(vertices, faces, FINEST_VOXELS))
        )
        self.points, self.triangles = self.vertices.cpu().numpy(), self.faces.cpu().numpy()  # the same, on the host
        self.floor = float(self.points[:, 2].min()) if stands_flat(samples, normals) else None
        self.projector = Projector(self.vertices, self.faces)
        self.spacing = self.projector.spacing
        self._surface = surface
        originals = transformed(surface.vertices.cpu().numpy().astype(np.float64), self.from_cameras)
        self._original = nearest_vertices(originals, self.vertices)

    def material(self, corners: Tensor, weights: Tensor) -> Material:
        return self._surface.material(gather(self._original, corners), weights)

    def outside(self) -> tuple[Tensor, Tensor]:
        """A new mesh of nearly the same shape, without the places where this one passes through itself."""
        vertices, faces = map(torch.from_numpy, resurface(self.points, self.triangles))
        return solid(*drop_floaters(vertices.to(self.vertices), faces.to(self.faces)))

    def normals_at(self, points: np.ndarray, facing: np.ndarray) -> np.ndarray:
        """The surface's normals where lines through `points` along `facing` meet it."""
        starts, directions = (torch.from_numpy(array).to(self.vertices) for array in (points, facing))
        apart = torch.arange(len(points), device=self.faces.device)
        return self.projector.project(starts, directions, apart)[2].cpu().numpy()


def check_surface(surface: Surface) -> None:
    if not len(surface.faces) or not surface.vertices.isfinite().all():
        raise OrbitmeshError("The views gave no usable surface. Check that they show one solid object.")


def nearest_vertices(originals: np.ndarray, vertices: Tensor) -> Tensor:
    """Cleaning renumbers the vertices, but a material is asked for by the numbers that the surface gave them."""
    tree = cKDTree(originals, balanced_tree=False, compact_nodes=False)
    return torch.from_numpy(tree.query(vertices.cpu().numpy(), workers=-1)[1]).to(vertices.device)
