"""Search in PyTorch, for every model and option."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from onmtlite.checkpoint.shortlist import Shortlist
from onmtlite.data.collation import collate_sources
from onmtlite.data.lexicon import Example
from onmtlite.inference.engine import Item
from onmtlite.inference.scorer import EnsembleScorer, ModelScorer
from onmtlite.inference.shortlist_search import search_among
from onmtlite.inference.streams import map_on_streams
from onmtlite.search.base import BetweenSteps, Candidate, Request, SearchOptions
from onmtlite.search.beam import beam_search


@dataclass(frozen=True)
class NativeEngine:
    scorer: ModelScorer | EnsembleScorer
    device: torch.device
    shortlist: Shortlist | None = None
    longest_source = None

    def check(self, options: SearchOptions) -> None:
        """It follows every option."""

    def search(
        self,
        examples: Sequence[Example],
        requests: Sequence[Request],
        options: SearchOptions,
        scores: bool,
        between_steps: BetweenSteps | None,
    ) -> list[list[Candidate]]:
        src = collate_sources(examples, self.device)
        if self.shortlist is None:
            return beam_search(self.scorer, src, options, requests, between_steps)
        candidates = self.shortlist.candidates(np.concatenate([example.word_ids for example in examples]))
        return search_among(candidates, self.scorer, src, options, requests, between_steps)

    def map(self, work: Callable[[Item], int], batches: Sequence[Item]) -> Iterator[int]:
        return map_on_streams(work, batches, self.device)
