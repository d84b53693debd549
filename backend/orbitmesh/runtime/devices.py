"""Choosing the device to compute on. A GPU is chosen only once it has run a kernel."""

import re
import shutil
import sys
import warnings

import torch

from orbitmesh_protocol.errors import OrbitmeshError

from .failures import is_out_of_memory

LEAST_MEMORY_GB = 8
LEAST_DRIVERS = {12: 528, 13: 580}  # by CUDA's major version
OLDEST_CAPABILITY = 50  # that PyTorch's build for CUDA 12.6 has kernels for
NO_GPU = (
    "PyTorch finds no NVIDIA GPU. If this machine has one, install its driver and check that `nvidia-smi` lists it."
)
NO_GPU_ON_MACOS = "orbitmesh has no GPU support on macOS."


def pick_device(name: str | None = None) -> torch.device:
    """The named device, or else the first GPU that works, or else the CPU."""
    return choose_device(name)[0]


def choose_device(name: str | None = None) -> tuple[torch.device, str]:
    """As `pick_device`, with the cause and its remedy if the CPU was taken for want of a working GPU."""
    if name == "cpu":
        return torch.device("cpu"), ""
    if name is None:
        index, fault = _first_working_gpu()
        return torch.device("cpu") if fault else torch.device("cuda", index), fault
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if not match:
        raise OrbitmeshError(f"Unknown device {name!r}: use cpu, cuda or cuda:N.")
    if match[1] is None:
        index, fault = _first_working_gpu()
    else:
        index = int(match[1])
        fault = _cuda_fault() or _card_fault(index) or _trial_fault(index)
    if fault:
        raise OrbitmeshError(f"The device {name} cannot be used. {fault}")
    return torch.device("cuda", index), ""


def usable_gpus() -> list[str]:
    """The GPUs that this PyTorch has kernels for. None is run on, which would take some of its memory for good."""
    count = 0 if _cuda_fault() else torch.cuda.device_count()
    return [f"cuda:{index}" for index in range(count) if not _card_fault(index)]


def has_card() -> bool:
    """Whether the machine has an NVIDIA GPU at all, usable or not. The driver brings nvidia-smi."""
    return bool(shutil.which("nvidia-smi") if torch.version.cuda is None else torch.cuda.device_count())


def _first_working_gpu() -> tuple[int, str]:
    """Its index and no fault, or else the first card's fault."""
    if fault := _cuda_fault():
        return 0, fault
    faults = []
    for index in range(torch.cuda.device_count()):
        if not (fault := _card_fault(index) or _trial_fault(index)):
            return index, ""
        faults.append(fault)
    return 0, faults[0]


def _reinstall(backend: str) -> str:
    return (
        f"run `uv tool install --reinstall --python 3.13 --torch-backend {backend} .` in the orbitmesh folder, "
        "then use the `orbitmesh` that it installs"
    )


def _cuda_fault() -> str:
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own say the same at length
        if torch.cuda.is_available():
            return ""
        if not has_card():
            return NO_GPU_ON_MACOS if sys.platform == "darwin" else NO_GPU
    if torch.version.cuda is None:
        return f"This PyTorch was built without CUDA. To use the GPU, {_reinstall('auto')}."
    least = LEAST_DRIVERS.get(int(torch.version.cuda.partition(".")[0]))
    driver = f"driver {least} or newer" if least else "the newest driver"
    return (
        f"The NVIDIA driver is too old for this PyTorch (CUDA {torch.version.cuda}), or is not working. Install "
        f"{driver} and restart the machine. To keep an older driver, {_reinstall('auto')}."
    )


def _card_fault(index: int) -> str:
    count = torch.cuda.device_count()
    if index >= count:
        return f"There is no such GPU: PyTorch sees {count}, numbered from 0."
    try:
        with warnings.catch_warnings(action="ignore"):
            name, (major, minor) = torch.cuda.get_device_name(index), torch.cuda.get_device_capability(index)
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return _failed(f"GPU {index}", error)
    capability = 10 * major + minor
    built = [
        (kind, int(level)) for kind, level in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    # Machine code runs on later cards of its own generation, and PTX ("compute") on all later ones. ROCm lists neither.
    if not built or any(level <= capability and (kind == "compute" or level // 10 == major) for kind, level in built):
        return ""
    fault = f"This PyTorch has no kernels for the {name} (compute capability {major}.{minor})."
    if capability < OLDEST_CAPABILITY:
        return f"{fault} Nor has any other: it takes a newer card."
    older = capability < min(level for _, level in built)
    return f"{fault} For one that has, {_reinstall('cu126' if older else 'auto')}."


def _trial_fault(index: int) -> str:
    try:
        ones = torch.ones(8, 8, device=f"cuda:{index}")
        (ones @ ones).sum().item()
    except RuntimeError as error:
        return _failed(f"The {torch.cuda.get_device_name(index)}", error)
    return ""


def _failed(card: str, error: Exception) -> str:
    if is_out_of_memory(error):
        return f"{card} has no memory free. Close other programs that use it, and start orbitmesh again."
    cause = str(error).partition("\n")[0].rstrip(".")
    return f"{card} failed a test ({cause}). Update the NVIDIA driver and restart the machine."
