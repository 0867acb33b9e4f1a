"""Scoring prefixes by a model's CTC output (Watanabe et al. 2017).

CTC reads the source once, in order, so it keeps an attention decoder from skipping or repeating parts.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from onmtlite.batch import Layout
from onmtlite.vocab import SpecialIds

_IMPOSSIBLE = -1e5  # finite, so that differences stay defined


class CtcPrefixScorer:
    """Both a scorer and its `State`. It works in float64, as it subtracts long running sums."""

    def __init__(self, logits: Tensor, layout: Layout, specials: SpecialIds) -> None:
        self._blank, self._eos = specials.pad, specials.eos
        self._probs = layout.pad(logits.softmax(dim=1, dtype=torch.float64))  # [B, S, V]
        self._lengths = layout.lengths
        # For each row and each n from 0 to S: the log-probability that the first n positions spell the row's
        # prefix, and end in a blank or in the prefix's last token.
        self._in_blank = F.pad(_log(self._probs[..., self._blank]).cumsum(dim=1), (1, 0))
        self._in_token = torch.full_like(self._in_blank, _IMPOSSIBLE)
        self._starts = self._in_blank[:, :0]  # [R, V]: that the output starts with the prefix and a token
        self._last = torch.full_like(layout.lengths, -1)

    def step(self, tokens: Tensor, position: int) -> Tensor:
        """Extend each row's prefix by its token, and return the log-probability [R, V] of each next one."""
        sentences = len(self._lengths)
        sentence = torch.arange(len(tokens), device=tokens.device) // (len(tokens) // sentences)
        so_far: Tensor | float = 0.0
        if position:
            so_far = self._starts.gather(1, tokens[:, None])
            token_log_probs = _log(self._probs[sentence, :, tokens])  # [R, S]
            self._extend(tokens, token_log_probs, sentence)
        either = torch.logaddexp(self._in_blank, self._in_token)
        real = torch.arange(either.shape[1] - 1, device=tokens.device) < self._lengths[sentence, None]
        before = either[:, :-1].masked_fill(~real, -torch.inf)
        peak = before.amax(dim=1, keepdim=True)
        starts = ((before - peak).exp().unflatten(0, (sentences, -1)) @ self._probs).flatten(
            0, 1
        ).log() + peak
        if position:  # the same token twice needs a blank in between
            again = self._in_blank[:, :-1] + token_log_probs
            starts.scatter_(
                1, tokens[:, None], again.masked_fill(~real, -torch.inf).logsumexp(dim=1, keepdim=True)
            )
        starts[:, self._eos] = either.gather(1, self._lengths[sentence, None])[:, 0]
        self._starts = starts.clamp_(min=_IMPOSSIBLE)
        return (self._starts - so_far).clamp_(max=0)

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._in_blank, self._in_token = self._in_blank[rows], self._in_token[rows]
        self._starts, self._last = self._starts[rows], self._last[rows]
        if sentences is not None:
            self._probs, self._lengths = self._probs[sentences], self._lengths[sentences]

    def _extend(self, tokens: Tensor, token_log_probs: Tensor, sentence: Tensor) -> None:
        either = torch.logaddexp(self._in_blank, self._in_token)
        entering = torch.where((tokens == self._last)[:, None], self._in_blank, either)
        self._in_token = _stay(entering, token_log_probs)
        self._in_blank = _stay(self._in_token, _log(self._probs[sentence, :, self._blank]))
        self._last = tokens


def positions_needed(ids: Sequence[int]) -> int:
    """The fewest source positions that can spell these tokens. CTC puts a blank between equal ones."""
    return len(ids) + sum(a == b for a, b in pairwise(ids))


def _log(probs: Tensor) -> Tensor:
    return probs.clamp(min=1e-300).log()


def _stay(entering: Tensor, log_probs: Tensor) -> Tensor:
    """Solve x[n + 1] = (x[n] + entering[n]) × p[n], in logarithms and without a loop."""
    running = log_probs.cumsum(dim=1)
    return F.pad(
        running + (entering[:, :-1] - running + log_probs).logcumsumexp(dim=1), (1, 0), value=_IMPOSSIBLE
    )
