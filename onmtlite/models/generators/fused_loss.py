"""The output projection and its cross-entropy in one pass over chunks of rows.

Each chunk's logits become their own gradient while they are still in the cache, and are then dropped.
"""

from collections.abc import Callable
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
)
from onmtlite.models.layers.private_ops import with_last_gradient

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
        uniform = smoothing / words
        losses, target_log_probs, best_log_probs = (
            torch.empty(len(hidden), device=hidden.device) for _ in range(3)
        )
        for_hidden = torch.empty_like(hidden, dtype=torch.float32) if wants_hidden else None
        for_weight, for_bias = None, losses.new_zeros(len(weight)) if wants_bias else None
        for start in range(0, len(hidden), chunk):
            rows = slice(start, start + chunk)
            gold = target[rows, None]
            logits = project(hidden[rows], bias)
            if dtype == torch.float16:  # in which small probabilities would be zero
                logits = logits.float()
            of_target, of_best = logits.gather(1, gold).squeeze(1).float(), logits.amax(dim=1).float()
            mean = logits[:, :words].mean(dim=1).float() if smoothing else of_target
            if callable(weigh) or consistency:
                log_probs = logits.log_softmax(dim=1, dtype=torch.float32)
            probs = torch.softmax(logits, dim=1, out=logits)
            # The best word's probability never underflows, so it gives the softmax's denominator.
            best_log_probs[rows] = probs.amax(dim=1).float().log()
            target_log_probs[rows] = of_target - of_best + best_log_probs[rows]
            losses[rows] = smoothing * (of_target - mean) - target_log_probs[rows]
            if weigh is not None:
                row_weights = weigh[rows] if isinstance(weigh, Tensor) else weigh(rows, log_probs[:, :words])
            if consistency:
                gaps = probs[::2] - probs[1::2]
                losses[rows][::2] += consistency * log_probs[::2].sub_(log_probs[1::2]).mul_(gaps).sum(dim=1)
                probs[::2].add_(gaps, alpha=consistency)
                probs[1::2].sub_(gaps, alpha=consistency)
            if weigh is not None:
                losses[rows] *= row_weights
            if needs_grad:
                grad = probs.sub_(uniform) if smoothing else probs
                grad.scatter_(1, gold, (grad.gather(1, gold).float() + (smoothing - 1)).to(grad.dtype))
                if weigh is not None:
                    grad.mul_(row_weights[:, None])
                if for_bias is not None:
                    for_bias.add_(grad.sum(dim=0))
                grad = grad.to(dtype)
                if wants_weight:
                    for_weight = weight_gradient(grad, hidden[rows], for_weight)
                if for_hidden is not None:
                    for_hidden[rows] = project_back(grad)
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


def _first(rows: int, x: Tensor) -> Tensor:
    return x if len(x) == rows else x[:rows]  # autograd would not add to a view in place
