"""What each loss and each addition buys, on any folder of textured GLB props.

    python benchmarks/ablation.py FOLDER [--quality draft] [--device cpu] [--jobs 2] [--only WORD...]

Prints each prop's figures to standard error as they come, then the table of means.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial, reduce
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from orbitmesh.reconstruct.carve import carve
from true_prop import Errors, TrueProp

from orbitmesh.events import ignore
from orbitmesh.presets import PRESETS
from orbitmesh.reconstruct import stages
from orbitmesh.reconstruct.perceptual import VGG_FILE, VGG_REPO, Perceptual
from orbitmesh.runtime import weights
from orbitmesh.runtime.devices import pick_device

WHOLE, COARSE = "Everything", "Without DMTet (the coarse mesh)"
VARIANTS: dict[str, dict[str, Any]] = {
    WHOLE: {},
    "Without the NeRF": {"coarse.steps": 0},
    "Without the mask loss": {"fine.weights.mask": 0},
    "Without the colour loss": {"fine.weights.colour": 0},
    "Without LPIPS": {"fine.weights.perceptual": 0},
    "Without depth smoothness": {"fine.weights.depth_smoothness": 0},
    "Without normal smoothness": {"fine.weights.normal_smoothness": 0},
    "Without the illumination loss": {"light.illumination": 0},
    "With the normal prior (true normals stand in)": {"predict_normals": True},
    "Ours: without pose refinement": {"carve.align.pose": False},
    "Ours: without warps": {"carve.align.warp": False},
    "Ours: without exposure": {"carve.align.exposure": False},
    "Ours: without stereo": {"carve.search": None, "carve.polish": ()},
    "Ours: without the stereo loss": {"fine.weights.stereo": 0},
    "Ours: without walls": {"carve.walls": False},
    "Ours: without doubt": {"carve.doubt": False},
    "Ours: without bending": {"fine.weights.bending": 0},
    "Ours: without albedo constancy": {"light.constancy": 0},
}


def changed(settings: Any, change: tuple[str, Any]) -> Any:
    name, _, rest = change[0].partition(".")
    return replace(settings, **{name: changed(getattr(settings, name), (rest, change[1])) if rest else change[1]})


def measure(arguments: argparse.Namespace, path: Path, disagreeing: bool) -> dict[str, Errors]:
    torch.set_num_threads(max(torch.get_num_threads() // arguments.jobs, 1))
    device, prop = pick_device(arguments.device), TrueProp(path)
    views, normals = prop.views(disagreeing, arguments.exposure)
    perceptual = Perceptual(weights.fetch(VGG_REPO, VGG_FILE, ignore)).to(device)
    carvings, results = {}, {}

    def carve_once(frames: Any, settings: Any, *rest: Any) -> Any:
        """Most variants start from the same carving, which is half of a run."""
        if settings not in carvings:
            carvings[settings] = carve(frames, settings, *rest)
        return carvings[settings]

    for name, changes in VARIANTS.items():
        if name != WHOLE and not any(word in name for word in arguments.only):
            continue
        preset, previews = reduce(changed, changes.items(), PRESETS[arguments.quality]), []
        guides = stages.Guides(perceptual, (lambda frames: normals) if preset.predict_normals else None)
        with patch.object(stages, "carve", carve_once):
            surface = stages.reconstruct(views, preset, guides, device, 0, ignore, previews.append)
        results[name] = prop.errors(surface)
        if name == WHOLE:
            results[COARSE] = prop.errors(previews[1])
        print(path.stem, ("exact", "disagreeing")[disagreeing], name, cells(results[name]), file=sys.stderr, flush=True)
    return results


def cells(errors: Any) -> str:
    return "| {:.4f} | {:.1f} | {:.1f} ".format(*errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--quality", choices=PRESETS, default="draft")
    parser.add_argument("--device")
    parser.add_argument("--jobs", type=int, default=1, help="props at once")
    parser.add_argument("--exposure", type=float, default=0.04, help="the deviation of disagreeing views' brightness")
    parser.add_argument("--only", nargs="+", default=[""], help="rows that hold one of these words")
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.[gG][lL][bB]"))
    if not paths:
        parser.error(f"{arguments.folder} holds no .glb file")
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        results = list(pool.map(partial(measure, arguments), 2 * paths, [False] * len(paths) + [True] * len(paths)))
    print("| | Exact: Chamfer | normals, ° | albedo, dB | Disagreeing: Chamfer | normals, ° | albedo, dB |")
    print("|---" * 7 + "|")
    for name in results[0]:
        means = np.reshape([result[name] for result in results], (2, len(paths), 3)).mean(1)
        print(f"| {name} {cells(means[0])}{cells(means[1])}|")


if __name__ == "__main__":
    main()
