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
from onmtlite.options import ADJUSTABLE
from onmtlite.registry import generators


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
        total, log_probs, best = self._losses(
            decoded.hidden, batch.tgt_out, self.smoothing if self.training else 0.0
        )
        return Loss(total, -log_probs.sum(), (log_probs == best).sum())

    def paired_loss(self, first: Decoded, second: Decoded, batch: Batch, consistency: float) -> Loss:
        """The mean over two passes of each one's loss and its weighted divergence from the other."""
        hidden = torch.stack([first.hidden, second.hidden], dim=1).flatten(0, 1)
        target = batch.tgt_out[:, None].expand(-1, 2).flatten()
        weight, bias = self.projection.weight, self.projection.bias
        total, log_probs, best = fused_loss(
            hidden, weight, bias, target, self.smoothing, consistency=consistency
        )
        return Loss(total / 2, -log_probs.sum() / 2, (log_probs == best).sum() / 2)

    def target_log_probs(self, decoded: Decoded, batch: Batch, state: None) -> Tensor:
        return self._losses(decoded.hidden, batch.tgt_out, 0.0).log_probs

    def log_probs(self, decoded: Decoded, state: None) -> Tensor:
        logits = self.projection(decoded.hidden)
        logits = logits.float() if logits.element_size() == 2 else logits
        return torch.log_softmax(logits, dim=1, out=None if logits.requires_grad else logits)

    def _losses(self, hidden: Tensor, target: Tensor, smoothing: float) -> TokenLosses:
        weight, bias = self.projection.weight, self.projection.bias
        if not torch.compiler.is_compiling():
            return fused_loss(hidden, weight, bias, target, smoothing)
        log_probs = F.linear(hidden, weight, bias).float().log_softmax(dim=1)  # the compiler fuses the rest
        is_target = torch.arange(len(weight), device=target.device) == target[:, None]
        of_target = torch.where(is_target, log_probs, 0).sum(dim=1)
        total = (smoothing - 1) * of_target.sum() - smoothing * log_probs.mean(dim=1).sum()
        return TokenLosses(total, of_target.detach(), log_probs.detach().amax(dim=1))
