"""Every library's way of saying that memory ran out."""

import errno
import sys

import pytest

from orbitmesh.runtime.failures import explain, is_out_of_memory
from orbitmesh_protocol.errors import OrbitmeshError


def windows_error(code, text):
    error = OSError(errno.EINVAL, text)
    error.winerror = code
    return error


MACHINE = [
    MemoryError(),
    OSError(errno.ENOMEM, "Nicht genügend Hauptspeicher verfügbar"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8589934592 bytes."),
    RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 58982400 bytes."),
    RuntimeError("unable to mmap 9364327800 bytes from file <sv3d_p.safetensors>: Cannot allocate memory (12)"),
    OSError("The paging file is too small for this operation to complete. (os error 1455)"),
    OSError("Die Auslagerungsdatei ist zu klein, um diesen Vorgang durchzuführen. (os error 1455)"),
    windows_error(1455, "Le fichier de pagination est insuffisant. Error loading cublas64_13.dll"),
    RuntimeError("bad allocation"),
]
GPU = [
    RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB."),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    RuntimeError("Cuda error: 2[cudaMalloc(&m_gpuPtr, bytes);]"),
    RuntimeError("gpu_memory.h:563 cuMemCreate(&m_handles.back(), n, &prop, 0) failed: CUDA_ERROR_OUT_OF_MEMORY"),
    RuntimeError("Could not allocate memory: gpu_memory.h:123 cudaMalloc(&rawptr, n_bytes) failed: out of memory"),
]


@pytest.mark.parametrize("error", MACHINE + GPU, ids=repr)
def test_a_lack_of_memory_is_named_with_its_place(error):
    assert is_out_of_memory(error)
    assert explain(error).startswith("This machine ran out" if error in MACHINE else "The GPU ran out")


def test_windows_users_are_told_of_the_paging_file(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert "paging file" in explain(MemoryError())


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA error: an illegal memory access was encountered"),
        FileNotFoundError(errno.ENOENT, "No such file or directory", "out of memory.png"),
        OrbitmeshError("not enough memory.png is blank."),
    ],
    ids=repr,
)
def test_other_failures_are_not_taken_for_it(error):
    assert not is_out_of_memory(error)
    assert "ran out" not in (explain(error) or "")
