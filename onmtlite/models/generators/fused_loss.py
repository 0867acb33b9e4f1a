"""The output projection and its cross-entropy in one pass over chunks of rows.

Each chunk's logits become their own gradient while they are still in the cache, and are then dropped.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from onmtlite.models.layers.matmul import RepeatedMatmul, weight_gradient

_CPU_CHUNK_LOGITS = 1 << 22
_GPU_CHUNK_LOGITS = 1 << 27
_FEWEST_ROWS = 128  # a thinner matmul would be bound by reading the weight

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
    weigh: Weigh | None = None,
    consistency: float = 0.0,
) -> TokenLosses:
    """Cross-entropy of `hidden @ weight.T + bias`, with label smoothing in PyTorch's form.

    `weigh` gives each row's loss a weight, which the gradient takes as a constant.

    With `consistency`, adjacent rows are two passes over one token. Each is charged that many times its
    Kullback-Leibler divergence from the other, which the gradient takes as a constant.
    """
    if not chunk:
        chunk = max((_CPU_CHUNK_LOGITS if hidden.is_cpu else _GPU_CHUNK_LOGITS) // len(weight), _FEWEST_ROWS)
    chunk += chunk % 2 if consistency else 0
    needs_grad = torch.is_grad_enabled()
    hidden = hidden.to(weight.dtype)  # under autocast only the three matmuls are narrower
    return TokenLosses(
        *_FusedLoss.apply(hidden, weight, bias, target, smoothing, chunk, weigh, consistency, needs_grad)
    )


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        target: Tensor,
        smoothing: float,
        chunk: int,
        weigh: Weigh | None,
        consistency: float,
        needs_grad: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        uniform = smoothing / len(weight)
        project, project_back = RepeatedMatmul(weight), RepeatedMatmul(weight.T)
        losses, target_log_probs, best_log_probs = (hidden.new_empty(len(hidden)) for _ in range(3))
        for_hidden, for_weight, for_bias = grads = [
            torch.zeros_like(x) if needs_grad and x is not None and x.requires_grad else None
            for x in (hidden, weight, bias)
        ]  # a frozen weight gets none
        ctx.save_for_backward(*grads)
        for start in range(0, len(hidden), chunk):
            rows = slice(start, start + chunk)
            gold = target[rows, None]
            logits = project(hidden[rows], bias).to(hidden.dtype)
            log_probs = torch.log_softmax(logits, dim=1, out=logits)
            target_log_probs[rows] = log_probs.gather(1, gold).squeeze(1)
            best_log_probs[rows] = log_probs.amax(dim=1)  # many times faster than argmax
            losses[rows] = (smoothing - 1) * target_log_probs[rows]
            if smoothing:
                losses[rows] -= uniform * log_probs.sum(dim=1)
            if weigh:
                row_weights = weigh(rows, log_probs)
                losses[rows] *= row_weights
            if consistency:
                log_ratios = log_probs[::2] - log_probs[1::2]
                probs = log_probs.exp_()
                gaps = probs[::2] - probs[1::2]
                losses[rows][::2] += consistency * log_ratios.mul_(gaps).sum(dim=1)
                probs[::2].add_(gaps, alpha=consistency)
                probs[1::2].sub_(gaps, alpha=consistency)
            if needs_grad:
                grad = probs if consistency else log_probs.exp_()
                if smoothing:
                    grad.sub_(uniform)
                grad.scatter_add_(1, gold, grad.new_full(gold.shape, smoothing - 1))
                if weigh:
                    grad.mul_(row_weights[:, None])
                if for_bias is not None:
                    for_bias.add_(grad.sum(dim=0))
                if torch.is_autocast_enabled(hidden.device.type):
                    grad = grad.to(torch.get_autocast_dtype(hidden.device.type))  # once for both matmuls
                if for_weight is not None:
                    for_weight.add_(weight_gradient(grad, hidden[rows]))
                if for_hidden is not None:
                    for_hidden[rows] = project_back(grad)
        ctx.mark_non_differentiable(target_log_probs, best_log_probs)
        return losses.sum(), target_log_probs, best_log_probs

    @staticmethod
    def backward(ctx: Any, scale: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if grad is None else grad * scale for grad in ctx.saved_tensors), *[None] * 6
