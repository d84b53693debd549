"""Each sampler's distance from the converged latents, as a share of their norm. It takes about a minute.

python benchmarks/solvers.py
"""

import statistics
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from orbitmesh_protocol.options import default_steps
from solver_problems import gaussian_mixture, load_narrow_model, narrow_model

RUNS = [
    (sampler, default_steps(quality, sampler)) for quality in ("standard", "draft") for sampler in ("euler", "dpmpp")
]
MIXTURES = 8


def main() -> None:
    print("| Denoiser |", " | ".join(f"{sampler}, {steps} steps" for sampler, steps in RUNS), "|")
    print("|---" * (len(RUNS) + 1) + "|")
    for name, problems in (
        (f"Exact, mean of {MIXTURES} mixtures of Gaussians", [gaussian_mixture(seed) for seed in range(MIXTURES)]),
        ("The narrow model", [narrow_model(load_narrow_model())]),
    ):
        errors = (statistics.mean(problem.error(*run) for problem in problems) for run in RUNS)
        print(f"| {name} |", " | ".join(f"{error:.3f}" for error in errors), "|", flush=True)


if __name__ == "__main__":
    main()
