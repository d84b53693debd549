"""How far each sampler's views are from those that it converges to, for an owner of the weights to check."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import UInt8

from orbitmesh_protocol.options import MeshOptions, default_steps
from orbitmesh_protocol.orbit import Orbit

from ..events import Event, Progress, Report, ignore

# A second-order solver's error falls with the square of its steps: this leaves a sixteenth of that at 25.
CONVERGED_STEPS = 100


class Sample(Protocol):
    """`SV3D.sample`."""

    def __call__(
        self, image: np.ndarray, orbit: Orbit, *, steps: int, sampler: str, seed: int, report: Report
    ) -> np.ndarray: ...


@dataclass(frozen=True)
class SamplerError:
    sampler: str
    steps: int
    rms_levels: float  # root mean square distance from the converged views, in 8-bit levels


def compare_samplers(
    sample: Sample, image: UInt8[np.ndarray, "h w 3"], orbit: Orbit, seed: int = 0, report: Report = ignore
) -> tuple[SamplerError, SamplerError]:
    """DPM++ 2M and then Euler, each at its default steps and from the same noise. Reports one "views" stage."""
    runs = [(sampler, default_steps(MeshOptions.quality, sampler)) for sampler in ("dpmpp", "euler")]
    total, finished = CONVERGED_STEPS + sum(steps for _, steps in runs), 0

    def report_overall(event: Event) -> bool | None:
        return report(Progress("views", finished + event.done, total) if isinstance(event, Progress) else event)

    def draw(sampler: str, steps: int) -> np.ndarray:
        nonlocal finished
        views = sample(image, orbit, steps=steps, sampler=sampler, seed=seed, report=report_overall)
        finished += steps
        return views[:-1].astype(np.float32)  # the last view is the picture itself

    converged = draw("dpmpp", CONVERGED_STEPS)
    dpmpp, euler = (SamplerError(*run, float(np.sqrt(np.mean((draw(*run) - converged) ** 2)))) for run in runs)
    return dpmpp, euler
