"""How the next tokens are chosen: the best ones, or at random."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from onmtlite.search.base import Request, SearchOptions

_BLOCK = 64

# For each new hypothesis [B, beams]: its total log-probability, the row that it extends, and its token.
Chosen = tuple[np.ndarray, np.ndarray, np.ndarray]


def choose_best(log_probs: Tensor, totals: np.ndarray, charges: np.ndarray | float, beams: int) -> Chosen:
    """The best extensions [R, V] of each sentence's rows [B, rows], ranked after subtracting `charges`."""
    (sentences, rows_each), vocab_size = totals.shape, log_probs.shape[1]
    charges = np.broadcast_to(np.asarray(charges, np.float32), totals.shape)
    candidates = log_probs.add_(torch.from_numpy(totals - charges).to(log_probs.device).view(-1, 1))
    best, choices = (
        x.cpu().numpy() for x in top_k(candidates.view(sentences, -1), min(beams, rows_each * vocab_size))
    )
    parents = choices // vocab_size + np.arange(sentences)[:, None] * rows_each
    return best + charges.ravel()[parents], parents, choices % vocab_size


class Sampler:
    def __init__(self, options: SearchOptions, requests: Sequence[Request]) -> None:
        self._options = options
        self._generators = [
            np.random.default_rng(None if options.seed < 0 else [options.seed, request.number])
            for request in requests
        ]

    def choose(self, log_probs: Tensor, totals: np.ndarray, sentences: np.ndarray) -> Chosen:
        """Each row draws its own next token. At the start, a sentence's one row draws for all its beams."""
        beams, rows_each = self._options.beams, totals.shape[1]
        uniform = np.stack([self._generators[sentence].random(beams) for sentence in sentences])
        probs, candidates = self._candidates(log_probs)
        cumulative = probs.double().cumsum(dim=1)
        targets = (
            torch.from_numpy(uniform).to(cumulative.device).view(len(cumulative), -1) * cumulative[:, -1:]
        )
        tokens = torch.searchsorted(cumulative, targets, right=True).clamp_(max=probs.shape[1] - 1)
        if candidates is not None:
            tokens = candidates.gather(1, tokens)
        gained, chosen = (x.cpu().numpy().reshape(-1, beams) for x in (log_probs.gather(1, tokens), tokens))
        parents = np.arange(totals.size).repeat(beams // rows_each).reshape(-1, beams)
        return totals + gained, parents, chosen

    def _candidates(self, log_probs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Unnormalised probabilities, and their tokens unless they are in the vocabulary's order."""
        k, p, tokens = self._options.random_sampling_topk, self._options.random_sampling_topp, None
        tempered = log_probs / self._options.random_sampling_temp
        probs = tempered.softmax(dim=1)
        if epsilon := self._options.random_sampling_epsilon:
            # No more tokens than this can reach epsilon.
            k = min(k if k > 0 else probs.shape[1], int(1 / epsilon))
            probs = probs * (probs >= probs.amax(dim=1, keepdim=True).clamp(max=epsilon))
        if k > 0:
            probs, tokens = top_k(probs, min(k, probs.shape[1]))
        elif p:
            probs, tokens = probs.sort(dim=1, descending=True)
        return probs * (probs.cumsum(dim=1) - probs < p) if p else probs, tokens


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As `scores.topk(k)` on [R, V], which a CPU does an element at a time.

    The k largest entries lie in the k blocks with the largest maxima, and maxima are vectorised.
    """
    rows, size = scores.shape
    if k == 1 and scores.is_cpu and scores.dtype == torch.float32:  # NumPy's is vectorised
        columns = torch.from_numpy(scores.numpy(force=True).argmax(axis=1, keepdims=True))
        return scores.gather(1, columns), columns
    if not scores.is_cpu or size < 4 * k * _BLOCK:
        return scores.topk(k)
    chosen = scores.unfold(1, _BLOCK, _BLOCK).amax(dim=2).topk(k).indices  # [R, k]
    leftover = torch.arange(size - size % _BLOCK, size).expand(rows, -1)
    columns = torch.cat([(chosen[..., None] * _BLOCK + torch.arange(_BLOCK)).flatten(1), leftover], dim=1)
    best, places = scores.gather(1, columns).topk(k)
    return best, columns.gather(1, places)
