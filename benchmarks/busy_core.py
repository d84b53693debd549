"""Times a CPU draft of the example alone, and beside a program that keeps one core busy. Needs a quiet machine.

The command does its work in the same kind of worker as a server's.

python benchmarks/busy_core.py [--entry command|torch-first] [--spinning]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "orbit"
PROGRAM = """
import sys, torch
from orbitmesh import MeshOptions, Pipeline
from orbitmesh.inputs.views import read_views
Pipeline("cpu").props(read_views(sys.argv[1]), MeshOptions(quality="draft"))
"""
ENTRIES = {
    "command": ("-m", "orbitmesh", "reconstruct", "--quality", "draft", "--device", "cpu", "-o", "prop.glb"),
    "torch-first": ("-c", PROGRAM),  # a Python program that loads OpenMP before orbitmesh can set it up
}
SPINNING = {"GOMP_SPINCOUNT": "300000"}  # OpenMP's own default


def draft_seconds(entry: str, settings: dict[str, str]) -> float:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *ENTRIES[entry], str(EXAMPLE)]
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, env=environment | settings, check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entry", choices=ENTRIES, default="command")
    parser.add_argument("--spinning", action="store_true", help="let idle threads spin, for comparison")
    args = parser.parse_args()
    settings = SPINNING if args.spinning else {}
    quiet = draft_seconds(args.entry, settings)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            busy = draft_seconds(args.entry, settings)
        finally:
            neighbour.kill()
    print(f"{args.entry}: {quiet:.1f} s alone, {busy:.1f} s with one core busy, {busy / quiet:.2f}x")


if __name__ == "__main__":
    main()
