"""Going on with smaller batches when memory runs out."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

Item = TypeVar("Item")

# torch has an exception class only for its own GPU allocator. These come from the CPU's, cuBLAS and cuDNN.
_NO_MEMORY = (
    "DefaultCPUAllocator",
    "_STATUS_ALLOC_FAILED",
    "_ALLOCATION_FAILED",
    "CUDA error: out of memory",
)


def is_out_of_memory(error: BaseException) -> bool:
    is_typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return is_typed or any(sign in str(error) for sign in _NO_MEMORY)


def runs_out_of_memory(work: Callable[[Item], object], argument: Item) -> bool:
    """Do the work. On return, whatever a failed attempt had allocated is free again."""
    try:
        work(argument)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        return True
    return False


def retry_in_halves(work: Callable[[Sequence[Item]], object], items: Sequence[Item]) -> list[Item]:
    """Do the work on all items, in halves wherever memory runs out. Returns those that do not fit alone.

    `work` must change nothing that lasts before its last allocation.
    """
    if not runs_out_of_memory(work, items):
        return []
    half = len(items) // 2
    return (
        [*retry_in_halves(work, items[:half]), *retry_in_halves(work, items[half:])] if half else list(items)
    )
