"""How the next tokens are chosen: the best ones, or at random."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from onmtlite.runtime import kernels
from onmtlite.search.base import Request, SearchOptions

_MOST_FOR_KERNEL = 128  # it keeps the best by insertion

# For each new hypothesis [B, beams]: its total log-probability, the row that it extends, and its token.
Chosen = tuple[np.ndarray, np.ndarray, np.ndarray]


def choose_best(log_probs: Tensor, totals: np.ndarray, charges: np.ndarray | float, beams: int) -> Chosen:
    """The best extensions [R, V] of each sentence's rows [B, rows], ranked after subtracting `charges`."""
    (sentences, rows_each), vocab_size = totals.shape, log_probs.shape[1]
    charges = np.broadcast_to(np.asarray(charges, np.float32), totals.shape)
    so_far = torch.from_numpy(np.ascontiguousarray(totals - charges)).to(log_probs.device)
    found = top_k(log_probs.unflatten(0, totals.shape), min(beams, rows_each * vocab_size), so_far)
    best, choices = (x.cpu().numpy() for x in found)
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
            probs, tokens = top_k(probs[:, None], min(k, probs.shape[1]), probs.new_zeros(len(probs), 1))
        elif p:
            probs, tokens = probs.sort(dim=1, descending=True)
        return probs * (probs.cumsum(dim=1) - probs < p) if p else probs, tokens


def top_k(scores: Tensor, k: int, totals: Tensor) -> tuple[Tensor, Tensor]:
    """The k best of each sentence's scores [B, rows, V] plus its totals [B, rows], and their flat places."""
    if k > _MOST_FOR_KERNEL or not kernels.suit(scores, totals):
        return scores.add_(totals[..., None]).flatten(1).topk(k)
    sentences, rows, size = scores.shape
    best, places = scores.new_empty(sentences, k), torch.empty(sentences, k, dtype=torch.long)
    kernels.run("top_k", sentences, scores.numel(), scores.contiguous(), totals, best, places, rows, size, k)
    return best, places
