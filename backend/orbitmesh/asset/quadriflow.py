"""Runs QuadriFlow in a process of its own: `python quadriflow.py FOLDER QUADS SEED SHARP`.

On some shapes it never ends, or ends its process. FOLDER holds triangles.npz, and gets quads.npz.
"""

import os
import sys
import threading
from pathlib import Path

import numpy as np
from pyQuadriFlow.pyQuadriFlow import pyquadriflow


def main(folder: Path, quads: int, seed: int, sharp: bool) -> None:
    mesh = np.load(folder / "triangles.npz")
    # Only now, with every library loaded: on Windows, loading one can wait for ever on a read of standard input.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    result = pyquadriflow(
        quads,
        seed,
        mesh["vertices"].tolist(),
        mesh["faces"].tolist(),
        flag_preserve_sharp=sharp,
        flag_preserve_boundary=False,
        flag_adaptive_scale=False,
        flag_aggresive_sat=False,
        flag_minimum_cost_flow=False,
    )
    np.savez(folder / "quads.npz", vertices=result["vertices"], faces=result["faces"])


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes, however the parent ended
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "True")
