"""Grouping sequences of similar length into batches."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

BatchType = Literal["sents", "tokens"]


@dataclass(frozen=True)
class BatchLimit:
    size: int
    unit: BatchType  # tokens: sentences × the longest length, so padding counts
    multiple: int = 1

    def cut(self, ranked: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        """Split `ranked`, whose `lengths` rise, into batches of at least one sequence."""
        batches = []
        start = 0
        while start < len(ranked):
            count = self.size
            if self.unit == "tokens":
                ahead = lengths[start : start + self.size]
                count = int((ahead * np.arange(1, len(ahead) + 1) <= self.size).sum())
            if count > self.multiple and start + count < len(ranked):
                count -= count % self.multiple
            batches.append(ranked[start : start + max(count, 1)])
            start += len(batches[-1])
        return batches
