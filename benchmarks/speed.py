"""Prints the GPU and the CPU speed tables, stage by stage, with peak memory. It needs no network.

    python benchmarks/speed.py [--device cuda:0] [--memory-gb 8] [--no-compile] [--only gpu|cpu] [--views VIEWS]

Without a GPU, `--only gpu` runs the first table on narrow models at draft, as a check of this script.

Goals on an H100, warm: a step twice as fast as stock diffusers', 21 views in 5 s, and picture to prop in 15 s.
"""

import gc
import os
import resource
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import sampler
import stand_ins
import torch
from measuring import Rows, chosen_device, device_parser, measure, print_table

from orbitmesh.events import Event, Preview, Progress, Report
from orbitmesh.inputs.views import read_views
from orbitmesh.pipeline import Pipeline
from orbitmesh.presets import PRESETS
from orbitmesh.render import backends
from orbitmesh.render.viewset import ViewSet
from orbitmesh.sv3d.checkpoint import Sizes
from orbitmesh.sv3d.memory import Plan
from orbitmesh_protocol.options import QUALITIES, MeshOptions, ViewOptions, default_steps
from orbitmesh_protocol.orbit import Orbit

EXAMPLES = Path(__file__).parents[1] / "examples"
CPU = torch.device("cpu")


def timed(job: Callable[[Report], object], device: torch.device) -> str:
    """Runs a job once, building its previews as a server would."""
    stages, stage, previews = Counter(), "start", []
    last = meshing = time.perf_counter()

    def report(event: Event) -> None:
        nonlocal stage, last, meshing
        if isinstance(event, Preview):
            event.build()
            previews.append(time.perf_counter() - meshing)
        elif isinstance(event, Progress) and event.stage != stage:
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            now = time.perf_counter()
            stages[stage] += now - last
            meshing = now if event.stage == "coarse" else meshing
            stage, last = event.stage, now

    timing = measure(lambda: (job(report), report(Progress("end", 0, 0))), device, 1, warm=True)
    if device.type == "cpu":
        timing = replace(timing, peak_gb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
    parts = ", ".join(f"{name} {seconds:.1f}" for name, seconds in stages.items() if name != "start")
    return f"{timing} ({parts}); first preview {previews[0]:.1f} s after the views"


def warm_pipeline(device: torch.device, views: ViewSet, **arguments: object) -> tuple[Pipeline, str]:
    pipeline, (perceptual, kind) = Pipeline(str(device), **arguments), stand_ins.vgg()
    pipeline._perceptual = perceptual.to(device)
    pipeline.props(views, MeshOptions("draft"))
    return pipeline, f"{kind} weights"


def gpu_rows(device: torch.device, views: ViewSet, compiled: bool) -> Rows:
    tiny = device.type != "cuda"
    yield from sampler.rows(device, compiled)
    gc.collect()
    sv3d = stand_ins.random_sv3d(Plan.choose(device), stand_ins.NARROW if tiny else Sizes())
    model = stand_ins.TimedViews(sv3d, views, 64 if tiny else ViewOptions.size)
    if compiled:
        model.model.compile()
    short = {name: replace(PRESETS["draft"], predict_normals=p.predict_normals) for name, p in PRESETS.items()}
    pipeline, kind = warm_pipeline(device, views, view_model=model, presets=short if tiny else PRESETS)
    pipeline._normals = stand_ins.marigold(device, tiny)
    yield "VGG; SV3D and Marigold", f"{kind}; random weights, and true views replace what SV3D drew"

    libraries = set(backends.in_use(device).values()) != {"built-in"}
    for built_in in (False, True) if libraries else (True,):
        with patch.object(backends, "_installed", lambda name: None) if built_in else nullcontext():
            pair = "{rasteriser} rasteriser, {encoder} encoder".format(**backends.in_use(device))
            yield f"Views to asset, standard, {pair}", timed(partial(pipeline.props, views, MeshOptions()), device)

    def generate(quality: str, report: Report) -> None:
        options = ViewOptions(steps=2 if tiny else default_steps(quality))
        drawn = pipeline.views((EXAMPLES / "picture.png").read_bytes(), Orbit.named(), options, report)
        # The picture was framed anew, so the true input view takes its place.
        pipeline.props(replace(drawn, rgba=views.rgba, pictures={}), MeshOptions(quality), report)

    for quality in QUALITIES:
        yield f"Picture to asset, {quality}", timed(partial(generate, quality), device)


def cpu_rows(views: ViewSet) -> Rows:
    pipeline, kind = warm_pipeline(CPU, views)
    yield "VGG", kind
    for quality, triangles in ("draft", 10_000), ("draft", 100_000), ("standard", 20_000):
        job = partial(pipeline.props, views, MeshOptions(quality, triangles))
        yield f"Views to asset, {quality}, {triangles:,} triangles", timed(job, CPU)
    start = partial(subprocess.run, [sys.executable, "-m", "orbitmesh", "--help"], check=True, capture_output=True)
    yield "`orbitmesh --help`", str(measure(start, CPU, 9))


def cpu_table(views: ViewSet) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    torch.set_num_threads(2)
    print_table(CPU, cpu_rows(views))


def main() -> None:
    parser = device_parser(__doc__)
    parser.add_argument("--only", choices=("gpu", "cpu"))
    parser.add_argument("--views", type=Path, default=EXAMPLES / "orbit", help="for the CPU table")
    arguments = parser.parse_args()
    device = chosen_device(arguments)
    if arguments.only == "gpu" or (device.type == "cuda" and not arguments.only):
        print_table(device, gpu_rows(device, read_views(EXAMPLES / "orbit"), not arguments.no_compile))
    elif not arguments.only:
        print("The GPU table was not measured: there is no CUDA device.\n", flush=True)
    if arguments.only != "gpu":
        # So that its peak memory is its own. A spawned process would start from this one's.
        with ProcessPoolExecutor(1, get_context("forkserver")) as fresh:
            fresh.submit(cpu_table, read_views(arguments.views)).result()


if __name__ == "__main__":
    main()
