"""Times a CPU draft of the example alone, and beside a program that keeps one core busy. Needs a quiet machine.

python benchmarks/busy_core.py [--entry command|torch-first] [--spinning]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "orbit"
ENTRIES = {
    "command": ("-m", "orbitmesh"),  # a server's workers start alike
    "torch-first": ("-c", "import sys, torch, orbitmesh.cli; sys.exit(orbitmesh.cli.main())"),
}
SPINNING = {"GOMP_SPINCOUNT": "300000"}  # OpenMP's own default


def draft_seconds(entry: str, settings: dict[str, str]) -> float:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    with tempfile.TemporaryDirectory() as folder:
        job = ("reconstruct", str(EXAMPLE), "-o", f"{folder}/prop.glb", "--quality", "draft", "--device", "cpu")
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, *ENTRIES[entry], *job], env=environment | settings, check=True, capture_output=True
        )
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
