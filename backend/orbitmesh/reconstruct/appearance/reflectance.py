"""Roughness and metalness, from how each material's colour changes as the camera goes round it.

Paint shows white highlights, which are the brighter the smoother it is. Metal has no other colour than what it
reflects, so all of it brightens and darkens, in its own hue, with the direction that it mirrors.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ..geometry import Geometry
from ..solvers import add_up, smoothstep
from .samples import DARK, Samples
from .shadows import sphere_points

_SEGMENTS, _SEGMENT_ROUNDS = 24, 5
_LIKE_COLOUR, _LIKE_PLACE = 0.08, 0.5  # in the square root of albedo, and in the world
_DIRECTIONS, _LOBE_WIDTH = 96, 0.25  # at which the surroundings are pooled, and over how many radians
_NORMAL_REFLECTANCE, _LAMP, _LAMP_WIDTH = (
    0.04,
    0.45,
    0.04,
)  # of paint; a usual key lamp's strength, and its width as GGX's alpha
_ROUGHNESS = (0.1, 0.9)
_CHANCE = 0.004  # the share of a segment's samples that must mirror the lamp, for it to be judged alone
_METAL_SWING = (0.2, 0.3)  # in log brightness, explained by the mirrored direction
_METAL_ROUGHNESS = 0.4  # at most
_GLARE = (0.06, 0.16)  # linear white that is a highlight
_DARKEST_METAL = 0.04


class Reflectance(NamedTuple):
    roughness: Float[Tensor, " n"]
    metalness: Float[Tensor, " n"]
    glare: Float[Tensor, "views n"]  # 1 where a view shows a highlight


def _segments(mesh: Geometry, albedo: Tensor, weight: Tensor) -> tuple[Float[Tensor, "segments n"], Tensor]:
    """Soft k-means on colour and place: each vertex's shares, and how alike the segments' colours are."""
    colour = mesh.topology.smoothed(albedo.clamp(min=0).sqrt(), 2) / _LIKE_COLOUR
    traits = torch.cat([colour, mesh.points / _LIKE_PLACE]).T
    order = traits.sum(1).argsort()
    centres = traits[order[((torch.arange(_SEGMENTS, device=order.device) + 0.5) * len(order) / _SEGMENTS).long()]]
    for _ in range(_SEGMENT_ROUNDS):
        shares = (-3 * torch.cdist(centres, traits).square()).softmax(0)
        members = shares * weight + 1e-12
        centres = members @ traits / members.sum(1, keepdim=True)
    return shares, torch.exp(-0.5 * torch.cdist(centres[:, :3], centres[:, :3]).square())


def estimate_reflectance(mesh: Geometry, samples: Samples, albedo: Float[Tensor, "3 n"]) -> Reflectance:
    topology = mesh.topology
    weight = samples.clear * smoothstep(samples.facing, 0.3, 0.5) * mesh.areas
    shares, alike = _segments(mesh, albedo, weight.sum(0))
    mirrored = 2 * samples.facing * mesh.normals[:, None] - samples.to_eye
    directions = sphere_points(_DIRECTIONS, weight.device)
    # A coarse grid of directions stands in for a search among all of them.
    span = (torch.arange(16, device=weight.device) - 7.5) / 8
    nearest = (F.normalize(torch.cartesian_prod(span, span, span), dim=1) @ directions.T).argmax(1)
    x, y, z = (8 * mirrored + 8).long().clamp(0, 15)
    direction = nearest[(x * 16 + y) * 16 + z]
    lobes = torch.exp((directions @ directions.T - 1) / _LOBE_WIDTH**2)

    def surroundings(values: Tensor, weights: Tensor) -> Tensor:
        total, count = add_up(torch.stack([values * weights, weights]), direction, _DIRECTIONS) @ lobes
        return total / (count + 0.05 * count.mean() + 1e-20)

    def pooled(values: Tensor) -> Tensor:
        return shares @ values.sum(0)

    # A pattern that slides a little is neither brighter nor darker than all that the other views have nearby.
    mean = samples.mean(samples.trust)
    brightest, darkest = (
        topology.greatest_around(topology.greatest_around(sign * mean))[:, None] * sign for sign in (1, -1)
    )
    above, below = (samples.colours - brightest).amin(0).clamp(min=0), (darkest - samples.colours).amin(0).clamp(min=0)

    # What is darker than the rest shows how much of what is brighter is only error.
    lamp = surroundings(above.square() - below.square(), weight).argmax()
    at_lamp = weight * lobes[lamp].sqrt()[direction]
    energy, squares = (pooled((above**power - below**power) * at_lamp).clamp(min=0) for power in (2, 3))
    noise = pooled((below.square() + 0.003**2) * at_lamp)
    chance = pooled(at_lamp) / (_CHANCE * weight.sum() + 1e-20)
    pool = alike + 0.3 / (1 + chance[:, None] * (alike @ chance[:, None])) / _SEGMENTS
    peak = 2 * (pool @ squares) / (pool @ (energy + 3 * noise) + 1e-20)
    alpha = (_NORMAL_REFLECTANCE * _LAMP / 4 / peak.clamp(min=1e-4)).sqrt() - _LAMP_WIDTH
    roughness = alpha.clamp(min=0).sqrt().clamp(*_ROUGHNESS) @ shares

    # White sheen leaves the difference between a colour's channels alone. On grey there is only brightness to go by.
    saturation = (mean.amax(0) - mean.amin(0)) / (mean.amax(0) + DARK)
    own_colour = samples.colours.amax(0) - smoothstep(saturation, 0.2, 0.4) * samples.colours.amin(0)
    swing = (own_colour + _DARKEST_METAL).log()
    swing = (swing - (swing * weight).sum(0) / (weight.sum(0) + 1e-20)).clamp(-1, 1)
    seen = swing.where(weight > 0, torch.nan)
    swing = swing - seen.nanmedian(1, keepdim=True).values.nan_to_num()  # what is left of exposure
    expected = surroundings(swing, weight * swing.abs())[direction]
    expected = expected - (expected * weight).sum(0) / (weight.sum(0) + 1e-20)
    explained = pooled(swing * expected * weight) / (pooled(expected.square() * weight) * pooled(weight) + 1e-30).sqrt()
    metalness = topology.smoothed((smoothstep(explained, *_METAL_SWING) @ shares)[None], 2)[0]
    metalness = smoothstep(metalness, 0.3, 0.7)
    roughness = torch.lerp(roughness, roughness.clamp(max=_METAL_ROUGHNESS), metalness)

    glare = topology.greatest_around(smoothstep(topology.smoothed(above), *_GLARE))
    return Reflectance(topology.smoothed(roughness[None], 3)[0], metalness, glare * (1 - metalness))
