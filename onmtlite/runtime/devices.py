"""Choosing where to compute, and setting the process up for it."""

import ctypes
import gc
import os
import platform
from threading import Event

import torch
from threadpoolctl import threadpool_limits

from onmtlite.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_tuned = Event()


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
        torch.cuda.set_device(gpu)
    return torch.device("cuda", gpu)


def has_fast_bf16(device: torch.device) -> bool:
    """Whether it has instructions for products in bfloat16. Without them they are far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def numpy_has_one_thread() -> bool:
    return _tuned.is_set()


def return_memory() -> None:
    """Give the system what is no longer used, which a tuned process would keep."""
    gc.collect()
    torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def tune_process() -> None:
    """Process-wide settings that make the CPU faster. Only a command's own process should call this."""
    torch.set_flush_denormal(True)
    if not _tuned.is_set():
        threadpool_limits(1, "blas")
        gc.freeze()  # or each full collection, and the exit, would walk through all of torch
        _tuned.set()
    limit_kernel_caches()
    if platform.libc_ver()[0] == "glibc":
        # By default every large tensor is a fresh mapping, whose pages fault in again at each step.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_ARENA_MAX, 1)  # a thread's own arena would hand its pages back after each step


def limit_kernel_caches() -> None:
    """oneDNN keeps a kernel for each shape, and packed batches seldom repeat one. Its caches hold 1024."""
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "64")
