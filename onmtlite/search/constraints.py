"""Which tokens a hypothesis may not take next."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from onmtlite.search.base import Request, SearchOptions
from onmtlite.vocab import SpecialIds

_UNLIKELY = -100.0  # a forced token that the model rules out must still leave its hypothesis alive


class Constraints:
    def __init__(
        self,
        options: SearchOptions,
        specials: SpecialIds,
        requests: Sequence[Request],
        caps: np.ndarray,
        device: torch.device,
    ) -> None:
        self._options, self._eos, self._caps = options, specials.eos, caps
        banned = [specials.eos, *specials.never_output, *[specials.unk] * options.ban_unk_token]
        self._banned = torch.tensor(banned, device=device)  # the first only below -min_length
        self._prefixes = _table([request.prefix for request in requests])
        self._repeatable = _table([request.repeatable for request in requests])
        self._unscored = np.array([request.unscored for request in requests])

    def apply(self, log_probs: Tensor, generated: np.ndarray, sentences: np.ndarray) -> None:
        """Set banned entries of [R, V] to -inf, given each row's tokens [R, t] and its sentence [R]."""
        options, position = self._options, generated.shape[1]
        must_end = options.force_eos & (self._caps[sentences] == position + 1)
        forced = self._prefixes[sentences, min(position, self._prefixes.shape[1] - 1)]
        forced[must_end] = self._eos
        if len(rows := np.flatnonzero(forced >= 0)):
            kept = log_probs[rows, forced[rows]].clamp(min=_UNLIKELY)
            kept[np.flatnonzero((must_end | (position < self._unscored[sentences]))[rows])] = 0
        log_probs.index_fill_(
            1, self._banned if position < options.min_length else self._banned[1:], -torch.inf
        )
        if 0 < options.block_ngram_repeat <= position:
            log_probs[self._repeats(generated, sentences)] = -torch.inf
        if options.renormalize_logits:
            log_probs -= log_probs.logsumexp(dim=1, keepdim=True).nan_to_num_(neginf=0)
        if len(rows):
            log_probs[rows] = -torch.inf
            log_probs[rows, forced[rows]] = kept

    def _repeats(self, generated: np.ndarray, sentences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows and tokens that would complete a run for the second time."""
        size = self._options.block_ngram_repeat
        runs = sliding_window_view(generated, size, axis=1)  # [R, runs, size]
        begun_again = (runs[..., :-1] == runs[:, -1:, 1:]).all(axis=2)
        may_repeat = (runs[..., None] == self._repeatable[sentences, None, None]).any(axis=(2, 3))
        rows, earlier = (begun_again & ~may_repeat).nonzero()
        return rows, runs[rows, earlier, -1]


def _table(rows: Sequence[Sequence[int]]) -> np.ndarray:
    """Padded with -1, of which each row has at least one."""
    width = max(map(len, rows)) + 1
    return np.array([[*row, *[-1] * (width - len(row))] for row in rows])
