"""A model, or an ensemble of them, as search and reports see it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from onmtlite.batch import Batch, Images, Layout, Memory, Source
from onmtlite.data.lexicon import Example
from onmtlite.inference.ctc import CtcPrefixScorer, positions_needed
from onmtlite.models.front_ends.base import FrontEnd
from onmtlite.models.front_ends.whisper import WhisperFrontEnd
from onmtlite.models.seq2seq import Seq2Seq, StepState
from onmtlite.options import Options
from onmtlite.search.base import Request, SearchOptions
from onmtlite.search.beam import beam_search
from onmtlite.vocab import SpecialIds

DEFAULT_CTC_WEIGHT = 0.3

_FRAMES_AT_ONCE = 3000


class EnsembleOptions(Options):
    """Scoring."""

    avg_raw_probs: bool = Field(
        False, description="Average an ensemble's probabilities, not their logarithms."
    )


class CtcOptions(Options):
    """Scoring."""

    ctc_weight: float = Field(
        DEFAULT_CTC_WEIGHT,
        ge=0,
        lt=1,
        description="For a model trained with -lambda_ctc: CTC's share in search.",
    )


@dataclass
class ModelState:
    steps: StepState
    ctc: CtcPrefixScorer | None
    padding: Tensor | None  # [B, S], if attention is wanted

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.steps.select(rows, sentences)
        if self.ctc:
            self.ctc.select(rows, sentences)
        if self.padding is not None and sentences is not None:
            self.padding = self.padding[sentences]


@dataclass(frozen=True)
class Reading:
    """What a model makes of given targets."""

    log_probs: Tensor  # [N]
    attention: Tensor | None  # [N, S]
    alignment: Tensor | None


@dataclass(frozen=True)
class ModelScorer:
    model: Seq2Seq
    ctc_weight: float = DEFAULT_CTC_WEIGHT  # if the model has a CTC output
    memory: Memory | None = None  # set by `having_read`

    @property
    def members(self) -> Sequence["ModelScorer"]:
        return [self]

    @property
    def specials(self) -> SpecialIds:
        return self.model.specials

    @property
    def longest_output(self) -> int | None:
        """The start token takes one of the model's positions."""
        return self.model.max_target_length and self.model.max_target_length - 1

    def grid(self, example: Example) -> tuple[int, int]:
        """The rows and columns of the positions that the model cuts a source into."""
        front_end = self.model.src_embeddings
        return (
            front_end.grid(*example.src.shape[1:]) if isinstance(front_end, FrontEnd) else (1, example.length)
        )

    def fills_source(self, ids: Sequence[int], example: Example) -> bool:
        """Whether CTC took part in the search, and had no position left for a longer output."""
        uses_ctc = bool(self.model.ctc and self.ctc_weight)
        return uses_ctc and positions_needed(ids) >= math.prod(self.grid(example))

    def having_read(self, src: Source) -> Self:
        """A scorer for these sources alone, which does not encode them again."""
        return replace(self, memory=_encoded(self.model, src))

    def start(self, src: Source, attention: bool) -> ModelState:
        model, memory = self.model, self.memory or self.model.encode(src)
        ctc = (
            CtcPrefixScorer(model.ctc(memory.states), memory.layout, self.specials)
            if model.ctc and self.ctc_weight
            else None
        )
        return ModelState(
            model.start(memory, src, attention), ctc, ~memory.layout.mask if attention else None
        )

    def step(self, tokens: Tensor, position: int, state: ModelState) -> tuple[Tensor, Tensor | None]:
        log_probs, decoded = self.model.step(tokens, position, state.steps)
        if state.ctc:
            by_ctc = _widened(
                state.ctc.step(self.model.readable(tokens), position), log_probs, self.specials.unk
            )
            log_probs = (1 - self.ctc_weight) * log_probs + self.ctc_weight * by_ctc.to(log_probs.dtype)
        if state.padding is None or decoded.attention is None:
            return log_probs, None
        padding = state.padding.repeat_interleave(len(tokens) // len(state.padding), dim=0)
        return log_probs, decoded.attention.masked_fill(padding, torch.nan)

    def read(self, batch: Batch, attention: bool = False) -> Reading:
        memory, generator = self.memory or self.model.encode(batch.src), self.model.generator
        decoded = self.model.decode(memory, batch.tgt_in, attention)
        log_probs = generator.target_log_probs(decoded, batch, generator.start(memory, batch.src))
        return Reading(log_probs, decoded.attention, decoded.aligning)


@dataclass(frozen=True)
class EnsembleState:
    members: list[ModelState]

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        for member in self.members:
            member.select(rows, sentences)


@dataclass(frozen=True)
class EnsembleScorer:
    members: Sequence[ModelScorer]
    average_probs: bool  # rather than log-probabilities

    @property
    def specials(self) -> SpecialIds:
        return self.members[0].specials

    def having_read(self, src: Source) -> Self:
        return replace(self, members=[member.having_read(src) for member in self.members])

    def start(self, src: Source, attention: bool) -> EnsembleState:
        return EnsembleState([member.start(src, attention) for member in self.members])

    def step(self, tokens: Tensor, position: int, state: EnsembleState) -> tuple[Tensor, Tensor | None]:
        steps = [
            member.step(tokens, position, own)
            for member, own in zip(self.members, state.members, strict=True)
        ]
        widest = max((log_probs for log_probs, _ in steps), key=lambda log_probs: log_probs.shape[1])
        combined = self._combine([_widened(log_probs, widest, self.specials.unk) for log_probs, _ in steps])
        return combined, self._mean_attention([attention for _, attention in steps])

    def read(self, batch: Batch, attention: bool = False) -> Reading:
        readings = [member.read(batch, attention) for member in self.members]
        return Reading(
            self._combine([reading.log_probs for reading in readings]),
            self._mean_attention([reading.attention for reading in readings]),
            self._mean_attention([reading.alignment for reading in readings]),
        )

    def _combine(self, log_probs: list[Tensor]) -> Tensor:
        stacked = torch.stack(log_probs)
        return (
            stacked.logsumexp(dim=0) - math.log(len(stacked)) if self.average_probs else stacked.mean(dim=0)
        )

    def _mean_attention(self, attentions: list[Tensor | None]) -> Tensor | None:
        """Of the members that cut the source into the same positions as the first does."""
        cuts = [getattr(member.model.src_embeddings, "strides", None) for member in self.members]
        alike = [
            each for each, cut in zip(attentions, cuts, strict=True) if each is not None and cut == cuts[0]
        ]
        return torch.stack(alike).mean(dim=0) if alike else None


def _encoded(model: Seq2Seq, src: Source) -> Memory:
    """On a CPU, Whisper's encoder takes few clips at a time: a batch's activations would leave the cache."""
    if not (
        isinstance(src, Images) and isinstance(model.src_embeddings, WhisperFrontEnd) and src.data.is_cpu
    ):
        return model.encode(src)
    size = max(_FRAMES_AT_ONCE // src.layout.longest, 1)
    parts = [model.encode(src.part(slice(at, at + size))) for at in range(0, src.layout.sequences, size)]
    layout = Layout(np.concatenate([own.layout.host_lengths for own in parts]), src.layout.device)
    return Memory(torch.cat([own.states for own in parts]), layout)


def _widened(log_probs: Tensor, copying: Tensor, unk: int) -> Tensor:
    """To a scorer that cannot copy, every word that `copying` can copy is <unk>."""
    vocab_size = log_probs.shape[1]
    if vocab_size == copying.shape[1]:
        return log_probs
    copied = torch.where(copying[:, vocab_size:].isfinite(), log_probs[:, unk, None], -torch.inf)
    return torch.cat([log_probs, copied], dim=1)


def greedy_ids(model: Seq2Seq, src: Source, forced_start: tuple[int, ...] = ()) -> list[list[int]]:
    scorer, usual = ModelScorer(model), SearchOptions().max_length
    options = SearchOptions(beam_size=1, max_length=min(usual, scorer.longest_output or usual))
    found = beam_search(scorer, src, options, [Request(prefix=forced_start)] * src.layout.sequences)
    return [candidates[0].ids if candidates else [] for candidates in found]
