"""Sums over batches. They stay on the device until someone reads them."""

import math

from torch import Tensor

from onmtlite.batch import Batch, Loss


class Statistics:
    def __init__(self) -> None:
        self.src_tokens = 0
        self.tgt_tokens = 0
        self._cross_entropy: Tensor | float = 0.0
        self._correct: Tensor | int = 0

    def add(self, batch: Batch, loss: Loss) -> None:
        self.src_tokens += batch.src.layout.tokens
        self.tgt_tokens += batch.tgt_in.layout.tokens
        self._cross_entropy = self._cross_entropy + loss.cross_entropy.detach()
        self._correct = self._correct + loss.correct

    def scores(self) -> dict[str, float]:
        xent = float(self._cross_entropy) / self.tgt_tokens
        accuracy = 100 * float(self._correct) / self.tgt_tokens
        return {"xent": xent, "ppl": math.exp(min(xent, 100)), "accuracy": accuracy}
