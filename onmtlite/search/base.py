"""What search needs from a model, what it returns, and the rules that all its kinds share."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from onmtlite.batch import Packed, State
from onmtlite.options import Options
from onmtlite.vocab import BOS, EOS, PAD, UNK


class SearchOptions(Options):
    """Search."""

    beam_size: int = Field(
        5, gt=0, le=10000, description="Hypotheses kept for a sentence; 1 is greedy search."
    )
    n_best: int = Field(1, gt=0, le=10000, description="Outputs for each input; widens a smaller beam.")
    min_length: int = Field(0, ge=0, description="Fewest tokens in an output.")
    max_length: int = Field(250, gt=0, description="Most tokens in an output. Every cut is reported.")
    max_length_ratio: float = Field(
        0.0, ge=0, description="If positive, also cut each output at its source's length × this + 5."
    )
    length_penalty: Literal["none", "wu", "avg"] = Field(
        "avg", description="Divide the log-probability by 1, ((5 + L) / 6)^alpha or L^alpha; L is length + 1."
    )
    alpha: float | None = Field(
        None, ge=0, le=10, description="That exponent; by default 1 for avg and 0 for wu."
    )
    ban_unk_token: bool = Field(False, description="Never output <unk>.")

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

    def length_divisor(self, generated: int) -> float:
        """For an output of this many tokens, `</s>` included. OpenNMT counts `<s>` as well."""
        length = generated + 1
        if self.length_penalty == "wu":
            return ((5 + length) / 6) ** (self.alpha or 0)
        return length ** (1 if self.alpha is None else self.alpha) if self.length_penalty == "avg" else 1

    def length_caps(self, src: Packed) -> np.ndarray:
        """[B]: each sentence's own, so that its neighbours change nothing."""
        if not self.max_length_ratio:
            return np.full(src.layout.sequences, self.max_length)
        caps = src.layout.host_lengths * self.max_length_ratio + 5
        return caps.clip(self.min_length, self.max_length).astype(np.int64)

    def ban_tokens(self, log_probs: Tensor, generated: int) -> Tensor:
        banned = [PAD, BOS, *[UNK] * self.ban_unk_token, *[EOS] * (generated < self.min_length)]
        log_probs[:, banned] = -torch.inf
        return log_probs


@dataclass(frozen=True)
class Hypothesis:
    ids: list[int]  # without </s>
    log_prob: float
    score: float  # with the length penalty
    was_cut: bool  # by the length cap

    @classmethod
    def ending(cls, generated: list[int], log_prob: float, options: SearchOptions) -> Self:
        ended = generated[-1] == EOS
        score = log_prob / options.length_divisor(len(generated))
        return cls(generated[:-1] if ended else generated, log_prob, score, not ended)


class Scorer(Protocol):
    def start(self, src: Packed) -> State:
        """Encode the source. The state has one row for each sentence."""

    def step(self, tokens: Tensor, position: int, state: Any) -> Tensor:
        """Each row's last token [R] → log-probabilities of the next [R, V], which search may overwrite."""
