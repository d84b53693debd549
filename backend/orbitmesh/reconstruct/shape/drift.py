"""How each generated view's object differs from the prop: a smooth deformation that changes slowly round the orbit.

Without it, SV3D's drifting shape would be read as parallax and leave dents. It is a Gaussian process over space and
view direction, zero in the input view and on average.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from ...render.cameras import Cameras
from ..solvers import add_up, cell_index, conjugate_gradient
from .evidence import Residuals

_BUMPS, _BUMP_WIDTH = 64, 0.17
_DEVIATION, _LEAST_DEVIATION, _MOST_DEVIATION = (
    1.1,
    0.0003,
    0.008,
)  # of a bump; the first for each unit of inconsistency
_VIEW_WIDTH = 0.7  # between unit view directions: how far round the orbit a deformation lasts
_JITTER = 0.15  # the share of the deviation that is each view's own
_AFFINE = (1.5, 1.5, 1.5, 0.3)  # deviations of a view's own linear map and shift, as multiples of the bumps'
_PATCHES, _PATCH_GRID = 512, 32  # residuals are pooled over patches of surface, found in a grid over the unit ball
_RESIDUAL_ERROR, _PATCH_ERROR = 0.004, 0.002  # a patch's residuals share an error, which limits what they can say
_PATCH_FREEDOM = (0.02, 0.01)  # how far a patch itself may be misplaced: sideways, and along its normal
_SOLVER_STEPS = 20
_UPPER = ((0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2))
_SYMMETRIC = [0, 1, 2, 1, 3, 4, 2, 4, 5]


def _farthest_points(points: Tensor, count: int) -> Tensor:
    candidates = points[:: len(points) // (8 * count) + 1].cpu().numpy()
    gaps, chosen = np.full(len(candidates), np.inf), [0]
    while len(chosen) < count:
        gaps = np.minimum(gaps, np.square(candidates - candidates[chosen[-1]]).sum(1))
        chosen.append(int(gaps.argmax()))
    return torch.from_numpy(candidates[chosen]).to(points.device)


def _kernel(a: Tensor, b: Tensor, width: float) -> Tensor:
    return torch.exp(torch.cdist(a, b).square_().mul_(-0.5 / width**2).clamp_(min=-30))


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors[..., None, :]).sum(-1)


class Drift:
    def __init__(self, cameras: Cameras, surface: Float[Tensor, "n 3"], inconsistency: float) -> None:
        device, count = surface.device, len(cameras)
        self._patches = _farthest_points(surface, _PATCHES)
        self._centres = self._patches[:_BUMPS]
        strengths, modes = torch.linalg.eigh(_kernel(self._centres, self._centres, _BUMP_WIDTH))
        self._whiten = modes * (strengths + 0.01).rsqrt()
        self._affine = surface.new_tensor(_AFFINE)
        self._deviation = min(_LEAST_DEVIATION + _DEVIATION * inconsistency, _MOST_DEVIATION)
        span = (torch.arange(_PATCH_GRID, device=device) + 0.5) * (2 / _PATCH_GRID) - 1
        self._patch_grid = torch.cdist(torch.cartesian_prod(span, span, span), self._patches).argmin(1)
        self._strides = surface.new_tensor([_PATCH_GRID**2, _PATCH_GRID, 1])
        self._patch_basis = self._basis(self._patches)
        self._symmetric = torch.tensor(_SYMMETRIC, device=device)

        directions = F.normalize(cameras.positions, dim=1)
        smooth = _kernel(directions, directions, _VIEW_WIDTH)
        smooth = smooth - smooth[:, -1:] * smooth[-1:]
        smooth = smooth - smooth.mean(1, keepdim=True) * smooth.mean(0) / (smooth.mean() + 0.01)
        own = torch.eye(count, device=device)
        precisions = [torch.linalg.inv(smooth + _JITTER**2 * own)] * _BUMPS + [own] * len(_AFFINE)
        self._precision = torch.stack(precisions) + 1e6 * own[-1].diag()  # [basis, views, views]
        self._weights = surface.new_zeros(count, len(precisions), 3)

    def _basis(self, points: Tensor) -> Float[Tensor, "n basis"]:
        bumps = _kernel(points, self._centres, _BUMP_WIDTH) @ self._whiten
        return self._deviation * torch.cat([bumps, F.pad(points, (0, 1), value=1) * self._affine], 1)

    def shifts(self, points: Float[Tensor, "n 3"]) -> Float[Tensor, "3 views n"]:
        """From the prop's points to where each view has them."""
        return rearrange(self._weights, "v basis xyz -> xyz v basis") @ self._basis(points).T

    def _prior(self, weights: Tensor) -> Tensor:
        return (self._precision @ weights.transpose(0, 1)).transpose(0, 1)

    def update(self, vertices: Tensor, normals: Tensor, evidence: Sequence[Residuals]) -> None:
        """One Gauss-Newton step. Each patch is free to move too, and is eliminated by its Schur complement."""
        count = len(self._weights)
        nodes = cell_index(vertices, _PATCH_GRID).float()
        patch = self._patch_grid[(nodes @ self._strides).long()]
        first = _PATCHES * torch.arange(count, device=patch.device)[:, None]
        pooled = vertices.new_zeros(9, count * _PATCHES)
        for residuals in evidence:
            rows, weighted = residuals.by_position.unbind(), (residuals.by_position * residuals.weight).unbind()
            terms = [weighted[i] * rows[j] for i, j in _UPPER] + [row * residuals.value for row in weighted]
            pooled += add_up(torch.stack(terms).sum(1), first + patch[residuals.vertex], count * _PATCHES)
        pooled = pooled / (_RESIDUAL_ERROR**2 + (pooled[0] + pooled[3] + pooled[5]) * _PATCH_ERROR**2)
        pooled = rearrange(pooled, "term (v patch) -> v patch term", v=count)
        hessian, gradient = pooled[..., self._symmetric].unflatten(2, (3, 3)), pooled[..., 6:]

        normal = F.normalize(add_up(normals.T, patch, _PATCHES).T, dim=1)
        sideways, outward = _PATCH_FREEDOM
        held = torch.eye(3, device=patch.device) / sideways**2 + normal[:, :, None] * normal[:, None] / outward**2
        freedom = torch.linalg.inv_ex(hessian.sum(0) + held).inverse
        basis = self._patch_basis

        def reduced(forces: Tensor) -> Tensor:
            return basis.T @ (forces - _times(hessian, _times(freedom, forces.sum(0))))

        diagonal = basis.T.square() @ hessian.diagonal(dim1=2, dim2=3)
        diagonal = diagonal + self._precision.diagonal(dim1=1, dim2=2).T[..., None]
        self._weights = self._weights + conjugate_gradient(
            lambda weights: reduced(_times(hessian, basis @ weights)) + self._prior(weights),
            -reduced(gradient) - self._prior(self._weights),
            diagonal,
            _SOLVER_STEPS,
        )
