"""Counts what a GPU would be asked to do for one prop: operators, and the times that the host waits for it.

    python benchmarks/launches.py [VIEWS] [--quality standard]

It needs no GPU. The work runs on the CPU with the GPU's batch sizes, under CUDA's rules for where tensors live.
"""

import argparse
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))

from counting import Launches  # noqa: E402
from orbitmesh.asset.build import build_props  # noqa: E402
from orbitmesh.events import Progress, ignore  # noqa: E402
from orbitmesh.inputs.views import read_views  # noqa: E402
from orbitmesh.presets import PRESETS  # noqa: E402
from orbitmesh.reconstruct import stages  # noqa: E402
from orbitmesh.reconstruct.perceptual import VGG_FILE, VGG_REPO, Perceptual  # noqa: E402
from orbitmesh.runtime import weights  # noqa: E402
from orbitmesh_protocol.options import MeshOptions  # noqa: E402
from pretend_gpu import DEVICE, PretendGpu, move_to_pretend_gpu  # noqa: E402

PARTS = {
    "Carving": (stages, "carve"),
    "NeRF": (stages, "find_hollows"),
    "Hollows": (stages, "open_hollows"),
    "DMTet": (stages._Reconstruction, "fine"),
    "Sharpening": (stages, "finished_mesh"),
    "Material": (stages, "paint"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("views", nargs="?", type=Path, default=ROOT / "examples" / "orbit")
    parser.add_argument("--quality", choices=PRESETS, default="standard")
    arguments = parser.parse_args()
    views, options = read_views(arguments.views), MeshOptions(arguments.quality)
    perceptual = Perceptual(weights.fetch(VGG_REPO, VGG_FILE, ignore))
    gpu, launches, totals, steps, reports = PretendGpu(), Launches(), {}, defaultdict(list), []

    def now() -> np.ndarray:
        return np.array([launches.operators, launches.waits + gpu.copies])

    def report(event: object) -> None:
        if isinstance(event, Progress):
            reports.append((event.done, now()))

    def counted(name: str, work):
        def run(*args, **kwargs):
            start = now()
            reports.clear()
            result = work(*args, **kwargs)
            totals[name] = now() - start
            if len(reports) > 1 and name != "Asset":  # a step's report is one unit after the one before
                done, counts = (np.diff(column, axis=0) for column in zip(*reports, strict=True))
                steps[name] = counts[done == 1][1:]
            return result

        return run

    with gpu, launches, ExitStack() as stack:
        for name, (owner, attribute) in PARTS.items():
            stack.enter_context(patch.object(owner, attribute, counted(name, getattr(owner, attribute))))
        guides = stages.Guides(move_to_pretend_gpu(perceptual))
        master = stages.reconstruct(views, PRESETS[options.quality], guides, DEVICE, options, report, ignore)
        counted("Asset", build_props)(master, options)
    print("| Part | Operators | Waits | Operators a step | Waits a step: mean | most |\n" + "|---" * 6 + "|")
    for name, (operators, waits) in (totals | {"All": now()}).items():
        each = steps[name]
        cells = f"{each[:, 0].mean():,.0f} | {each[:, 1].mean():.1f} | {each[:, 1].max()}" if len(each) else " | | "
        print(f"| {name} | {operators:,} | {waits:,} | {cells} |")


if __name__ == "__main__":
    main()
