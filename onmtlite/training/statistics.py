"""Sums over batches. They stay on the device until someone reads them."""

import math
from collections.abc import Sequence
from typing import Self

from torch import Tensor

from onmtlite.batch import Batch, Loss
from onmtlite.training.parallel.process_group import ProcessGroup


class Statistics:
    def __init__(self) -> None:
        self.src_tokens = 0
        self.tgt_tokens = 0
        self.sentences = 0
        self.batches = 0
        self._means: dict[str, tuple[Tensor | float, int]] = {}  # a sum, and what it is over

    @classmethod
    def of(cls, parts: Sequence[Batch], losses: Sequence[Loss]) -> Self:
        """Of one batch."""
        statistics = cls()
        statistics.batches = 1
        for part, loss in zip(parts, losses, strict=True):
            statistics._add(part, loss)
        return statistics

    def _add(self, batch: Batch, loss: Loss) -> None:
        tokens = batch.tgt_in.layout.tokens
        self.src_tokens += batch.src.layout.tokens
        self.tgt_tokens += tokens
        self.sentences += batch.tgt_in.layout.sequences
        means = {
            "xent": (loss.cross_entropy, tokens),
            "accuracy": (100 * loss.correct, tokens),
            **loss.extras,
        }
        for name, (total, count) in means.items():
            self._add_mean(name, total.detach().double(), count)

    def merge(self, other: Self) -> None:
        self.src_tokens += other.src_tokens
        self.tgt_tokens += other.tgt_tokens
        self.sentences += other.sentences
        self.batches += other.batches
        for name, (total, count) in other._means.items():
            self._add_mean(name, total, count)

    def over(self, group: ProcessGroup) -> Self:
        """The sums of all ranks."""
        self._means = {name: (float(total), count) for name, (total, count) in self._means.items()}
        whole = type(self)()
        for part in group.gather(self):
            whole.merge(part)
        return whole

    def scores(self) -> dict[str, float]:
        xent, accuracy = self._mean("xent"), self._mean("accuracy")
        return {"xent": xent, "ppl": math.exp(min(xent, 100)), "accuracy": accuracy}

    def batch_sizes(self) -> str:
        """The means of source tokens, target tokens and sentences."""
        sums = self.src_tokens, self.tgt_tokens, self.sentences
        return "{:4.0f}/{:4.0f}/{:2.0f}".format(*(total / max(self.batches, 1) for total in sums))

    def extras(self) -> dict[str, float]:
        return {name: self._mean(name) for name in self._means if name not in ("xent", "accuracy")}

    def _mean(self, name: str) -> float:
        total, count = self._means.get(name, (math.nan, 1))
        return float(total) / count

    def _add_mean(self, name: str, total: Tensor | float, count: int) -> None:
        earlier_total, earlier_count = self._means.get(name, (0.0, 0))
        self._means[name] = earlier_total + total, earlier_count + count
