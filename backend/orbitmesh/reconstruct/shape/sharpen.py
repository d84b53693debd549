"""The last shape stage: Gauss-Newton on a mesh whose topology is settled, which flattens faces and sharpens edges."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from ..geometry import Geometry, Topology, length, normalised
from ..solvers import add_up, take
from .creases import filtered_normals, heights, onto_normals, relaxed
from .fit import STEPS_A_ROUND, ViewFit
from .planes import find_planes
from .symmetry import Mirror

_BLUR_PX = (1.0, 0.5)
_STIFFNESS = 3.0  # of a face against leaving its filtered normal, beside one view's 1 for each vertex
_PLANE_PULL, _PLANE_STIFFNESS = 2.0, 10.0  # as multiples of that
_PLANES_FROM = 0.2  # of the way through
_MOMENTUM = 0.6
_LONGEST_STEP = 0.004
_RELAXATION, _RELAXED_UNTIL = 0.3, 0.9
_PREDICTED_NORMALS = 0.3
_FLATTEN_REACH = 0.004  # the farthest that a vertex is moved to lie exactly in its plane
_ON_FLOOR = 0.001


@dataclass(frozen=True, kw_only=True)
class SharpenSettings:
    rounds: int
    faces: int  # about how many the master has
    creases: float = 0.02
    planes: bool = True
    thin_parts: bool = True


@dataclass(frozen=True, eq=False)
class Constraints:
    restored: Bool[Tensor, " n"]  # vertices that only references may move
    floor: float | None = None
    mirror: tuple[Mirror, Int[Tensor, " n"]] | None = None  # and each vertex's twin


class _PlanePrior:
    def __init__(self, mesh: Geometry) -> None:
        columns = torch.cat([mesh.face_normals, mesh.corners.mean(1), mesh.face_areas[None]]).T.cpu().numpy()
        normals, centres, areas = np.hsplit(columns, [3, 6])
        found = find_planes(normals, centres, areas[:, 0], mesh.topology.across_on_host)
        rows = np.vstack([found.normals.T, found.pull, found.plane + 1]).astype(np.float32)
        self.normals, (self.pull,), (plane,) = torch.from_numpy(rows).to(mesh.points.device).split([3, 1, 1])
        self.plane, self.count = plane.long(), int(found.plane.max()) + 2  # 0 is no plane

    def flattened(self, mesh: Geometry) -> Float[Tensor, "3 n"]:
        """Vertices near their faces' planes move into them: into all, at an edge or a corner."""
        topology, points = mesh.topology, mesh.points
        levels = (mesh.corners.mean(1) * self.normals).sum(0)
        weight = mesh.face_areas
        for _ in range(3):
            sums = add_up(torch.stack([weight * levels, weight]), self.plane, self.count)
            level = (sums[0] / (sums[1] + 1e-12))[self.plane]
            weight = mesh.face_areas / (1 + ((levels - level) / (_FLATTEN_REACH / 2)) ** 2)
        near = (self.plane > 0) * (2 - (levels - level).abs() / (_FLATTEN_REACH / 2)).clamp(0, 1)
        total = topology.at_vertices(near.expand(1, 3, -1)).clamp(min=1)
        for _ in range(4):
            gaps = level - (take(points, topology.corners) * self.normals[:, None]).sum(0)
            points = points + topology.at_vertices(self.normals[:, None] * gaps * near) / total
        return points


@torch.no_grad()
def sharpen(
    fit: ViewFit,
    vertices: Float[Tensor, "n 3"],
    faces: Int[Tensor, "f 3"],
    constraints: Constraints,
    settings: SharpenSettings,
    step_done: Callable[[], bool],
) -> Float[Tensor, "n 3"]:
    """`step_done` returns True to stop early."""
    topology, points = Topology.of(faces, len(vertices)), vertices.T.contiguous()
    floor = constraints.floor
    on_floor = None if floor is None else points[2] < floor + _ON_FLOOR

    def constrained(points: Tensor) -> Tensor:
        if constraints.mirror:
            mirror, twins = constraints.mirror
            points = (points + mirror.reflect(take(points, twins).T).T) / 2
        if on_floor is not None:
            points = torch.cat([points[:2], points[2:].clamp(min=floor).masked_fill(on_floor, floor or 0)])
        return points

    for _ in range(4):
        points = constrained(relaxed(Geometry(topology, points), points, 1.0))
    steps, velocity, planes = settings.rounds * STEPS_A_ROUND, torch.zeros_like(points[0]), None
    for step in range(steps):
        progress, mesh = step / steps, Geometry(topology, points)
        vertices, normals = points.T.contiguous(), mesh.normals.T.contiguous()
        if step % STEPS_A_ROUND == 0:
            fit.look(vertices, normals, mesh.areas, _BLUR_PX[progress > 0.4], restored=constraints.restored)
            if settings.planes and progress >= _PLANES_FROM:
                planes = _PlanePrior(mesh)
        pull = fit.measure(vertices, normals)

        wanted, stiffness = mesh.face_normals, torch.full_like(mesh.face_areas, _STIFFNESS)
        if (predicted := fit.predicted_normals) is not None:
            wanted = normalised(wanted + _PREDICTED_NORMALS * take(predicted.T.contiguous(), topology.corners).mean(1))
        weight = stiffness
        if planes:
            wanted = normalised(wanted + _PLANE_PULL * planes.pull * planes.normals)
            weight, stiffness = (stiffness * (1 + gain * planes.pull) for gain in (_PLANE_PULL, _PLANE_STIFFNESS))
        wanted = filtered_normals(mesh, wanted, weight, pull.edges, settings.creases * fit.caution)

        velocity = (
            heights(mesh, wanted, stiffness, pull.hessian, pull.gradient) + _MOMENTUM * (1 - progress**3) * velocity
        )
        velocity = velocity.clamp(-_LONGEST_STEP, _LONGEST_STEP)
        points = points + mesh.normals * velocity
        if progress < _RELAXED_UNTIL:
            off_crease = ((length(topology.mean_of_faces(wanted)) - 0.9) / 0.09).clamp(0.2, 1)
            points = relaxed(mesh, points, _RELAXATION * off_crease)
        points = constrained(onto_normals(topology, points, wanted))
        if step_done():
            break
    if settings.planes:
        mesh = Geometry(topology, points)
        points = constrained(_PlanePrior(mesh).flattened(mesh))
    return points.T.contiguous()
