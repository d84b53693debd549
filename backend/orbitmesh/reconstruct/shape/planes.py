"""Deciding which parts of a mesh are planes, and which way each should face.

A region is a plane if its normals scatter without a trend. On anything round they change steadily across it.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.transform import Rotation

_SAMPLES, _CANDIDATES, _MOST_MODES = 4000, 800, 36
_KERNEL_DEG, _MODE_GAP_DEG, _CONE_DEG = 5.0, 22.0, 18.0
_LEAST_AREA = 0.002  # in the standard frame, where a prop has about 2
_MOST_TREND_DEG, _MOST_SCATTER_DEG = 4.0, 9.0
_BOX_SHARE, _BOX_SECOND_SHARE = 0.25, 0.04  # of the surface in planes on a box's axes, and on its second axis
_SNAP_DEG, _SNAP_DISTANCE = (4.0, 12.0), 0.015  # a plane turns onto an axis if its ends move by about this
_BOX_PULL, _BOX_PULL_DEG = 0.3, 15.0  # on the small faces of a boxy prop
_CURVED_AREA = 0.015  # a larger region with a trend is left alone


class Planes(NamedTuple):
    normals: Float[np.ndarray, "f 3"]  # what each face should face
    pull: Float[np.ndarray, " f"]  # 1 in a plane, 0 where the face is free
    plane: Int[np.ndarray, " f"]  # its plane's number, or -1


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def _closeness(cosines: np.ndarray, width_deg: float) -> np.ndarray:
    return np.exp(((cosines - 1) / np.float32(np.radians(width_deg) ** 2)).clip(-30))


def _cos(degrees: float | np.ndarray) -> np.ndarray:
    return np.cos(np.radians(degrees))


def _modes(normals: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """The commonest directions, well apart from each other."""
    total = areas.cumsum(dtype=np.float64)
    samples = normals[np.searchsorted(total, (np.arange(_SAMPLES) + 0.5) / _SAMPLES * total[-1])]
    kernel = _closeness(samples[:: _SAMPLES // _CANDIDATES] @ samples.T, _KERNEL_DEG)
    candidates, density = _unit(kernel @ samples), kernel.sum(1)
    modes: list[np.ndarray] = []
    while len(modes) < _MOST_MODES and density.any():
        modes.append(candidates[density.argmax()])
        density = density * (candidates @ modes[-1] < _cos(_MODE_GAP_DEG))
    return np.stack(modes)


def _regions(normals: np.ndarray, areas: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Connected faces that share a mode, numbered from 1. Region 0 holds the rest."""
    cosines = normals @ _modes(normals, areas).T
    mode = np.where(cosines.max(1) > _cos(_CONE_DEG), cosines.argmax(1), -1)
    face, side = np.nonzero((mode[across] == mode[:, None]) & (mode[:, None] >= 0))
    links = coo_array((np.ones(len(face), bool), (face, across[face, side])), shape=(len(mode),) * 2)
    part = connected_components(links, directed=False)[1]
    large = np.bincount(part, areas) > _LEAST_AREA
    return (large.cumsum() * large)[part]


def _box_axes(normals: np.ndarray, areas: np.ndarray, whole: float) -> np.ndarray | None:
    """Three square directions that enough of these planes face, or None."""
    heading = np.angle((areas * (normals[:, 0] + 1j * normals[:, 1]) ** 4).sum()) / 4
    axes = Rotation.from_rotvec([0, 0, heading]).as_matrix().T
    for tolerance in (12, 6):
        cosines = normals @ axes.T
        on_axis = np.sign(cosines) * (abs(cosines) > _cos(tolerance))
        # The last three pairs hold a turn that the planes leave free.
        weights = np.append(areas * on_axis.any(1), [1e-3] * 3)
        axes = Rotation.align_vectors(np.vstack([on_axis, np.eye(3)]), np.vstack([normals, axes]), weights)[
            0
        ].as_matrix()
    shares = np.sort(areas @ abs(on_axis)) / whole
    return axes if shares.sum() > _BOX_SHARE and shares[1] > _BOX_SECOND_SHARE else None


def _nearest_axis(normals: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    directions = np.vstack([axes, -axes]).astype(np.float32)
    cosines = normals @ directions.T
    return directions[cosines.argmax(1)], cosines.max(1)


def find_planes(
    normals: Float[np.ndarray, "f 3"],
    centres: Float[np.ndarray, "f 3"],
    areas: Float[np.ndarray, " f"],
    across: Int[np.ndarray, "f 3"],
) -> Planes:
    region = _regions(normals, areas, across)
    count, face = region.max() + 1, np.arange(len(region))

    def means(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        members = coo_array((weights, (region, face)), shape=(count, len(face)))
        return (members @ values.reshape(len(face), -1) / members.sum(1)[:, None].clip(1e-12)).reshape(
            -1, *values.shape[1:]
        )

    area, facing = np.bincount(region, areas), _unit(means(normals, areas))
    offsets, turns = centres - means(centres, areas)[region], normals - facing[region]
    spread = means(offsets[:, :, None] * offsets[:, None], areas)
    spread += facing[:, :, None] * facing[:, None] + 1e-6 * np.eye(3)  # no trend is sought along the normal
    together = means(offsets[:, :, None] * turns[:, None], areas)
    trend = np.degrees(np.sqrt((np.linalg.solve(spread, together) * together).sum((1, 2))))
    scatter = np.degrees(np.sqrt(means(np.square(turns).sum(1), areas)))
    flat = (trend < _MOST_TREND_DEG) & (scatter < _MOST_SCATTER_DEG) & (np.arange(count) > 0)
    facing = _unit(means(normals, areas * _closeness((normals * facing[region]).sum(1), _KERNEL_DEG)))

    wanted, pull = normals, np.zeros_like(areas)
    if flat.any() and (axes := _box_axes(facing[flat], area[flat], areas.sum())) is not None:
        axis, cosine = _nearest_axis(facing, axes)
        near = cosine > _cos(np.degrees(_SNAP_DISTANCE / np.sqrt(area.clip(1e-9))).clip(*_SNAP_DEG))
        facing = np.where(near[:, None], axis, facing)
        wanted, cosine = _nearest_axis(normals, axes)
        pull = _BOX_PULL * _closeness(cosine, _BOX_PULL_DEG) * ((area < _CURVED_AREA) | (np.arange(count) == 0))[region]
    in_plane = flat[region]
    return Planes(
        np.where(in_plane[:, None], facing[region], wanted), np.where(in_plane, 1, pull), np.where(in_plane, region, -1)
    )
