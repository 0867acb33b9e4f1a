"""The output projection and its cross-entropy in one pass over chunks of rows.

Each chunk's logits become their own gradient while they are still in the cache, and are then dropped.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from onmtlite.models.layers.products import RepeatedProduct

_CPU_CHUNK_LOGITS = 1 << 22
_GPU_CHUNK_LOGITS = 1 << 27
_FEWEST_ROWS = 128  # a thinner product would be bound by reading the weight


class TokenLosses(NamedTuple):
    total: Tensor  # summed and smoothed; the only one that has a gradient
    log_probs: Tensor  # [N], of the targets
    correct: Tensor  # [N]


def fused_loss(
    hidden: Tensor, weight: Tensor, bias: Tensor, target: Tensor, smoothing: float = 0.0, chunk: int = 0
) -> TokenLosses:
    """Cross-entropy of `hidden @ weight.T + bias`, with label smoothing in PyTorch's form."""
    if not chunk:
        chunk = max((_CPU_CHUNK_LOGITS if hidden.is_cpu else _GPU_CHUNK_LOGITS) // len(weight), _FEWEST_ROWS)
    return TokenLosses(
        *_FusedLoss.apply(hidden, weight, bias, target, smoothing, chunk, torch.is_grad_enabled())
    )


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor,
        target: Tensor,
        smoothing: float,
        chunk: int,
        needs_grad: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        uniform = smoothing / len(weight)
        project, project_back = RepeatedProduct(weight), RepeatedProduct(weight.T)
        total = hidden.new_zeros(())
        target_log_probs, best_log_probs = hidden.new_empty(2, len(hidden))
        if needs_grad:
            grads = torch.empty_like(hidden), torch.zeros_like(weight), torch.zeros_like(bias)
            ctx.save_for_backward(*grads)
        for start in range(0, len(hidden), chunk):
            rows = slice(start, start + chunk)
            gold = target[rows, None]
            logits = project(hidden[rows], bias)
            log_probs = torch.log_softmax(logits, dim=1, out=logits)
            target_log_probs[rows] = log_probs.gather(1, gold).squeeze(1)
            best_log_probs[rows] = log_probs.amax(dim=1)  # many times faster than argmax
            if smoothing:
                total -= uniform * log_probs.sum()
            if needs_grad:
                grad = log_probs.exp_().sub_(uniform) if smoothing else log_probs.exp_()
                grad.scatter_add_(1, gold, grad.new_full(gold.shape, smoothing - 1))
                grads[0][rows] = project_back(grad)
                grads[1].addmm_(grad.T, hidden[rows])
                grads[2].add_(grad.sum(dim=0))
        total -= (1 - smoothing) * target_log_probs.sum()
        correct = target_log_probs == best_log_probs
        ctx.mark_non_differentiable(target_log_probs, correct)
        return total, target_log_probs, correct

    @staticmethod
    def backward(ctx: Any, scale: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad * scale for grad in ctx.saved_tensors), None, None, None, None
