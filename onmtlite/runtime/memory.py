"""Going on with smaller batches when memory runs out."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

Item = TypeVar("Item")


def runs_out_of_memory(work: Callable[[Item], object], argument: Item) -> bool:
    """Do the work. On return, whatever a failed attempt had allocated is free again."""
    try:
        work(argument)
    except (torch.OutOfMemoryError, MemoryError):
        return True
    except RuntimeError as error:
        if "DefaultCPUAllocator" not in str(error):  # on a CPU, torch has no exception class for it
            raise
        return True
    return False


def in_pieces(work: Callable[[Sequence[Item]], object], items: Sequence[Item]) -> list[Item]:
    """Do the work on all items, in halves wherever memory runs out. Returns those that do not fit alone.

    `work` must change nothing that lasts before its last allocation.
    """
    if not runs_out_of_memory(work, items):
        return []
    half = len(items) // 2
    return [*in_pieces(work, items[:half]), *in_pieces(work, items[half:])] if half else list(items)
