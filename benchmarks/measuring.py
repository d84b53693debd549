"""What the view model's benchmarks share: timing, the choice of device, and the printing of tables."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from orbitmesh.runtime.devices import pick_device

Rows = Iterator[tuple[str, str]]  # (what, result) for each measurement, as it is made


@dataclass(frozen=True)
class Timing:
    seconds: float
    processor_seconds: float  # of all threads; other programs change this less than they change `seconds`
    peak_gb: float | None  # all that PyTorch held on the GPU, weights included

    def __str__(self) -> str:
        return f"{self.seconds:.3f} s" + ("" if self.peak_gb is None else f", peak {self.peak_gb:.1f} GB")


def measure(work: Callable[[], object], device: torch.device, repeats: int = 3, warm: bool = False) -> Timing:
    """The median of `repeats` runs, after one that is not counted unless the work is `warm` already."""
    cuda, seconds, processor_seconds = device.type == "cuda", [], []
    if not warm:
        work()
    if cuda:
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    for _ in range(repeats):
        start, processor_start = time.perf_counter(), time.process_time()
        work()
        if cuda:
            torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - start)
        processor_seconds.append(time.process_time() - processor_start)
    peak_gb = torch.cuda.max_memory_reserved(device) / 1e9 if cuda else None
    return Timing(statistics.median(seconds), statistics.median(processor_seconds), peak_gb)


def plain_parser(description: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def device_parser(description: str) -> argparse.ArgumentParser:
    parser = plain_parser(description)
    parser.add_argument("--device")
    parser.add_argument("--memory-gb", type=float, help="cap PyTorch's share of the GPU, to act as a smaller card")
    parser.add_argument("--no-compile", action="store_true")
    return parser


def chosen_device(arguments: argparse.Namespace) -> torch.device:
    device = pick_device(arguments.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        if arguments.memory_gb:
            total = torch.cuda.get_device_properties(device).total_memory
            torch.cuda.set_per_process_memory_fraction(min(1.0, arguments.memory_gb * 1e9 / total), device)
    return device


def print_table(device: torch.device, table: Rows) -> None:
    cuda = device.type == "cuda"
    hardware = torch.cuda.get_device_name(device) if cuda else f"CPU, {torch.get_num_threads()} threads"
    print(f"| Measurement | {hardware}, torch {torch.__version__} |\n|---|---|")
    for name, result in table:
        print(f"| {name} | {result} |", flush=True)
    print(flush=True)
