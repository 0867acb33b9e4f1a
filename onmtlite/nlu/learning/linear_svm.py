"""The linear half of the intent classifier: one-vs-rest SVMs over TF-IDF features and word pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning.features import (
    FeatureIndex,
    is_dense,
    row_of_each_value,
    used_columns,
    with_values,
)
from onmtlite.nlu.learning.gazetteer import mention_features
from onmtlite.nlu.learning.numerics import one_blas_thread
from onmtlite.nlu.learning.subtokens import Subtoken, word_pairs
from onmtlite.nlu.learning.tags import Mention
from onmtlite.nlu.message import Matrix

MAX_PAIR_WEIGHTS = 20_000_000  # bounds the memory for many examples with many labels

DENSE_LENGTH = 1.7
MENTIONS_LENGTH = 0.4
RICHNESS_POWER = 0.2

# Fixed, not learned: a text with no known feature is then as far from every label as a wrong example.
BIAS = -1.0

_GROUP_SIZE = 128
_GROUP_STEPS = 15
_MAX_PASSES = 50
_ROUGHLY = 0.5  # a tolerance that is enough for ranking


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


def _values_per_row(block: Matrix) -> float:
    return max(block.nnz, 1) / max(int(np.count_nonzero(np.diff(block.indptr))), 1)


def _idf(block: Matrix) -> np.ndarray:
    documents = np.bincount(block.indices, minlength=block.shape[1])
    return (np.log((1 + block.shape[0]) / (1 + documents)) + 1).astype(np.float32)


def _tf_idf(block: Matrix, idf: np.ndarray, length: float) -> Matrix:
    values = (np.minimum(block.data, 1) + np.log(np.maximum(block.data, 1))) * idf[block.indices]
    rows = row_of_each_value(block)
    return with_values(block, length * values / np.sqrt(np.bincount(rows, values**2) + 1e-12)[rows])


def _centred(block: np.ndarray, mean: np.ndarray, length: float) -> np.ndarray:
    block = block - mean
    return length * block / (np.linalg.norm(block, axis=1, keepdims=True) + 1e-12)


@dataclass(frozen=True)
class SvmFeatures:
    """The featurizers' blocks, one of word pairs and maybe one of known entities, all scaled."""

    pairs: FeatureIndex
    mentions: FeatureIndex
    scaler: FeatureScaler

    @classmethod
    def fit(
        cls,
        blocks: list[Matrix],
        sentences: Sequence[Sequence[Subtoken]],
        label_count: int,
        mentions: Sequence[Sequence[Mention]] = (),
    ) -> tuple[Self, list[Matrix]]:
        """With the features of these sentences."""
        seen, found = FeatureIndex().learn(map(word_pairs, sentences))
        kept = np.argsort(-np.bincount(found.indices, found.data), kind="stable")[
            : MAX_PAIR_WEIGHTS // label_count
        ]
        pairs = FeatureIndex(map(seen.names.__getitem__, kept))
        known, mentioned = FeatureIndex().learn(map(mention_features, sentences, mentions))
        blocks = [*blocks, found[:, kept], *([mentioned] if known else [])]
        scaler = FeatureScaler.fit(blocks)
        if known:
            scaler.lengths[-1] = MENTIONS_LENGTH
        return cls(pairs, known, scaler), scaler(blocks)

    def __call__(
        self,
        blocks: list[Matrix],
        sentences: Sequence[Sequence[Subtoken]],
        mentions: Sequence[Sequence[Mention]] = (),
    ) -> list[Matrix]:
        blocks = [*blocks, self.pairs.count(map(word_pairs, sentences))]
        if self.mentions:
            blocks.append(self.mentions.count(map(mention_features, sentences, mentions)))
        return self.scaler(blocks)


@dataclass(frozen=True)
class LinearSvm:
    features: SvmFeatures
    weights: list[np.ndarray]

    @classmethod
    def fit(
        cls,
        blocks: list[Matrix],
        sentences: Sequence[Sequence[Subtoken]],
        labels: np.ndarray,
        label_count: int,
        mentions: Sequence[Sequence[Mention]] = (),
    ) -> Self:
        features, scaled = SvmFeatures.fit(blocks, sentences, label_count, mentions)
        return cls(features, fit_svm(scaled, labels, label_count))

    def state(self) -> tuple[dict[str, Any], Arrays]:
        scaler = self.features.scaler
        arrays = {"lengths": scaler.lengths}
        for block, (weights, statistics) in enumerate(zip(self.weights, scaler.statistics, strict=True)):
            arrays |= {f"weights.{block}": weights, f"statistics.{block}": statistics}
        return {"pairs": self.features.pairs.names, "mentions": self.features.mentions.names}, arrays

    @classmethod
    def restore(cls, state: dict[str, Any], arrays: Arrays) -> Self:
        blocks = range(len(arrays["lengths"]))
        scaler = FeatureScaler([arrays[f"statistics.{block}"] for block in blocks], arrays["lengths"])
        features = SvmFeatures(FeatureIndex(state["pairs"]), FeatureIndex(state.get("mentions", ())), scaler)
        return cls(features, [arrays[f"weights.{block}"] for block in blocks])


