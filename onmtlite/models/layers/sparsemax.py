"""Sparsemax (Martins and Astudillo 2016): like a softmax, but low scores get exactly nothing."""

from collections.abc import Callable

import torch
from torch import Tensor

Normalizer = Callable[[Tensor], Tensor]  # from scores to weights, along the last axis


def softmax(scores: Tensor) -> Tensor:
    return scores.softmax(dim=-1)


def sparsemax(scores: Tensor) -> Tensor:
    """The nearest distribution: each score's excess over the threshold at which the excesses sum to 1."""
    exact = scores.to(torch.promote_types(scores.dtype, torch.float32))
    exact = exact - exact.detach().amax(dim=-1, keepdim=True)
    ranked = exact.detach().sort(dim=-1, descending=True).values
    counts = torch.arange(1, ranked.shape[-1] + 1, device=ranked.device)
    # Each prefix of the ranking proposes a threshold, and the highest proposal is the true one.
    is_kept = exact > ((ranked.cumsum(dim=-1) - 1) / counts).amax(dim=-1, keepdim=True)
    threshold = (exact.where(is_kept, 0).sum(dim=-1, keepdim=True) - 1) / is_kept.sum(dim=-1, keepdim=True)
    return (exact - threshold).relu().to(scores.dtype)


NORMALIZERS: dict[str, Normalizer] = {"softmax": softmax, "sparsemax": sparsemax}
