"""Bringing the sentence features of different featurizers to one scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onmtlite.nlu.learning.sparse import is_dense, row_of_each_value, with_values
from onmtlite.nlu.message import Matrix

DENSE_LENGTH = 1.7
RICHNESS_POWER = 0.2


@dataclass(frozen=True)
class Weighting:
    """TF-IDF for sparse blocks and centring for dense ones. Each block's rows then get a fixed length."""

    statistics: list[np.ndarray]  # of each block: inverse document frequencies, or the mean
    lengths: np.ndarray  # [blocks]

    @classmethod
    def fit(cls, blocks: Sequence[Matrix]) -> Self:
        # A block with more features in a row, such as character n-grams, has more to say.
        richness = [0.0 if is_dense(block) else _values_per_row(block) for block in blocks]
        lengths = [(own / max(richness)) ** RICHNESS_POWER if own else DENSE_LENGTH for own in richness]
        statistics = [block.mean(axis=0) if is_dense(block) else _rarity(block) for block in blocks]
        return cls(statistics, np.array(lengths, np.float32))

    def __call__(self, blocks: Sequence[Matrix]) -> list[Matrix]:
        return [
            (_centred if is_dense(block) else _tf_idf)(block, statistic, length)
            for block, statistic, length in zip(blocks, self.statistics, self.lengths, strict=True)
        ]

    def product(self, blocks: Sequence[Matrix], weights: Sequence[np.ndarray]) -> np.ndarray:
        """For one message: the sum of its weighted blocks times their `weights`."""
        total: Any = 0.0
        for block, own, statistic, length in zip(blocks, weights, self.statistics, self.lengths, strict=True):
            if is_dense(block):
                total += _centred(block, statistic, length)[0] @ own
            else:
                values = _unscaled(block, statistic)
                total += length / np.sqrt(values @ values + 1e-12) * values @ own[block.indices]
        return total


def _values_per_row(block: Matrix) -> float:
    return max(block.nnz, 1) / max(int(np.count_nonzero(np.diff(block.indptr))), 1)


def _rarity(block: Matrix) -> np.ndarray:
    documents = np.bincount(block.indices, minlength=block.shape[1])
    return (np.log((1 + block.shape[0]) / (1 + documents)) + 1).astype(np.float32)


def _unscaled(block: Matrix, rarity: np.ndarray) -> np.ndarray:
    return (np.minimum(block.data, 1) + np.log(np.maximum(block.data, 1))) * rarity[block.indices]


def _tf_idf(block: Matrix, rarity: np.ndarray, length: float) -> Matrix:
    values, rows = _unscaled(block, rarity), row_of_each_value(block)
    return with_values(block, length * values / np.sqrt(np.bincount(rows, values**2) + 1e-12)[rows])


def _centred(block: np.ndarray, mean: np.ndarray, length: float) -> np.ndarray:
    block = block - mean
    return length * block / (np.linalg.norm(block, axis=1, keepdims=True) + 1e-12)
