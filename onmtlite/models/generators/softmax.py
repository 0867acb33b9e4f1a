"""A softmax over the target vocabulary."""

from typing import Annotated

import torch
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

    def __init__(self, options: Options, input_size: int, vocab_size: int, memory: MemoryShape) -> None:
        super().__init__(options, input_size, vocab_size, memory)
        self.smoothing = options.label_smoothing

    def loss(self, decoded: Decoded, batch: Batch, state: None) -> Loss:
        total, log_probs, best = self._losses(decoded, batch, self.smoothing if self.training else 0.0)
        return Loss(total, -log_probs.sum(), (log_probs == best).sum())

    def target_log_probs(self, decoded: Decoded, batch: Batch, state: None) -> Tensor:
        return self._losses(decoded, batch, 0.0).log_probs

    def log_probs(self, decoded: Decoded, state: None) -> Tensor:
        logits = self.projection(decoded.hidden)
        return torch.log_softmax(logits, dim=1, out=None if logits.requires_grad else logits)

    def _losses(self, decoded: Decoded, batch: Batch, smoothing: float) -> TokenLosses:
        return fused_loss(
            decoded.hidden, self.projection.weight, self.projection.bias, batch.tgt_out, smoothing
        )
