"""A model, or an ensemble of them, as search and reports see it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from pydantic import Field
from torch import Tensor

from onmtlite.batch import Batch, Source
from onmtlite.inference.ctc import CtcPrefixScorer
from onmtlite.models.seq2seq import Seq2Seq, StepState
from onmtlite.options import Options
from onmtlite.search.base import SearchOptions
from onmtlite.search.beam import beam_search
from onmtlite.vocab import UNK

DEFAULT_CTC_WEIGHT = 0.3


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

    def start(self, src: Source, attention: bool) -> ModelState:
        model, memory = self.model, self.model.encode(src)
        ctc = (
            CtcPrefixScorer(model.ctc(memory.states), memory.layout)
            if model.ctc and self.ctc_weight
            else None
        )
        return ModelState(
            model.start(memory, src, attention), ctc, ~memory.layout.mask if attention else None
        )

    def step(self, tokens: Tensor, position: int, state: ModelState) -> tuple[Tensor, Tensor | None]:
        log_probs, decoded = self.model.step(tokens, position, state.steps)
        if state.ctc:
            by_ctc = _widened(state.ctc.step(self.model.readable(tokens), position), log_probs)
            log_probs = (1 - self.ctc_weight) * log_probs + self.ctc_weight * by_ctc.to(log_probs.dtype)
        if state.padding is None or decoded.attention is None:
            return log_probs, None
        padding = state.padding.repeat_interleave(len(tokens) // len(state.padding), dim=0)
        return log_probs, decoded.attention.masked_fill(padding, torch.nan)

    def read(self, batch: Batch, attention: bool = False) -> Reading:
        log_probs, decoded = self.model.score(batch, attention)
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

    def start(self, src: Source, attention: bool) -> EnsembleState:
        return EnsembleState([member.start(src, attention) for member in self.members])

    def step(self, tokens: Tensor, position: int, state: EnsembleState) -> tuple[Tensor, Tensor | None]:
        steps = [
            member.step(tokens, position, own)
            for member, own in zip(self.members, state.members, strict=True)
        ]
        widest = max((log_probs for log_probs, _ in steps), key=lambda log_probs: log_probs.shape[1])
        combined = self._combine([_widened(log_probs, widest) for log_probs, _ in steps])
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


def _widened(log_probs: Tensor, copying: Tensor) -> Tensor:
    """To a scorer that cannot copy, every word that `copying` can copy is <unk>."""
    vocab_size = log_probs.shape[1]
    if vocab_size == copying.shape[1]:
        return log_probs
    copied = torch.where(copying[:, vocab_size:].isfinite(), log_probs[:, UNK, None], -torch.inf)
    return torch.cat([log_probs, copied], dim=1)


def greedy_ids(model: Seq2Seq, src: Source) -> list[list[int]]:
    found = beam_search(ModelScorer(model), src, SearchOptions(beam_size=1))
    return [hypotheses[0].ids if hypotheses else [] for hypotheses in found]
