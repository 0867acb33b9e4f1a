"""What search needs from a model, what it returns, and its options."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

import numpy as np
from pydantic import Field, model_validator
from torch import Tensor

from onmtlite.batch import Source, State
from onmtlite.options import Options
from onmtlite.vocab import SpecialIds

# Called before each step of a search. It may block, to pause the search, or raise, to cancel it.
BetweenSteps = Callable[[], object]


class SamplingOptions(Options):
    """Sampling: -beam_size independent samples instead of a search, of which the -n_best are kept."""

    random_sampling_topk: int = Field(0, ge=-1, description="Sample among the K likeliest tokens; -1 is all.")
    random_sampling_topp: float = Field(
        0.0, ge=0, le=1, description="Sample among the fewest likeliest tokens that hold this probability."
    )
    random_sampling_epsilon: float = Field(
        0.0, ge=0, lt=1, description="Sample among the tokens of at least this probability, or the likeliest."
    )
    random_sampling_temp: float = Field(1.0, gt=0, description="The sampling temperature.")
    seed: int = Field(-1, ge=-1, description="Seed of the samples; -1 draws one.")

    @property
    def samples(self) -> bool:
        has_cutoff = self.random_sampling_topp > 0 or self.random_sampling_epsilon > 0
        return self.random_sampling_topk not in (0, 1) or has_cutoff


class SearchOptions(SamplingOptions):
    """Search."""

    beam_size: int = Field(
        5, gt=0, le=10000, description="Hypotheses kept for a sentence; 1 is greedy search."
    )
    beam_style: Literal["opennmt", "transformers"] = Field(
        "opennmt", description="Whose rules end a beam search and count lengths; a pretrained model sets it."
    )
    beam_early_stopping: bool = Field(
        False, description="With -beam_style transformers: end as soon as -beam_size hypotheses have ended."
    )
    n_best: int = Field(1, gt=0, le=10000, description="Outputs for each input; widens a smaller beam.")
    min_length: int = Field(0, ge=0, description="Fewest tokens in an output.")
    max_length: int = Field(250, gt=0, description="Most tokens in an output. Every cut is reported.")
    max_length_ratio: float = Field(
        0.0, ge=0, description="If positive, also cut each output at its source's length × this + 5."
    )
    force_eos: bool = Field(False, description="At the length cap, the last token is always the end token.")
    length_penalty: Literal["none", "wu", "avg"] = Field(
        "avg", description="Divide the log-probability by 1, ((5 + L) / 6)^alpha or L^alpha; L is the length."
    )
    alpha: float | None = Field(
        None, ge=0, le=10, description="The length penalty's exponent; by default 1 for avg and 0 for wu."
    )
    coverage_penalty: Literal["none", "wu", "summary"] = Field(
        "none", description="Charge for source positions attended to less than once (wu) or more (summary)."
    )
    beta: float = Field(0.0, ge=0, description="The weight of the coverage penalty.")
    stepwise_penalty: bool = Field(
        False, description="Apply the coverage penalty at each step, not only at the end."
    )
    ban_unk_token: bool = Field(False, description="Never output <unk>.")
    block_ngram_repeat: int = Field(
        0, ge=0, description="Let no run of this many tokens occur twice; 0 is off."
    )
    ignore_when_blocking: list[str] = Field([], description="Runs that hold one of these tokens may repeat.")
    renormalize_logits: bool = Field(False, description="Give a banned token's probability to the others.")

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.min_length > self.max_length:
            raise ValueError(f"-min_length {self.min_length} is above -max_length {self.max_length}")
        if self.length_penalty == "none" and self.alpha:
            raise ValueError("-alpha needs -length_penalty wu or avg")
        return self

    @property
    def beams(self) -> int:
        return max(self.beam_size, self.n_best)

    @property
    def refills_beam(self) -> bool:
        """Whether the next best hypothesis takes the place of one that ends."""
        return self.beam_style == "transformers" and self.beams > 1 and not self.samples

    @property
    def charges_coverage(self) -> bool:
        return self.coverage_penalty != "none" and self.beta > 0

    def idle(self) -> set[str]:
        idle = set() if self.samples else {"random_sampling_temp", "seed"}
        if not self.charges_coverage:
            idle |= {"stepwise_penalty", "beta", "coverage_penalty"}
        if self.samples:
            idle.add("stepwise_penalty")
        if not self.refills_beam:
            idle.add("beam_early_stopping")
        if not self.block_ngram_repeat:
            idle.add("ignore_when_blocking")
        return idle

    def length_divisor(self, generated: int) -> float:
        """For an output of this many tokens, `</s>` included. OpenNMT counts `<s>` as well."""
        length = generated + (self.beam_style == "opennmt")
        if self.length_penalty == "wu":
            return ((5 + length) / 6) ** (self.alpha or 0)
        return length ** (1 if self.alpha is None else self.alpha) if self.length_penalty == "avg" else 1

    def length_caps(self, source_lengths: np.ndarray, requests: Sequence["Request"]) -> np.ndarray:
        """[B]: each sentence's own, so that its neighbours change nothing."""
        if not self.max_length_ratio:
            return np.full(len(source_lengths), self.max_length)
        caps = np.maximum(source_lengths * self.max_length_ratio, [len(own.prefix) for own in requests]) + 5
        return caps.clip(self.min_length, self.max_length).astype(np.int64)


@dataclass(frozen=True)
class Request:
    """What search must know of one sentence besides its source."""

    number: int = 0  # with the seed it decides the samples, which so do not depend on the batch
    prefix: tuple[int, ...] = ()  # the output must start with these
    repeatable: tuple[int, ...] = ()  # the ids of -ignore_when_blocking
    unscored: int = 0  # so many of the prefix's tokens, such as a language tag, are given and cost nothing


@dataclass(frozen=True)
class Candidate:
    """A finished hypothesis."""

    ids: list[int]  # without </s>
    log_prob: float
    score: float  # with the length and coverage penalties
    was_cut: bool  # by the length cap


class Scorer(Protocol):
    @property
    def specials(self) -> SpecialIds:
        """Of the target vocabulary."""

    def start(self, src: Source, attention: bool) -> State:
        """Encode the source. The state has one row for each sentence."""

    def step(self, tokens: Tensor, position: int, state: Any) -> tuple[Tensor, Tensor | None]:
        """Each row's last token [R] → log-probabilities of the next [R, V], which search may overwrite.

        If `start` asked for it, also the attention [R, S], with NaN in the padding.
        """
