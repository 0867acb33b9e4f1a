"""Decoding several batches at once."""

from collections.abc import Callable, Iterator, Sequence
from threading import Lock

import torch

from onmtlite.runtime.streams import Item, Outcome, Streams, stream_count

_dividing = Lock()  # torch's threads are the whole process's, so one caller at a time may divide them


def map_on_streams(
    work: Callable[[Item], Outcome], items: Sequence[Item], device: torch.device
) -> Iterator[Outcome]:
    """As `map`, side by side if there are items enough to keep the streams busy."""
    count = stream_count(device)
    if count == 1 or len(items) < 2 * count or not _dividing.acquire(blocking=False):
        yield from map(work, items)
        return
    try:
        with Streams(count) as streams:
            yield from streams.map(work, items)
    finally:
        _dividing.release()
