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
        self._extras: dict[str, tuple[Tensor, int]] = {}

    def add(self, batch: Batch, loss: Loss) -> None:
        self.src_tokens += batch.src.layout.tokens
        self.tgt_tokens += batch.tgt_in.layout.tokens
        self._cross_entropy = self._cross_entropy + loss.cross_entropy.detach()
        self._correct = self._correct + loss.correct
        for name, (total, count) in loss.extras.items():
            earlier_total, earlier_count = self._extras.get(name, (0, 0))
            self._extras[name] = earlier_total + total.detach(), earlier_count + count

    def extras(self) -> dict[str, float]:
        return {name: float(total) / count for name, (total, count) in self._extras.items()}

    def scores(self) -> dict[str, float]:
        xent = float(self._cross_entropy) / self.tgt_tokens
        accuracy = 100 * float(self._correct) / self.tgt_tokens
        return {"xent": xent, "ppl": math.exp(min(xent, 100)), "accuracy": accuracy}
