"""The linear half of the intent classifier: one-vs-rest SVMs over TF-IDF features and word pairs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning.features import FeatureIndex, is_dense, row_of_each_value, with_values
from onmtlite.nlu.learning.subtokens import Subtoken, word_pairs
from onmtlite.nlu.message import Matrix

MAX_PAIR_WEIGHTS = 20_000_000  # bounds the memory for many examples with many labels

DENSE_LENGTH = 1.7
RICHNESS_POWER = 0.2

# Fixed, not learned: a text with no known feature is then as far from every label as a wrong example.
BIAS = -1.0

_MAX_ITERATIONS = 500
_POWER_ITERATIONS = 12


@dataclass(frozen=True)
class FeatureScaler:
    """TF-IDF for sparse blocks and centring for dense ones. Each block's rows then get a fixed length."""

    statistics: list[np.ndarray]  # of each block: inverse document frequencies, or the mean
    lengths: np.ndarray  # [blocks]

    @classmethod
    def fit(cls, blocks: Sequence[Matrix]) -> Self:
        # A block with more features in a row, such as character n-grams, has more to say.
        richness = [0.0 if is_dense(block) else _values_per_row(block) for block in blocks]
        lengths = [(own / max(richness)) ** RICHNESS_POWER if own else DENSE_LENGTH for own in richness]
        statistics = [block.mean(axis=0) if is_dense(block) else _idf(block) for block in blocks]
        return cls(statistics, np.array(lengths, np.float32))

    def __call__(self, blocks: Sequence[Matrix]) -> list[Matrix]:
        return [
            (_centred if is_dense(block) else _tf_idf)(block, statistic, length)
            for block, statistic, length in zip(blocks, self.statistics, self.lengths, strict=True)
        ]

    def matmul(self, blocks: Sequence[Matrix], weights: Sequence[np.ndarray]) -> np.ndarray:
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


def _idf(block: Matrix) -> np.ndarray:
    documents = np.bincount(block.indices, minlength=block.shape[1])
    return (np.log((1 + block.shape[0]) / (1 + documents)) + 1).astype(np.float32)


def _unscaled(block: Matrix, idf: np.ndarray) -> np.ndarray:
    return (np.minimum(block.data, 1) + np.log(np.maximum(block.data, 1))) * idf[block.indices]


def _tf_idf(block: Matrix, idf: np.ndarray, length: float) -> Matrix:
    values, rows = _unscaled(block, idf), row_of_each_value(block)
    return with_values(block, length * values / np.sqrt(np.bincount(rows, values**2) + 1e-12)[rows])


def _centred(block: np.ndarray, mean: np.ndarray, length: float) -> np.ndarray:
    block = block - mean
    return length * block / (np.linalg.norm(block, axis=1, keepdims=True) + 1e-12)


@dataclass(frozen=True)
class LinearSvm:
    pairs: FeatureIndex
    scaler: FeatureScaler
    weights: list[np.ndarray]

    @classmethod
    def fit(
        cls,
        blocks: list[Matrix],
        sentences: Sequence[Sequence[Subtoken]],
        labels: np.ndarray,
        label_count: int,
    ) -> Self:
        seen = Counter(chain.from_iterable(map(word_pairs, sentences)))
        pairs = FeatureIndex(pair for pair, _ in seen.most_common(MAX_PAIR_WEIGHTS // label_count))
        blocks = [*blocks, pairs.count(map(word_pairs, sentences))]
        scaler = FeatureScaler.fit(blocks)
        with threadpool_limits(1, "blas"):  # one thread repeats exactly
            return cls(pairs, scaler, fit_svm(scaler(blocks), labels, label_count))

    def margins(self, blocks: list[Matrix], subtokens: Sequence[Subtoken]) -> np.ndarray:
        """Of one sentence: about 1 for the right label, and -1 or less for the others."""
        return self.scaler.matmul([*blocks, self.pairs.count([word_pairs(subtokens)])], self.weights) + BIAS

    def state(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {"lengths": self.scaler.lengths}
        for block, (weights, statistics) in enumerate(zip(self.weights, self.scaler.statistics, strict=True)):
            arrays |= {f"weights.{block}": weights, f"statistics.{block}": statistics}
        return {"pairs": self.pairs.names}, arrays

    @classmethod
    def restore(cls, state: dict[str, Any], arrays: Arrays) -> Self:
        blocks = range(len(arrays["lengths"]))
        scaler = FeatureScaler([arrays[f"statistics.{block}"] for block in blocks], arrays["lengths"])
        return cls(FeatureIndex(state["pairs"]), scaler, [arrays[f"weights.{block}"] for block in blocks])


def fit_svm(
    blocks: Sequence[Matrix], labels: np.ndarray, label_count: int, cost: float = 1.0, tolerance: float = 0.02
) -> list[np.ndarray]:
    """Weights [width, labels] for each block, minimising |w|² / 2 + cost × the squared hinge loss.

    Accelerated projected gradient descent on the dual needs only two matmuls with the features a step.
    """
    signs = np.where(labels[:, None] == np.arange(label_count), np.float32(1), np.float32(-1))
    ridge = 1 / (2 * cost)
    lipschitz = 1.05 * _largest_eigenvalue(blocks) + ridge
    momentum = (lipschitz**0.5 - ridge**0.5) / (lipschitz**0.5 + ridge**0.5)
    duals = ahead = np.zeros_like(signs)
    for _ in range(_MAX_ITERATIONS):
        gradient = signs * (_gram_matmul(blocks, signs * ahead) + BIAS) + ridge * ahead - 1
        before, duals = duals, np.maximum(ahead - gradient / lipschitz, 0)
        if lipschitz * np.abs(duals - ahead).max() < tolerance:
            break
        ahead = duals + momentum * (duals - before)
    return [block.T @ (signs * duals) for block in blocks]


def _gram_matmul(blocks: Sequence[Matrix], x: np.ndarray) -> np.ndarray:
    return np.sum([block @ (block.T @ x) for block in blocks], axis=0)


def _largest_eigenvalue(blocks: Sequence[Matrix]) -> float:
    vector, length = np.random.default_rng(0).random(blocks[0].shape[0], np.float32), 0.0
    for _ in range(_POWER_ITERATIONS):
        vector = _gram_matmul(blocks, vector / max(float(np.linalg.norm(vector)), 1e-12))
        length = float(np.linalg.norm(vector))
    return length
