"""The three qualities. Each does the same work on every device."""

from dataclasses import replace

from .reconstruct.carve import CarveSettings
from .reconstruct.coarse import CoarseSettings
from .reconstruct.fine import FineSettings
from .reconstruct.stages import Preset
from .reconstruct.stereo import Sweep

_DRAFT = Preset(
    CarveSettings(112**3, 2, Sweep(256, -0.02, 0.8, 56), (Sweep(384, -0.035, 0.035, 11),)),
    CoarseSettings(steps=60, rays=1536),
    FineSettings(steps=84, faces=80_000),
)
_STANDARD = Preset(
    CarveSettings(150**3, 3, Sweep(320, -0.02, 0.8, 72), (Sweep(384, -0.06, 0.12, 25, 4), Sweep(576, -0.02, 0.02, 9))),
    CoarseSettings(steps=120, rays=2048),
    FineSettings(steps=210, faces=180_000, pixels=12_288),
)
_BEST = replace(
    _STANDARD,
    fine=replace(_STANDARD.fine, steps=420, faces=360_000, pixels=24_576, perceptual_px=192, distill_steps=30),
    predict_normals=True,
)

PRESETS = {"draft": _DRAFT, "standard": _STANDARD, "best": _BEST}
