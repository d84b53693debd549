"""Packs charts into the unit square, largest first, each where it touches most of what is already there.

One correlation by FFT scores every place for a chart at once, so charts nest in each other's bays and holes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import fft

from ..topology import following
from .flatten import Layout, as_contour

_CELLS = 256  # across the texture
_SUBCELLS = 4  # outlines are drawn this much finer
_FRACTION_BITS = 4  # of the coordinates that OpenCV draws
_FIRST_FILL = 0.74  # the share of the texture that the first attempt tries to use
_FIRST_STEP, _LAST_STEP = 1.04, 1.008  # between the scales that are tried
_CROWDED = 0.3  # if the gaps alone would take this share of the texture, they are halved
_HALO_CELLS = 3  # how far away a neighbour counts as touching
_OVERLAP_COST = 4.0  # of one cell, where a whole halo of neighbours earns 1
_GRAVITY = (0.24, 0.06)  # the cost of the last row, and of the last column
_ORDERS = 3  # tried at each scale
_STRAIGHT = 0.008  # how far a border may wander and still count as a straight side
_CLEAR_GRAIN = 0.55  # how well the sides agree on two directions, or else the least bounding rectangle decides
_SMALL_CELLS = 200  # a chart whose box is no larger takes the first free place, which is much quicker to find


@dataclass(frozen=True, eq=False)
class _Outline:
    loops: list[np.ndarray]  # complex, turned upright
    turn: complex  # the turn and scale that gave these
    area: float


def pack(layout: Layout, densities: np.ndarray, gap: float, tick: Callable[[], object]) -> np.ndarray:
    """UVs [f, 3, 2] with `gap` between the charts, each of which is first scaled by its entry in `densities`."""
    outlines = [_outline(*chart) for chart in zip(_loops(layout), densities, layout.areas, strict=True)]
    area = sum(outline.area for outline in outlines)
    cells, scale, step = _CELLS, np.sqrt(_FIRST_FILL / area), _FIRST_STEP
    best, failed = None, False
    while _are_crowded(len(outlines), cells, gap):
        cells, gap = (cells, gap / 2) if gap * cells > 1 else (2 * cells, gap / 2)
    while best is None or step > _LAST_STEP:
        places = _place_all(outlines, scale, cells, gap, tick)
        best, failed = (best, True) if places is None else (places, failed)
        if best is not None and failed:
            step = np.sqrt(step)
        elif scale**2 * area < _FIRST_FILL / _FIRST_STEP**3:
            step *= _FIRST_STEP
        scale *= 1 / step if places is None else step
    turn, shift = best[layout.chart].T
    uvs = layout.uvs * turn[:, None] + shift[:, None]
    return np.stack([uvs.real, uvs.imag], -1).astype(np.float32)


def _are_crowded(count: int, cells: int, gap: float) -> bool:
    """Whether the charts' margins alone would fill much of the texture."""
    return count * (gap + 2 / cells) ** 2 > _CROWDED


