"""The output projection and its cross-entropy in one pass over chunks of rows.

Each chunk's logits become their own gradient while they are still in the cache, and are then dropped.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import torch
from torch import Tensor

from onmtlite.models.layers.matmul import (
    RepeatedMatmul,
    converted,
    matmul_dtype,
    padded_vocabulary,
    weight_gradient,
    with_last_gradient,
)
from onmtlite.runtime import kernels

_CPU_CHUNK_LOGITS = 1 << 22
_GPU_CHUNK_LOGITS = 1 << 27
_FEWEST_ROWS = 256  # a thinner matmul would be bound by reading the weight

Weigh = Callable[[slice, Tensor], Tensor]  # some rows and their log-probabilities [n, V] → their weights [n]


class TokenLosses(NamedTuple):
    total: Tensor  # summed and smoothed; the only one that has a gradient
    log_probs: Tensor  # [N], of the targets
    best_log_probs: Tensor  # [N], of the likeliest words


def fused_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    smoothing: float = 0.0,
    chunk: int = 0,
    weigh: Weigh | Tensor | None = None,
    consistency: float = 0.0,
) -> TokenLosses:
    """Cross-entropy of `hidden @ weight.T + bias`, with label smoothing in PyTorch's form.

    Under autocast the logits stay in bf16, and the sums over rows are float32. It allows one backward pass.

    `weigh` holds or works out a weight for each row's loss, which the gradient takes as a constant.

    With `consistency`, adjacent rows are two passes over one token. Each is charged that many times its
    Kullback-Leibler divergence from the other, which the gradient takes as a constant.
    """
    if not chunk:
        most = max((_CPU_CHUNK_LOGITS if hidden.is_cpu else _GPU_CHUNK_LOGITS) // len(weight), _FEWEST_ROWS)
        chunk = ceil(len(hidden) / ceil(len(hidden) / most))  # no thin last one
    chunk += chunk % 2 if consistency else 0
    needs_grad = torch.is_grad_enabled()
    values = converted(weight)
    weight = with_last_gradient(weight) if weight.is_cpu else weight  # it may be the embedding too
    arguments = (target, smoothing, chunk, weigh, consistency, needs_grad)
    return TokenLosses(*_FusedLoss.apply(hidden, weight, bias, values, *arguments))


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        values: Tensor,  # the weight's, in the type of matmuls
        target: Tensor,
        smoothing: float,
        chunk: int,
        weigh: Weigh | Tensor | None,
        consistency: float,
        needs_grad: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        wants_hidden, wants_weight, wants_bias = (needs_grad and wants for wants in ctx.needs_input_grad[:3])
        dtype, words = matmul_dtype(weight), len(weight)
        weight, bias = padded_vocabulary(values, None if bias is None else bias.to(dtype))
        hidden = hidden.to(dtype)
        project, project_back = (RepeatedMatmul(own, times=len(hidden) / chunk) for own in (weight, weight.T))
        by_kernel = not (callable(weigh) or consistency) and kernels.suit(hidden, dtypes=kernels.FLOATS)
        by_row = torch.empty(3, len(hidden), device=hidden.device)
        for_hidden = torch.empty_like(hidden, dtype=torch.float32) if wants_hidden else None
        for_weight, for_bias = None, by_row.new_zeros(len(weight)) if wants_bias else None
        for start in range(0, len(hidden), chunk):
            rows = slice(start, start + chunk)
            own = _Chunk(rows, target[rows], smoothing, weigh, needs_grad, for_bias)
            if by_kernel:
                grad, by_row[:, rows] = own.by_kernel(project(hidden[rows]), bias)
            else:
                grad, by_row[:, rows] = own.by_torch(project(hidden[rows], bias), words, consistency)
            if wants_weight:
                for_weight = weight_gradient(grad, hidden[rows], for_weight)
            if for_hidden is not None:
                for_hidden[rows] = project_back(grad)
        losses, target_log_probs, best_log_probs = by_row
        ctx.grads = (
            for_hidden,
            *(None if grad is None else _first(words, grad) for grad in (for_weight, for_bias)),
        )
        ctx.mark_non_differentiable(target_log_probs, best_log_probs)
        return losses.sum(), target_log_probs, best_log_probs

    @staticmethod
    def backward(ctx: Any, scale: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        grads = vars(ctx).pop("grads")  # given away, so that autograd can add to them in place
        return *(None if grad is None else grad.mul_(scale) for grad in grads), *[None] * 7


@dataclass(frozen=True)
class _Chunk:
    """Its methods take the logits, and give their gradient and [3, n] in the order of `TokenLosses`."""

    rows: slice
    target: Tensor
    smoothing: float
    weigh: Weigh | Tensor | None
    needs_grad: bool
    for_bias: Tensor | None  # is added to

    def by_torch(self, logits: Tensor, words: int, consistency: float) -> tuple[Tensor, Tensor]:
        dtype, gold, smoothing, weigh = logits.dtype, self.target[:, None], self.smoothing, self.weigh
        if dtype == torch.float16:  # in which small probabilities would be zero
            logits = logits.float()
        of_target, of_best = logits.gather(1, gold).squeeze(1).float(), logits.amax(dim=1).float()
        mean = logits[:, :words].mean(dim=1).float() if smoothing else of_target
        if callable(weigh) or consistency:
            log_probs = logits.log_softmax(dim=1, dtype=torch.float32)
        probs = torch.softmax(logits, dim=1, out=logits)
        # The best word's probability never underflows, so it gives the softmax's denominator.
        best_log_probs = probs.amax(dim=1).float().log()
        target_log_probs = of_target - of_best + best_log_probs
        losses = smoothing * (of_target - mean) - target_log_probs
        if weigh is not None:
            weights = (
                weigh[self.rows] if isinstance(weigh, Tensor) else weigh(self.rows, log_probs[:, :words])
            )
        if consistency:
            gaps = probs[::2] - probs[1::2]
            losses[::2] += consistency * log_probs[::2].sub_(log_probs[1::2]).mul_(gaps).sum(dim=1)
            probs[::2].add_(gaps, alpha=consistency)
            probs[1::2].sub_(gaps, alpha=consistency)
        if weigh is not None:
            losses *= weights
        grad = probs
        if self.needs_grad:
            grad = grad.sub_(smoothing / words) if smoothing else grad
            grad.scatter_(1, gold, (grad.gather(1, gold).float() + (smoothing - 1)).to(grad.dtype))
            if weigh is not None:
                grad.mul_(weights[:, None])
            if self.for_bias is not None:
                self.for_bias.add_(grad.sum(dim=0))
            grad = grad.to(dtype)
        return grad, torch.stack([losses, target_log_probs, best_log_probs])

    def by_kernel(self, logits: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        """The logits lack the bias."""
        (rows, words), blocks = logits.shape, kernels.blocks(len(logits))
        target, bias = self.target.long().contiguous(), None if bias is None else bias.float().contiguous()
        if not 0 <= target.min() <= target.max() < words:
            raise IndexError("A target is outside the vocabulary.")
        weights = self.weigh[self.rows].float().contiguous() if isinstance(self.weigh, Tensor) else None
        sums = torch.empty(rows, 3, dtype=torch.float32)
        for_bias = None if self.for_bias is None else sums.new_zeros(blocks, words)
        tensors = logits, bias, weights, target, for_bias, sums
        settings = rows, words, self.needs_grad, logits.dtype == torch.bfloat16, float(self.smoothing)
        kernels.run("cross_entropy", blocks, logits.numel(), *tensors, *settings)
        if self.for_bias is not None and for_bias is not None:
            self.for_bias.add_(for_bias.sum(dim=0))
        of_target, mean, denominator = sums.T
        best_log_probs = -denominator.log()
        target_log_probs = of_target + best_log_probs
        losses = (self.smoothing * (of_target - mean) if self.smoothing else 0) - target_log_probs
        losses = losses if weights is None else losses * weights
        return logits, torch.stack([losses, target_log_probs, best_log_probs])


def _first(rows: int, x: Tensor) -> Tensor:
    return x if len(x) == rows else x[:rows]  # autograd would not add to a view in place
