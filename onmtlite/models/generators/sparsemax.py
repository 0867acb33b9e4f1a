"""A sparsemax over the target vocabulary, trained with its own loss (Martins and Astudillo 2016)."""

import torch
from torch import Tensor

from onmtlite.batch import Batch, Decoded, Loss
from onmtlite.models.generators.base import Generator
from onmtlite.models.layers.sparsemax import sparsemax
from onmtlite.registry import generators

_FLOOR = 1e-20  # so that search can go on when a constraint bans every word that has a probability


@generators.register("sparsemax")
class SparsemaxGenerator(Generator):
    """Its loss also stands in for the cross-entropy, which one target without probability makes infinite."""

    def loss(self, decoded: Decoded, batch: Batch, state: None) -> Loss:
        logits = self._logits(decoded)
        probs, target = sparsemax(logits.detach()), batch.tgt_out[:, None]
        over_target = logits - logits.gather(1, target)  # its gradient is then probs - one_hot(target)
        total = ((probs * (over_target - probs / 2)).sum(dim=1) + 0.5).sum()
        return Loss(total, total.detach(), (logits.argmax(dim=1) == batch.tgt_out).sum())

    def target_log_probs(self, decoded: Decoded, batch: Batch, state: None) -> Tensor:
        return self.log_probs(decoded, state).gather(1, batch.tgt_out[:, None])[:, 0]

    def log_probs(self, decoded: Decoded, state: None) -> Tensor:
        return sparsemax(self._logits(decoded)).clamp(min=_FLOOR).log()

    def _logits(self, decoded: Decoded) -> Tensor:
        logits = self.projection(decoded.hidden)
        return logits.to(torch.promote_types(logits.dtype, torch.float32))
