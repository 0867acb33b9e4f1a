"""Decoding several batches at once."""

from collections.abc import Callable, Iterator, Sequence

import torch

from onmtlite.streams import Item, Outcome, Streams, stream_count


def map_on_streams(
    work: Callable[[Item], Outcome], items: Sequence[Item], device: torch.device
) -> Iterator[Outcome]:
    """As `map`, side by side if there are items enough to keep the streams busy."""
    count = stream_count(device)
    with Streams(count if len(items) >= 2 * count else 1) as streams:
        yield from streams.map(work, items)
