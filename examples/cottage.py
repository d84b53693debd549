"""A toadstool cottage, modelled as a signed distance field with paint. +Z is up and the door faces -Y."""

from collections.abc import Iterator

import numpy as np
from numpy.linalg import norm

Part = tuple[np.ndarray, np.ndarray]  # signed distance [p], and sRGB paint [p, 3] or [3]


def rgb(code: str) -> np.ndarray:
    return np.array(list(bytes.fromhex(code))) / 255


RED, ORANGE, CREAM, PLASTER = rgb("d9302c"), rgb("f2703a"), rgb("fcefd0"), rgb("ecd0a0")
WOOD, TEAL, GOLD, STONE = rgb("8a5433"), rgb("1f9ba6"), rgb("ffc53d"), rgb("9c9fb2")
GRASS, LEAF, SOIL, VIOLET, PINK = rgb("86c440"), rgb("35914a"), rgb("7a4e34"), rgb("8d62d9"), rgb("ff8fb5")
GROUND = -0.33


def mix(a: np.ndarray, b: np.ndarray, share: np.ndarray) -> np.ndarray:
    return a + (b - a) * np.clip(share, 0, 1)[:, None]


def turned(p: np.ndarray, axis: int, degrees: float) -> np.ndarray:
    """The points as seen from a frame that is turned about an axis."""
    i, j, q = (axis + 1) % 3, (axis + 2) % 3, p.copy()
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    q[:, i], q[:, j] = cos * p[:, i] + sin * p[:, j], cos * p[:, j] - sin * p[:, i]
    return q


def ellipsoid(p: np.ndarray, *radii: float) -> np.ndarray:
    return (norm(p / radii, axis=1) - 1) * min(radii)


def box(p: np.ndarray, half_sides: tuple[float, ...], rounding: float) -> np.ndarray:
    q = np.abs(p) - half_sides + rounding
    return norm(q.clip(0), axis=1) + q.max(1).clip(max=0) - rounding


def flat(*columns: np.ndarray) -> np.ndarray:
    return np.stack(columns, 1)


def lawn(p: np.ndarray) -> Iterator[Part]:
    angle, radius = np.arctan2(p[:, 1], p[:, 0]), norm(p[:, :2], axis=1)
    edge = 0.385 + 0.012 * np.sin(3 * angle + 1) + 0.008 * np.sin(5 * angle)
    patches = np.sin(23 * p[:, 0] + 2 * np.sin(17 * p[:, 1])) * np.sin(19 * p[:, 1] + 1)
    turf = box(flat(radius - edge + 1, p[:, 2] - GROUND + 0.022), (1, 0.022), 0.02)
    yield turf, mix(GRASS, LEAF, 0.25 + 0.25 * patches)
    earth = box(flat(radius - edge + 1.02, p[:, 2] - GROUND + 0.05), (1, 0.03), 0.025)
    yield earth, mix(SOIL, WOOD, np.sin(9 * angle + 150 * p[:, 2]))
    for x, y, size in (-0.045, -0.245, 0.058), (-0.085, -0.325, 0.04):
        yield box(flat(norm((p[:, :2] - (x, y)) * (1, 1.4), axis=1), p[:, 2] - GROUND), (size, 0.016), 0.01), STONE
    for x, y, size in (-0.235, -0.06, 0.068), (-0.275, -0.135, 0.046), (-0.05, 0.25, 0.07), (0.04, 0.28, 0.045):
        q = p - (x, y, GROUND + 0.6 * size)
        lumps = np.sin(85 * q).prod(1)
        yield norm(q, axis=1) - size - 0.006 * lumps, mix(mix(LEAF, GRASS, 6 * q[:, 2]), PINK, 25 * (lumps - 0.62))
    for degrees in 200, 216, 232, 248:
        q = turned(p, 2, degrees) - (0, -0.33, GROUND + 0.05)
        yield box(q, (0.019, 0.011, 0.065), 0.01), GOLD
    rail = box(
        flat(radius - 0.322, p[:, 2] - GROUND - 0.065, 0.32 * (angle - np.radians(134))), (0.01, 0.013, 0.16), 0.006
    )
    yield rail, WOOD


def window(q: np.ndarray, radius: float) -> Iterator[Part]:
    """Round and lit from within, facing -Y."""
    ring = norm(q[:, ::2], axis=1)
    yield norm(flat(ring - radius, q[:, 1].clip(max=0) + (q[:, 1] - 0.04).clip(0)), axis=1) - 0.013, WOOD
    bars = np.abs(q[:, ::2]).min(1) < 0.005
    yield box(flat(ring, q[:, 1] - 0.02), (radius, 0.022), 0.002), mix(mix(GOLD, ORANGE, -12 * q[:, 2]), WOOD, bars)


