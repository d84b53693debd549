"""Runs `orbitmesh generate` on a CPU with a full-size checkpoint of random weights, through the real loader.

    python benchmarks/full_size.py [--checkpoint FILE] [--size 64] [--steps 2]

The checkpoint has the official file's keys, shapes and 9.4 GB. It is written if it is absent, and kept. Random weights
draw noise, so the run must end in the error that the views show no object.
"""

import json
import math
import struct
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import psutil
import torch
from measuring import Rows, plain_parser, print_table

from orbitmesh.sv3d.model import SV3D

ROOT = Path(__file__).parents[1]
KEYS = ROOT / "tests" / "sv3d" / "data" / "checkpoint_keys_p.json"
POLL_SECONDS = 0.1


def write_checkpoint(path: Path) -> None:
    """A tensor at a time: safetensors' own writer needs them all in memory."""
    import stand_ins  # here, because the load is timed with its import of diffusers

    shapes, header, offset = json.loads(KEYS.read_text()), {}, 0
    for key, shape in shapes.items():
        end = offset + math.prod(shape) * torch.float32.itemsize
        header[key], offset = {"dtype": "F32", "shape": shape, "data_offsets": [offset, end]}, end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    weight, partial = stand_ins.RandomWeights(), path.with_suffix(".partial")
    with partial.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for key, shape in shapes.items():
            file.write(weight(key, torch.Size(shape)).float().flatten().numpy().data)
    partial.replace(path)


def load_seconds(path: Path) -> tuple[float, float]:
    start, processor_start = time.perf_counter(), time.process_time()
    SV3D.load(path, "cpu")
    return time.perf_counter() - start, time.process_time() - processor_start


def resident_bytes(process: psutil.Process) -> int:
    """Of the process and its workers, with the pages of any mapped file."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in process, *process.children(recursive=True):
            total += member.memory_info().rss
    return total


def rows(checkpoint: Path, size: int, steps: int) -> Rows:
    yield "Checkpoint", f"{checkpoint.stat().st_size / 1e9:.2f} GB"
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        seconds, processor_seconds = fresh.submit(load_seconds, checkpoint).result()
    yield "`SV3D.load`, with its imports", f"{seconds:.1f} s ({processor_seconds:.1f} s of processor time)"

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, "-m", "orbitmesh", "generate", str(ROOT / "examples" / "picture.png")]
        command += ["-o", str(Path(folder, "prop.glb")), "--device", "cpu", "--checkpoint", str(checkpoint)]
        command += ["--size", str(size), "--steps", str(steps)]
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            peak = max(peak, resident_bytes(process))
            time.sleep(POLL_SECONDS)
        yield f"`generate`, {size} px, {steps} steps", f"{time.perf_counter() - start:.0f} s, peak {peak / 1e9:.1f} GB"
        output.seek(0)
        said = output.read()
    print(said, file=sys.stderr)
    if process.returncode != 1 or "Traceback" in said:
        sys.exit(f"The run ended with status {process.returncode}, and not in a clear error.")
    yield "Its last words", said.splitlines()[-1]


def main() -> None:
    parser = plain_parser(__doc__)
    parser.add_argument("--checkpoint", type=Path, default=Path(tempfile.gettempdir(), "random_sv3d_p.safetensors"))
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--steps", type=int, default=2)
    arguments = parser.parse_args()
    if not arguments.checkpoint.exists():
        write_checkpoint(arguments.checkpoint)
    print_table(torch.device("cpu"), rows(arguments.checkpoint, arguments.size, arguments.steps))


if __name__ == "__main__":
    main()
