"""What the translator needs from whatever runs the search, and the options that choose it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, Protocol, TypeVar

import numpy as np
import torch
from pydantic import Field

from onmtlite.batch import Source
from onmtlite.data.lexicon import Example, Lexicon
from onmtlite.inference.scorer import EnsembleScorer, ModelScorer
from onmtlite.options import Options
from onmtlite.search.base import BetweenSteps, Candidate, Request, SearchOptions

Item = TypeVar("Item")


class EngineOptions(Options):
    """Engine."""

    engine: Literal["native", "ctranslate2", "auto"] = Field(
        "native",
        description="What runs the search. ctranslate2 is an extra, for Transformers only; auto takes it "
        "where the model and the options allow.",
    )
    compute_type: Literal["float32", "int8", "float16", "bfloat16", "int8_float16"] = Field(
        "float32", description="The arithmetic of the matmuls; on a CPU, int8 is the fastest."
    )
    shortlist: bool = Field(
        False, description="Score only the tokens that the checkpoint's shortlist gives for each batch."
    )


class SourceBatch:
    """Search, attention and gold scores share one pass of the encoder, which runs when the first asks."""

    def __init__(
        self,
        examples: Sequence[Example],
        lexicon: Lexicon,
        scorer: ModelScorer | EnsembleScorer,
        device: torch.device,
    ) -> None:
        self.examples, self.lexicon, self._scorer, self._device = examples, lexicon, scorer, device
        self._unread = scorer
        self._src: Source | None = None

    @property
    def word_ids(self) -> np.ndarray:
        return np.concatenate([example.word_ids for example in self.examples])

    def part(self, places: Sequence[int]) -> "SourceBatch":
        if len(places) == len(self.examples):
            return self
        return SourceBatch([self.examples[own] for own in places], self.lexicon, self._unread, self._device)

    def encoded(self) -> tuple[Source, ModelScorer | EnsembleScorer]:
        """The sources as tensors, and a scorer that has read them."""
        if self._src is None:
            self._src = self.lexicon.src.collate(self.examples, self._device)
            self._scorer = self._scorer.having_read(self._src)
        return self._src, self._scorer


class Engine(Protocol):
    @property
    def longest_source(self) -> int | None:
        """In tokens, if memory is not the only limit."""

    @property
    def idle_options(self) -> tuple[str, ...]:
        """The search options that have no effect on it."""

    def check(self, options: SearchOptions) -> None:
        """Refuse what `search` cannot follow."""

    def search(
        self,
        sources: SourceBatch,
        requests: Sequence[Request],
        options: SearchOptions,
        scores: bool,
        between_steps: BetweenSteps | None,
    ) -> list[list[Candidate]]:
        """Up to `n_best` candidates for each source, best first. Without `scores`, theirs may be NaN."""

    def map(self, work: Callable[[Item], int], batches: Sequence[Item]) -> Iterator[int]:
        """As `map`, on as many batches at once as keep the engine busy."""
