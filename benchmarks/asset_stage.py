"""Times the asset stage alone, on a bumpy ball of about 200,000 triangles whose colour costs nothing to look up.

python benchmarks/asset_stage.py [DEVICE]
"""

import sys
import time
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from dense_shapes import bumpy, grid, march, surface
from orbitmesh.asset.build import build_preview, build_props
from orbitmesh.runtime.devices import pick_device
from orbitmesh_protocol.options import MeshOptions


def main() -> None:
    device = pick_device(*sys.argv[1:2])
    dense = surface(*(torch.as_tensor(array, device=device) for array in march(bumpy(grid(120)))))
    build_props(dense, MeshOptions(texture_size=64))  # warms up
    print(f"{len(dense.faces):,} dense triangles on {device}\n\n| Work | Seconds |\n|---|---|")
    for build, triangles in (build_preview, 500), (build_props, 10_000), (build_props, 20_000), (build_props, 100_000):
        start = time.perf_counter()
        build(dense, MeshOptions(triangles=triangles))
        label = "preview" if build is build_preview else f"{triangles:,} triangles, 1024 px"
        print(f"| {label} | {time.perf_counter() - start:.2f} |")


if __name__ == "__main__":
    main()
