"""The prior that makes faces flat and edges sharp: normals change rarely, and then where the colour does.

It is the paper's bilateral normal smoothness with a logarithmic cost, which prefers one crease to a gradual bend. It is
minimised in two halves: filter the faces' normals, then move the vertices to suit both those and the views.
"""

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ..geometry import Geometry, Topology, length, normalised
from ..solvers import conjugate_gradient, take

_SMALL_TURN = 0.03  # between two faces' normals: below it the cost is quadratic
_CREASE_TURN = 0.4  # above it the cost grows only by the logarithm
_FOLD_TURN = 1.6  # above it the mesh is folding, and the cost is steep again
_COLOUR_EDGE, _ACROSS_EDGES = 3.0, 0.05  # the slope of log brightness that is an edge, and what a crease costs there
_FILTER_STEPS, _HEIGHT_STEPS = 10, 20
_DAMPING = 0.02


def filtered_normals(
    mesh: Geometry,
    wanted: Float[Tensor, "3 f"],
    weight: Float[Tensor, " f"],
    edges: Float[Tensor, " n"],
    strength: float | Tensor,
) -> Float[Tensor, "3 f"]:
    """Face normals near the `wanted` ones that cost less in creases, by two rounds of reweighted least squares."""
    across = mesh.topology.across
    colour = take(edges[None], mesh.topology.corners)[0]
    colour = (colour.sum(0) - colour) / (2 * _COLOUR_EDGE)
    cost = strength * length(mesh.sides) * (_ACROSS_EDGES + (1 - _ACROSS_EDGES) / (1 + colour.square()))
    held, normals = mesh.face_areas * weight, wanted
    for small in (3 * _SMALL_TURN, _SMALL_TURN):
        turn = length(take(normals, across) - normals[:, None])
        coupling = cost * (1 / ((turn + small) * (1 + turn / _CREASE_TURN)) + 10 * F.relu(turn - _FOLD_TURN))
        diagonal = held + coupling.sum(0)

        def product(x: Tensor, coupling: Tensor = coupling, diagonal: Tensor = diagonal) -> Tensor:
            return diagonal * x - (take(x, across) * coupling).sum(1)

        normals = normalised(conjugate_gradient(product, wanted * held, diagonal, _FILTER_STEPS, normals))
    return normals


def heights(
    mesh: Geometry, normals: Float[Tensor, "3 f"], stiffness: Float[Tensor, " f"], hessian: Tensor, gradient: Tensor
) -> Float[Tensor, " n"]:
    """How far to move each vertex outward, to suit both the faces' `normals` and the views' normal equations."""
    topology = mesh.topology
    lift = (take(mesh.normals, topology.corners) * normals[:, None]).sum(0, keepdim=True)
    pull, hessian = lift * stiffness, (hessian + _DAMPING)[None]

    def forces(offsets: Tensor) -> Tensor:
        return topology.at_vertices((offsets - offsets.mean(1, keepdim=True)) * pull)

    return conjugate_gradient(
        lambda height: forces(take(height, topology.corners) * lift).addcmul_(hessian, height),
        -gradient - forces((mesh.corners * normals[:, None]).sum(0, keepdim=True)),
        hessian + topology.at_vertices(lift * pull * (2 / 3)),
        _HEIGHT_STEPS,
    )[0]


def onto_normals(topology: Topology, points: Float[Tensor, "3 n"], normals: Float[Tensor, "3 f"]) -> Tensor:
    """Moves each vertex towards the planes of its faces, which slides it onto a crease between them."""
    offsets = (take(points, topology.corners) * normals[:, None]).sum(0)
    return points + topology.at_vertices(normals[:, None] * (offsets.mean(0) - offsets)) / topology.valence


def relaxed(mesh: Geometry, points: Float[Tensor, "3 n"], amount: float | Tensor) -> Float[Tensor, "3 n"]:
    """Evens out the triangles, by sliding each vertex along the surface towards the middle of its neighbours."""
    slide = mesh.topology.smoothed(points) - points
    return points + amount * (slide - mesh.normals * (slide * mesh.normals).sum(0))