def margins(blocks: Sequence[Matrix], weights: Sequence[np.ndarray]) -> np.ndarray:
    """[sentences, labels]: about 1 for the right label, and -1 or less for the others."""
    return np.asarray(sum(block @ own for block, own in zip(blocks, weights, strict=True))) + np.float32(BIAS)


def held_out_margins(
    blocks: Sequence[Matrix], labels: np.ndarray, label_count: int, folds: int, cost: float
) -> np.ndarray:
    """Each example's, from an SVM trained on the other folds. Every label is spread over all folds."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_label = shuffled[np.argsort(labels[shuffled], kind="stable")]
    found = np.empty((len(labels), label_count), np.float32)
    for fold in range(folds):
        held_out, others = by_label[fold::folds], np.delete(by_label, slice(fold, None, folds))
        weights = fit_svm([block[others] for block in blocks], labels[others], label_count, cost, _ROUGHLY)
        found[held_out] = margins([block[held_out] for block in blocks], weights)
    return found


@one_blas_thread  # one thread repeats exactly
def fit_svm(
    blocks: Sequence[Matrix], labels: np.ndarray, label_count: int, cost: float = 1.0, tolerance: float = 0.05
) -> list[np.ndarray]:
    """Weights [width, labels] for each block, minimising |w|² / 2 + cost × the squared hinge loss.

    Coordinate descent on the dual, a group of examples at a time, for all labels at once.
    """
    rng = np.random.default_rng(0)
    signs = np.where(labels[:, None] == np.arange(label_count), np.float32(1), np.float32(-1))
    groups = [
        _ExampleGroup([block[rows] for block in blocks], signs[rows], 1 / (2 * cost))
        for rows in np.array_split(rng.permutation(len(labels)), -(-len(labels) // _GROUP_SIZE))
    ]
    weights = [np.zeros((block.shape[1], label_count), np.float32) for block in blocks]
    for _ in range(_MAX_PASSES):
        if max(groups[number].improve(weights) for number in rng.permutation(len(groups))) < tolerance:
            break
    return weights


class _ExampleGroup:
    """With their Gram matrix, their duals can take many steps for one pass over their features."""

    def __init__(self, blocks: Sequence[Matrix], signs: np.ndarray, ridge: float) -> None:
        self._blocks, self._signs, self._ridge, self._duals = blocks, signs, ridge, np.zeros_like(signs)
        self._columns, narrow = zip(
            *((slice(None), block) if is_dense(block) else used_columns(block) for block in blocks),
            strict=True,
        )
        self._transposed = [block.T if is_dense(block) else block.T.tocsr() for block in narrow]
        grams = (block @ other for block, other in zip(narrow, self._transposed, strict=True))
        self._hessian = ridge * np.eye(len(signs), dtype=np.float32)
        for gram in grams:
            self._hessian += gram if is_dense(gram) else gram.toarray()
        self._lipschitz = float(np.linalg.eigvalsh(self._hessian)[-1])

    def improve(self, weights: Sequence[np.ndarray]) -> float:
        """Returns how far they were from optimal: the largest projected gradient."""
        signs, start, lipschitz = self._signs, self._duals, self._lipschitz
        gradient = signs * margins(self._blocks, weights) + self._ridge * start - 1
        momentum = (lipschitz**0.5 - self._ridge**0.5) / (lipschitz**0.5 + self._ridge**0.5)
        duals = ahead = start
        for _ in range(_GROUP_STEPS):  # of accelerated projected gradient descent
            step = gradient + signs * (self._hessian @ (signs * (ahead - start)))
            before, duals = duals, np.maximum(ahead - step / lipschitz, 0)
            ahead = duals + momentum * (duals - before)
        self._duals, change = duals, signs * (duals - start)
        for weight, columns, transposed in zip(weights, self._columns, self._transposed, strict=True):
            weight[columns] += transposed @ change
        return float(np.abs(np.minimum(gradient, start)).max())
