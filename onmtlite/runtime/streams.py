"""Several batches at once. Cores that each have a batch beat cores that share every small operation."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Self, TypeVar

import torch

MOST_STREAMS = 4  # more would queue for Python's lock

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def stream_count(device: torch.device) -> int:
    """As many as can have equal shares of torch's threads."""
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    return max(count for count in range(1, MOST_STREAMS + 1) if threads % count == 0)


def use_threads(count: int) -> None:
    """Give the calling thread so many of torch's."""
    torch.get_num_threads()  # a thread's first use sets it to the default, which must not come later
    torch.set_num_threads(count)


class Streams:
    """A context manager: threads that divide torch's own threads between them."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._threads = torch.get_num_threads()
        self._pool = ThreadPoolExecutor(
            count, initializer=use_threads, initargs=(max(self._threads // count, 1),)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._threads)  # it is also the default of threads that start later

    def map(self, work: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
        return map(work, items) if self.count == 1 else self._pool.map(work, items)

    def gather(self, work: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
        """As `map`, but no thread is still at work when it returns or raises."""
        futures = [self._pool.submit(work, item) for item in items]
        wait(futures)
        try:
            return [future.result() for future in futures]
        finally:
            futures.clear()  # a failed one holds its traceback, and with it the tensors of its frames