def _loops(layout: Layout) -> list[list[np.ndarray]]:
    """The closed borders of each chart."""
    border, points = layout.border, layout.points.ravel()
    leaving = np.empty(len(points), np.int64)
    leaving[points[border]] = np.arange(len(border))
    successor = dict(enumerate(leaving[points[following(border)]].tolist()))
    loops: list[list[np.ndarray]] = [[] for _ in layout.areas]
    for first in range(len(border)):
        edge, loop = first, []
        while edge in successor:
            loop.append(edge)
            edge = successor.pop(edge)
        if loop:
            loops[layout.chart[border[first] // 3]].append(layout.uvs.ravel()[border[loop]])
    return loops


def _outline(loops: list[np.ndarray], density: float, area: float) -> _Outline:
    # Straight edges are easiest to paint along rows and columns. Fourth powers count all four directions as one.
    polygons = [cv2.approxPolyDP(as_contour(loop), _STRAIGHT, closed=True)[:, 0] @ [1, 1j] for loop in loops]
    sides = np.concatenate([polygon - np.roll(polygon, 1) for polygon in polygons])
    grain = (abs(sides) * np.exp(4j * np.angle(sides))).sum()
    if abs(grain) > _CLEAR_GRAIN * abs(sides).sum():
        angle = np.angle(grain) / 4
    else:
        angle = np.radians(cv2.minAreaRect(as_contour(np.concatenate(loops)))[2])
    turn = density * np.exp(-1j * angle)
    return _Outline([loop * turn for loop in loops], turn, area * density**2)


def _footprint(loops: list[np.ndarray], margin: float) -> tuple[np.ndarray, complex]:
    """The cells within `margin` of an outline, all measured in cells, and the move that puts the outline on them."""
    rim, radius = np.concatenate(loops), round(margin * _SUBCELLS)
    shift = (1 + 1j) * (radius + 0.01) / _SUBCELLS - complex(rim.real.min(), rim.imag.min())
    rows, columns = (int(side.max() + radius / _SUBCELLS) + 1 for side in ((rim + shift).imag, (rim + shift).real))
    fine = np.zeros((rows * _SUBCELLS, columns * _SUBCELLS), np.uint8)
    drawn = [((loop + shift) * _SUBCELLS - (0.5 + 0.5j)) * 2**_FRACTION_BITS for loop in loops]
    polygons = [np.column_stack([loop.real, loop.imag]).round().astype(np.int32) for loop in drawn]
    cv2.fillPoly(fine, polygons, 255, shift=_FRACTION_BITS)
    wide = cv2.dilate(fine, np.ones((2 * radius + 1,) * 2, np.uint8))
    return cv2.resize(wide, (columns, rows), interpolation=cv2.INTER_AREA) > 0, shift


def _place_all(
    outlines: list[_Outline], scale: float, cells: int, gap: float, tick: Callable[[], object]
) -> np.ndarray | None:
    """For each chart, the factor and the shift that put it in place, or None if they do not fit."""
    footprints = [_footprint([loop * scale * cells for loop in chart.loops], gap * cells / 2) for chart in outlines]
    if max(max(mask.shape) for mask, _ in footprints) > cells:
        return None
    order = sorted(range(len(outlines)), key=lambda chart: -footprints[chart][0].size * footprints[chart][0].sum())
    places = np.empty((len(outlines), 2), complex)
    for _ in range(_ORDERS):
        atlas = _Atlas(cells)
        for rank, chart in enumerate(order):
            tick()
            if (place := atlas.add(*footprints[chart])) is None:
                order.insert(rank // 3, order.pop(rank))  # next time it chooses sooner
                break
            places[chart] = outlines[chart].turn * scale * place[0], place[1] / cells
        else:
            return places
    return None


class _Atlas:
    def __init__(self, cells: int) -> None:
        side = fft.next_fast_len(cells + 2 * _HALO_CELLS, real=True)
        self._taken = np.ones((side, side), np.float32)  # all beyond the texture is taken
        self._texture = self._taken[_HALO_CELLS:, _HALO_CELLS:][:cells, :cells]
        self._texture[:] = 0
        self._bytes = np.zeros((cells, cells), np.uint8)  # the same
        rows, columns = np.indices((cells, cells), np.float32) / cells
        self._gravity = _GRAVITY[0] * rows + _GRAVITY[1] * columns

    def add(self, mask: np.ndarray, shift: complex) -> tuple[complex, complex] | None:
        """Finds a footprint its best place. Returns the turn and the move of its outline, or None if there is none."""
        if mask.size <= _SMALL_CELLS:
            return self._add_small(mask, shift)
        side, cells = len(self._taken), len(self._texture)
        spectrum, kernel, offers = fft.rfft2(self._taken), _kernel(mask), []
        for quarters in range(4):
            turned = np.rot90(kernel, -quarters)
            height, width = (length - 2 * _HALO_CELLS for length in turned.shape)
            # Rows that are all zero, or not looked at, are left out of the transforms.
            product = spectrum * fft.fft(fft.rfft(turned, side), side, axis=0).conj()
            cost = fft.irfft(fft.ifft(product, axis=0)[: cells - height + 1], side)[:, : cells - width + 1]
            cost = cost + self._gravity[height - 1 :, width - 1 :]
            row, column = np.unravel_index(cost.argmin(), cost.shape)
            offers.append((cost[row, column], quarters, row, column))
        least, quarters, row, column = min(offers)
        if least > _OVERLAP_COST / 2:
            return None
        for _ in range(quarters):
            mask, shift = np.rot90(mask, -1), 1j * shift + len(mask)
        return 1j**quarters, shift + self._take(mask, row, column)

    def _add_small(self, mask: np.ndarray, shift: complex) -> tuple[complex, complex] | None:
        blocked = cv2.dilate(self._bytes, mask.astype(np.uint8), anchor=(0, 0), borderValue=[1])
        row, column = np.unravel_index(blocked.argmin(), blocked.shape)
        return None if blocked[row, column] else (1, shift + self._take(mask, row, column))

    def _take(self, mask: np.ndarray, row: np.integer, column: np.integer) -> complex:
        for cells in self._texture, self._bytes:
            cells[row:, column:][: mask.shape[0], : mask.shape[1]] += mask
        return complex(column, row)


def _kernel(mask: np.ndarray) -> np.ndarray:
    """What a taken cell costs under the chart, and earns beside it."""
    inside = np.pad(mask, _HALO_CELLS)
    halo = (_HALO_CELLS + 1 - cv2.distanceTransform((~inside).astype(np.uint8), cv2.DIST_L1, 3)).clip(0) * ~inside
    return (_OVERLAP_COST * inside - halo / halo.sum()).astype(np.float32)
