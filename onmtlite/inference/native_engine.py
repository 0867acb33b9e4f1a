"""Search in PyTorch, for every model and option."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from threading import Lock

import torch

from onmtlite.checkpoint.shortlist import Shortlist
from onmtlite.inference.engine import Item, SourceBatch
from onmtlite.inference.shortlist_search import search_among
from onmtlite.runtime.streams import Streams, stream_count
from onmtlite.search.base import BetweenSteps, Candidate, Request, SearchOptions
from onmtlite.search.beam import beam_search

_dividing = Lock()  # torch's threads are the whole process's, so one caller at a time may divide them


@dataclass(frozen=True)
class NativeEngine:
    device: torch.device
    shortlist: Shortlist | None = None
    longest_source = None
    idle_options = ()

    def check(self, options: SearchOptions) -> None:
        """It follows every option."""

    def search(
        self,
        sources: SourceBatch,
        requests: Sequence[Request],
        options: SearchOptions,
        scores: bool,
        between_steps: BetweenSteps | None,
    ) -> list[list[Candidate]]:
        src, scorer = sources.encoded()
        if self.shortlist is None:
            return beam_search(scorer, src, options, requests, between_steps)
        allowed = self.shortlist.candidates(sources.word_ids)
        return search_among(allowed, scorer, src, options, requests, between_steps)

    def map(self, work: Callable[[Item], int], batches: Sequence[Item]) -> Iterator[int]:
        """On several streams, if there are batches enough to keep them busy."""
        count = stream_count(self.device)
        if count == 1 or len(batches) < 2 * count or not _dividing.acquire(blocking=False):
            yield from map(work, batches)
            return
        try:
            with Streams(count) as streams:
                yield from streams.map(work, batches)
        finally:
            _dividing.release()
