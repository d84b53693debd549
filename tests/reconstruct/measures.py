"""Toy settings, and what the tests read from a surface."""

from dataclasses import replace

import numpy as np
import torch

import known_prop
from orbitmesh.presets import PRESETS
from orbitmesh.render.colour import to_srgb

TOY = known_prop.toy_presets()["draft"]


def lengthened(fine_rounds, sharpen_rounds, **fine):
    fine, sharpen = replace(TOY.fine, rounds=fine_rounds, **fine), replace(TOY.sharpen, rounds=sharpen_rounds)
    return replace(TOY, fine=fine, sharpen=sharpen)


def error(surface):
    """The mean distance from the known prop."""
    return np.abs(known_prop.distance(surface.vertices.cpu().numpy())).mean()


def at_vertices(surface):
    corners = torch.arange(len(surface.vertices), device=surface.faces.device)[:, None].expand(-1, 3)
    return surface.material(corners, torch.full_like(surface.vertices, 1 / 3))


def colours(surface):
    return 255 * to_srgb(at_vertices(surface).albedo).cpu().numpy()


def small_draft(**changes):
    """Enough work to show quality, on views of about 200 px."""
    draft = PRESETS["draft"]
    small = replace(
        draft,
        carve=replace(draft.carve, voxels=64**3, rounds=1),
        fine=replace(draft.fine, rounds=3, faces=30_000),
        sharpen=replace(draft.sharpen, rounds=5, faces=16_000),
    )
    return replace(small, **{name: replace(getattr(small, name), **values) for name, values in changes.items()})
