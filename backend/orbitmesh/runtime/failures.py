"""Puts failures into words that a user can act on."""

import errno
import sys

from orbitmesh_protocol.errors import OrbitmeshError

LIGHTER = "or ask for less with --quality draft or a smaller --size or --texture-size."

# PyTorch, its extensions and the CUDA libraries share no exception type for a lack of memory, only wordings.
_MAIN_MEMORY = (
    "can't allocate memory",  # PyTorch on Linux
    "cannot allocate memory",  # mapping a file
    "not enough memory",  # PyTorch on Windows
    "paging file is too small",
    "os error 1455",  # the same from safetensors, in any language
    "bad_alloc",
    "bad allocation",
    "insufficient memory",  # OpenCV
)
_GPU_MEMORY = (
    "out of memory",
    "out_of_memory",  # the CUDA driver, which tiny-cuda-nn calls
    "_alloc_failed",  # cuBLAS, cuSOLVER
    "_allocation_failed",  # cuDNN
    "error: 2[cudamalloc",  # nvdiffrast
)
_WINDOWS_MEMORY_ERRORS = (8, 14, 1455)  # not enough memory, out of memory, paging file too small


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the machine or its GPU ran out of memory, whichever library says so."""
    return _lacks_main_memory(error) or _says(error, _GPU_MEMORY)


def is_out_of_gpu_memory(error: BaseException) -> bool:
    return _says(error, _GPU_MEMORY) and not _lacks_main_memory(error)


def _lacks_main_memory(error: BaseException) -> bool:
    return (
        isinstance(error, MemoryError)
        or getattr(error, "errno", None) == errno.ENOMEM
        or getattr(error, "winerror", None) in _WINDOWS_MEMORY_ERRORS
        or _says(error, _MAIN_MEMORY)
    )


def _says(error: BaseException, wordings: tuple[str, ...]) -> bool:
    # Our own messages and those about a file quote the user's text, which may hold any words.
    if isinstance(error, OrbitmeshError) or getattr(error, "filename", None):
        return False
    return any(wording in str(error).lower() for wording in wordings)


def explain(error: Exception) -> str | None:
    """One line for a failure that is the user's to mend, or None for a fault in the program."""
    if isinstance(error, OrbitmeshError):
        return str(error)
    if _lacks_main_memory(error):
        paging = " let Windows manage the size of its paging file," if sys.platform == "win32" else ""
        return f"This machine ran out of memory. Close other programs,{paging} {LIGHTER}"
    if is_out_of_gpu_memory(error):
        return f"The GPU ran out of memory. Close other programs that use it, use another with --device, {LIGHTER}"
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    return None


def describe(error: Exception) -> str:
    """One line for any failure, where the work must go on."""
    message = explain(error) or f"Unexpected {type(error).__name__}: {' '.join(str(error).split())}."
    return " ".join([message, *notes(error)])


def notes(error: BaseException) -> list[str]:
    """Sentences added on the way up, which say what was saved from the failure."""
    return getattr(error, "__notes__", [])