def house(p: np.ndarray) -> Iterator[Part]:
    z, angle = p[:, 2], np.arctan2(p[:, 1], p[:, 0])
    girth = 0.165 + 0.04 * np.exp(-(((z + 0.24) / 0.17) ** 2))
    course = np.floor((z - GROUND) / 0.034)
    along = 18 * angle / (2 * np.pi) + course / 2
    mortar = (along % 1 < 0.08) | ((z - GROUND) / 0.034 % 1 < 0.14)
    masonry = mix(mix(STONE, CREAM, 0.2 + 0.2 * np.sin(7 * np.floor(along) + 3 * course)), SOIL, 0.5 * mortar)
    wall = mix(mix(CREAM, PLASTER, 0.5 + 0.25 * np.sin(14 * angle + 9 * z)), masonry, course < 2)
    yield np.maximum(norm(p[:, :2], axis=1) - girth, np.abs(z + 0.1) - 0.25), wall

    q = turned(p, 2, -10) - (0, -0.185, -0.2)
    arch = norm(flat(q[:, 0], q[:, 2].clip(0)), axis=1) + (GROUND - z).clip(0) * 5
    yield box(flat(arch - 0.076, q[:, 1]), (0.014, 0.04), 0.01), WOOD
    planks = mix(TEAL, TEAL * 0.6, (q[:, 0] / 0.033) % 1 < 0.13)
    yield (
        box(flat(arch, q[:, 1]), (0.07, 0.026), 0.002),
        mix(planks, GOLD, norm(q[:, ::2] - (0, 0.012), axis=1) < 0.021),
    )
    yield norm(q - (0.036, -0.031, -0.055), axis=1) - 0.012, GOLD
    for degrees, height, depth, radius in (
        (42, -0.085, 0.186, 0.042),
        (135, -0.15, 0.198, 0.05),
        (262, -0.09, 0.186, 0.044),
    ):
        yield from window(turned(p, 2, degrees) - (0, -depth, height), radius)


def cap(q: np.ndarray, radius: float, height: float, colour: np.ndarray, rim: np.ndarray, spots: int) -> Part:
    """A dome on the plane z = 0, with spots above and gills below."""
    angle, reach = np.arctan2(q[:, 1], q[:, 0]), norm(q[:, :2], axis=1) / radius
    z = q[:, 2] + 0.02 * radius * reach**2 * np.sin(5 * angle)
    dome = ellipsoid(flat(q[:, 0], q[:, 1], z), radius, radius, height)
    under = 0.12 * height * (1 - reach) - z
    soft = 0.12 * radius
    distance = np.maximum(dome, under) + (soft - np.abs(dome - under)).clip(0) ** 2 / (4 * soft)

    direction = q / (radius, radius, height)
    direction /= norm(direction, axis=1, keepdims=True)
    spot = np.full(len(q), np.inf)
    for number in range(spots):
        up, around = 0.3 + 0.7 * (number + 0.5) / spots, 2.39996 * number + 0.6
        centre = np.sqrt(1 - up**2) * np.cos(around), np.sqrt(1 - up**2) * np.sin(around), up
        size = (0.62 + 0.2 * np.sin(4.1 * number)) / np.sqrt(spots)
        spot = np.minimum(spot, norm(direction - centre, axis=1) - size)
    paint = mix(mix(rim, colour, 2.6 * z / height), CREAM, spot < 0)
    gills = mix(CREAM, PLASTER * 0.85, 0.5 + 0.5 * np.sin(2 * spots * angle))
    return distance - 0.014 * radius * np.clip(0.4 - 25 * spot, 0, 1), mix(paint, gills, under > dome)


def parts(p: np.ndarray) -> Iterator[Part]:
    yield from lawn(p)
    yield from house(p)
    yield cap(turned(turned(p - (-0.01, 0, 0.05), 1, -7), 0, -5), 0.385, 0.31, RED, ORANGE, 20)

    q = turned(p - (0.175, 0.03, 0.32), 1, 12)
    row = q[:, 2] / 0.03
    joints = (row % 1 < 0.15) | (((q[:, 0] + q[:, 1]) / 0.044 + np.floor(row) / 2) % 1 < 0.1)
    yield box(q, (0.038, 0.038, 0.081), 0.006), mix(STONE, CREAM, 0.7 * joints)
    flue = box(q - (0, 0, 0.11), (0.026, 0.026, 0.025), 0.008)
    yield np.maximum(box(q - (0, 0, 0.095), (0.05, 0.05, 0.018), 0.01), -flue), mix(TEAL, SOIL * 0.4, flue < 0.003)

    for x, y, tall, lean, radius in (0.265, -0.09, 0.15, 14, 0.088), (0.185, -0.245, 0.075, 4, 0.058):
        q = turned(p - (x, y, GROUND), 1, lean)
        yield box(flat(norm(q[:, :2], axis=1), q[:, 2] - tall / 2), (0.3 * radius, tall / 2 + 0.02), 0.01), CREAM
        yield cap(q - (0, 0, tall), radius, 0.85 * radius, VIOLET, PINK, 8)


def distance(points: np.ndarray) -> np.ndarray:
    nearest = np.full(len(points), np.inf)
    for part, _ in parts(points):
        nearest = np.minimum(nearest, part)
    return nearest


def paint(points: np.ndarray) -> np.ndarray:
    """The sRGB colour of the nearest part."""
    nearest, colours = np.full(len(points), np.inf), np.zeros_like(points)
    for part, colour in parts(points):
        colours = np.where((part < nearest)[:, None], colour, colours)
        nearest = np.minimum(nearest, part)
    return colours
