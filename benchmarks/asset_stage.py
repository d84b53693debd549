"""Times the asset stage alone, and counts its torch operators, with a material that costs nothing to look up.

python benchmarks/asset_stage.py [--device DEVICE] [SURFACE.npz]

SURFACE.npz holds `vertices` and `faces`. Without it, the surface is a bumpy ball of about 200,000 triangles.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import torch

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from counting import Launches
from dense_shapes import bumpy, grid, march
from orbitmesh.asset.build import build_preview, build_props
from orbitmesh.reconstruct.surface import Material, Surface
from orbitmesh.runtime.devices import pick_device
from orbitmesh_protocol.options import MeshOptions

WORK = {
    "20,000 triangles, 1024 px": MeshOptions(),
    "2,000 triangles": MeshOptions(triangles=2000),
    "200,000 triangles": MeshOptions(triangles=200_000),
    "3238 px, ten times the texels": MeshOptions(texture_size=3238),
    "3 levels of detail": MeshOptions(lods=3),
    "8 hulls": MeshOptions(collision=8),
    "Quads for 5,000 triangles": MeshOptions(triangles=5000, topology="quads"),
}


def plain(corners, weights):
    return Material(weights, *weights.T)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("surface", nargs="?", type=np.load)
    parser.add_argument("--device")
    arguments = parser.parse_args()
    device, stored = pick_device(arguments.device), arguments.surface
    vertices, faces = (stored["vertices"], stored["faces"]) if stored else march(bumpy(grid(120)))
    dense = Surface(torch.tensor(vertices, device=device).float(), torch.tensor(faces, device=device).long(), plain)
    with Launches() as count:  # also warms up
        build_props(dense, MeshOptions())
    print(f"{len(faces):,} dense triangles on {device}: {count.operators:,} operators, {count.waits:,} waits\n")
    print("| Work | Seconds | CPU seconds, this process |\n|---|---|---|")
    for label, options in {"Preview": None, **WORK}.items():
        wall, cpu = time.perf_counter(), time.process_time()
        build_props(dense, options) if options else build_preview(dense, MeshOptions())
        print(f"| {label} | {time.perf_counter() - wall:.2f} | {time.process_time() - cpu:.2f} |")


if __name__ == "__main__":
    main()
