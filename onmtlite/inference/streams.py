"""Decoding several batches at once. A decoding step is too small for the cores to share it well."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

MOST_STREAMS = 4  # more would queue for Python's lock

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def map_on_streams(
    work: Callable[[Item], Outcome], items: Sequence[Item], device: torch.device
) -> Iterator[Outcome]:
    """As `map`, in threads that divide torch's own threads between them."""
    threads = torch.get_num_threads()
    streams = max(count for count in range(1, MOST_STREAMS + 1) if threads % count == 0)
    if device.type != "cpu" or streams == 1 or len(items) < 2 * streams:
        yield from map(work, items)
        return

    def on_share_of_threads(item: Item) -> Outcome:
        if torch.get_num_threads() != threads // streams:
            torch.set_num_threads(threads // streams)
        return work(item)

    pool = ThreadPoolExecutor(streams)
    try:
        yield from pool.map(on_share_of_threads, items)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # it is also the default of threads that start later
