"""A softmax over the target vocabulary."""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from onmtlite.batch import Batch, Decoded, Loss
from onmtlite.models.encoders.base import MemoryShape
from onmtlite.models.generators.base import Generator
from onmtlite.models.generators.fused_loss import TokenLosses, fused_loss
from onmtlite.models.layers.matmul import padded_vocabulary
from onmtlite.options import ADJUSTABLE
from onmtlite.registry import generators
from onmtlite.runtime import kernels


@generators.register("softmax")
class SoftmaxGenerator(Generator):
    class Options(Generator.Options):
        """Loss."""

        label_smoothing: Annotated[float, ADJUSTABLE] = Field(
            0.0, ge=0, lt=1, description="Probability spread over all words. Logged perplexity is unsmoothed."
        )

    compilable = ("_losses",)

    def __init__(self, options: Options, input_size: int, vocab_size: int, memory: MemoryShape) -> None:
        super().__init__(options, input_size, vocab_size, memory)
        self.smoothing = options.label_smoothing

    def loss(self, decoded: Decoded, batch: Batch, state: None) -> Loss:
        smoothing = self.smoothing if self.training else 0.0
        losses = self._losses(decoded.hidden, batch.tgt_out, smoothing, batch.counted)
        return _summed(losses, batch.counted)

    def paired_loss(self, first: Decoded, second: Decoded, batch: Batch, consistency: float) -> Loss:
        """The mean over two passes of each one's loss and its weighted divergence from the other."""
        hidden = torch.stack([first.hidden, second.hidden], dim=1).flatten(0, 1)
        target, counted = _twice(batch.tgt_out), None if batch.counted is None else _twice(batch.counted)
        weight, bias = self.projection.weight, self.projection.bias
        losses = fused_loss(hidden, weight, bias, target, self.smoothing, 0, counted, consistency)
        both = _summed(losses, counted)
        return Loss(both.total / 2, both.cross_entropy / 2, both.correct / 2)

    def target_log_probs(self, decoded: Decoded, batch: Batch, state: None) -> Tensor:
        return self._losses(decoded.hidden, batch.tgt_out, 0.0, None).log_probs

    def log_probs(self, decoded: Decoded, state: None) -> Tensor:
        logits = self.projection(decoded.hidden)
        if (
            not logits.requires_grad
            and logits.is_contiguous()
            and kernels.suit(logits, dtypes=kernels.FLOATS)
        ):
            (rows, words), is_bf16 = logits.shape, logits.dtype == torch.bfloat16
            log_probs = torch.empty_like(logits, dtype=torch.float32) if is_bf16 else logits
            kernels.run("log_softmax", rows, rows * words, logits, log_probs, words, is_bf16)
            return log_probs
        logits = logits.float() if logits.element_size() == 2 else logits
        return torch.log_softmax(logits, dim=1, out=None if logits.requires_grad else logits)

    def _losses(
        self, hidden: Tensor, target: Tensor, smoothing: float, counted: Tensor | None
    ) -> TokenLosses:
        weight, bias = self.projection.weight, self.projection.bias
        if not torch.compiler.is_compiling():
            return fused_loss(hidden, weight, bias, target, smoothing, weigh=counted)
        logits = F.linear(hidden, *padded_vocabulary(weight, bias))[:, : len(weight)]
        log_probs = logits.float().log_softmax(dim=1)  # the compiler fuses the rest
        is_target = torch.arange(len(weight), device=target.device) == target[:, None]
        of_target = torch.where(is_target, log_probs, 0).sum(dim=1)
        losses = (smoothing - 1) * of_target - smoothing * log_probs.mean(dim=1)
        total = (losses if counted is None else losses * counted).sum()
        return TokenLosses(total, of_target.detach(), log_probs.detach().amax(dim=1))


def _summed(losses: TokenLosses, counted: Tensor | None) -> Loss:
    log_probs, is_correct = losses.log_probs, losses.log_probs == losses.best_log_probs
    if counted is not None:
        log_probs, is_correct = log_probs * counted, is_correct * counted
    return Loss(losses.total, -log_probs.sum(), is_correct.sum())


def _twice(x: Tensor) -> Tensor:
    return x[:, None].expand(-1, 2).flatten()
