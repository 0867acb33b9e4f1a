"""Choosing where to compute, and setting the process up for it."""

import ctypes
import gc
import mmap
import os
import platform
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from onmtlite.errors import UserError
from onmtlite.runtime.memory import is_out_of_memory

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_LARGEST_REUSED = 32 << 20  # bytes; glibc's limit, above which each tensor is a fresh mapping


def pick_device(gpu: int | None, flag: str, activate: bool = True) -> torch.device:
    """The CPU, or the GPU with this index, which the user asked for with `flag`."""
    if gpu is None:
        return torch.device("cpu")
    visible = torch.cuda.device_count()
    if gpu >= visible:
        raise UserError(
            f"{flag} asks for GPU {gpu}, but PyTorch {torch.__version__} sees {visible} GPUs here. "
            f"Leave out {flag} to use the CPU."
        )
    if activate:
        _start_gpu(gpu)
    return torch.device("cuda", gpu)


def _start_gpu(gpu: int) -> None:
    """torch counts a GPU even if the driver is too old for its build, or that has no code for the card."""
    try:
        torch.cuda.set_device(gpu)
        torch.ones(1, device=torch.device("cuda", gpu)).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        if is_out_of_memory(error):
            raise UserError(f"GPU {gpu} has no free memory ({cause}).") from None
        raise UserError(
            f"PyTorch {torch.__version__} cannot use GPU {gpu} ({cause}). For a card such as the V100, or a "
            "driver older than 580, install PyTorch's wheel for CUDA 12.6 (cu126); see "
            "pytorch.org/get-started. To use the CPU, set CUDA_VISIBLE_DEVICES to nothing and ask for no GPU."
        ) from None


def has_fast_bf16(device: torch.device) -> bool:
    """Whether it has instructions for matmuls in bfloat16. Without them they are far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def has_fast_fp16(device: torch.device) -> bool:
    abilities = torch.cpu.get_capabilities()
    return device.type == "cuda" or any(map(abilities.get, ("avx512_fp16", "amx_fp16", "fp16_arith")))


def numpy_has_one_thread() -> bool:
    libraries = _numpy_blas().lib_controllers
    return bool(libraries) and all(library.num_threads == 1 for library in libraries)


@cache
def _numpy_blas() -> ThreadpoolController:
    """OpenBLAS with threads of its own. To limit a BLAS that is built on OpenMP would limit torch too."""
    return ThreadpoolController().select(internal_api="openblas").select(threading_layer="pthreads")


def return_memory() -> None:
    """Give the system what is no longer used, which a tuned process would keep."""
    gc.collect()
    torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def on_huge_pages(empty: torch.Tensor) -> torch.Tensor:
    """For a new tensor, such as an embedding's gradient, whose page faults would cost as much as a matmul."""
    if empty.is_cpu and empty.nbytes >= _LARGEST_REUSED and hasattr(mmap, "MADV_HUGEPAGE"):
        start = empty.data_ptr() - empty.data_ptr() % mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(empty.nbytes), mmap.MADV_HUGEPAGE)
    return empty


def tune_process() -> None:
    """Process-wide settings that make the CPU faster. Only a command's own process should call this."""
    torch.set_flush_denormal(True)
    _numpy_blas().limit(limits=1)
    _freeze_imports()
    limit_kernel_caches()
    if platform.libc_ver()[0] == "glibc":
        # By default every large tensor is a fresh mapping, whose pages fault in again at each step.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_ARENA_MAX, 1)  # a thread's own arena would hand its pages back after each step


@cache
def _freeze_imports() -> None:
    gc.freeze()  # or each full collection, and the exit, would walk through all of torch


def limit_kernel_caches() -> None:
    """oneDNN keeps a kernel for each shape, and packed batches seldom repeat one. Its caches hold 1024."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "64")
