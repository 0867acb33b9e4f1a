"""How near a message is to the training examples, measured against how near those are to each other."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix

from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning.features import (
    FeatureIndex,
    is_dense,
    row_of_each_value,
    used_columns,
    with_values,
)
from onmtlite.nlu.learning.subtokens import Subtoken, shape, word
from onmtlite.nlu.message import Matrix

# A message's words, each with what it counts for if the examples lack it.
Words = dict[str, float]

_NEW_WORD_COST = 0.5
_PROBES = 500  # examples whose nearness to the others is measured
_AT_ONCE = 32  # messages, whose products with every example then fit the cache
_USUAL_QUANTILE = 0.1
_USUAL_RANGE = 0.15, 0.45  # a few examples, or ones made from templates, say little about real messages
_USUAL_RANGE_OF_VECTORS = 0.2, 0.5
# Fine-tuning draws all text nearer to the examples. A few, seen for several epochs, overstate how near.
_TUNED_EXAMPLES, _MOST_USUAL_IF_TUNED = (1000, 8000), (_USUAL_RANGE_OF_VECTORS[1], 0.85)
_ENOUGH_WORDS = 4  # with fewer, one misspelt word would decide
_MIN_ANSWERS = 2
_PLAIN_SHAPES = {"letter", "unspaced", "symbol"}


@dataclass(frozen=True)
class Neighbours:
    words: FeatureIndex
    examples: csr_matrix  # [examples, words]: which each has
    usual: float  # the nearness that most examples have to the others
    answers: dict[str, list[int]]  # by their shapes, the labels of examples that are nothing but an entity

    @classmethod
    def of(cls, examples: Sequence[Words], answers: Iterable[tuple[int, Sequence[Subtoken]]]) -> Self:
        labels: dict[str, list[int]] = {}
        for (shapes, label), count in Counter((_shapes(own), label) for label, own in answers).items():
            if shapes and count >= _MIN_ANSWERS:
                labels.setdefault(shapes, []).append(label)
        made = cls(*FeatureIndex().learn(examples), 0.0, labels)
        rows = np.random.default_rng(0).permutation(len(examples))[:_PROBES]
        nearness = made._nearness([examples[row] for row in rows], rows)
        return replace(made, usual=float(np.clip(np.quantile(nearness, _USUAL_QUANTILE), *_USUAL_RANGE)))

    def excess(self, messages: Sequence[Words]) -> np.ndarray:
        """Above 0 for a message that is nearer than usual."""
        sizes = np.array([sum(map(bool, words.values())) for words in messages])
        return (self._nearness(messages) - self.usual) * np.clip((sizes - 1) / (_ENOUGH_WORDS - 1), 0, 1)

    def answered(self, subtokens: Sequence[Subtoken]) -> list[int]:
        """For a message of new words, the labels whose bare names or codes have its shape."""
        is_new = self.answers and not any(word(own) in self._documents for own in subtokens)
        return self.answers.get(_shapes(subtokens), []) if is_new else []

    def _nearness(self, messages: Sequence[Words], own_rows: np.ndarray | None = None) -> np.ndarray:
        """The TF-IDF cosine to the nearest example, less a cost for new words. `own_rows` are left out."""
        fewest, known = 1 if own_rows is None else 2, []
        lengths, costs = np.empty((2, len(messages)))
        for number, words in enumerate(messages):
            known.append([own for own in words if self._documents.get(own, 0) >= fewest])
            new = [weight for own, weight in words.items() if self._documents.get(own, 0) < fewest]
            idfs = map(self._idf, map(self._documents.__getitem__, known[-1]))
            lengths[number] = math.hypot(*idfs, self._idf(0) * math.hypot(*new)) or 1
            costs[number] = _NEW_WORD_COST * sum(new) / len(words)
        largest = []
        for first in range(0, len(messages), _AT_ONCE):
            used, has = used_columns(self.words.count(known[first : first + _AT_ONCE]))
            products = self._weights[used].T @ has.toarray().T  # [examples, messages]
            if own_rows is not None:
                products[own_rows[first : first + _AT_ONCE], np.arange(has.shape[0])] = 0
            largest.append(products.max(axis=0))
        return np.concatenate(largest) / lengths - costs

    def _idf(self, documents: int) -> float:
        return 1 + math.log((1 + self.examples.shape[0]) / (1 + documents))

    @cached_property
    def _documents(self) -> dict[str, int]:
        return dict(zip(self.words.names, np.bincount(self.examples.indices).tolist(), strict=True))

    @cached_property
    def _weights(self) -> csr_matrix:
        """[words, examples]: what a word adds to the dot product with each example's unit vector."""
        squares = np.square(list(map(self._idf, self._documents.values())))[self.examples.indices]
        rows = row_of_each_value(self.examples)
        return with_values(self.examples, squares / np.sqrt(np.bincount(rows, squares))[rows]).T.tocsr()

    def state(self) -> tuple[dict[str, Any], Arrays]:
        state = {"words": self.words.names, "usual": self.usual, "answers": self.answers}
        return state, {"columns": self.examples.indices, "starts": self.examples.indptr}

    @classmethod
    def restore(cls, state: dict[str, Any], arrays: Arrays) -> Self:
        columns, starts, words = arrays["columns"], arrays["starts"], FeatureIndex(state["words"])
        examples = csr_matrix((np.ones(len(columns), "f"), columns, starts), (len(starts) - 1, len(words)))
        examples.check_format()
        return cls(words, examples, float(state["usual"]), dict(state["answers"]))


@dataclass(frozen=True)
class VectorNeighbours:
    """The same by pretrained vectors: the dense ones among the blocks of sentence features."""

    examples: np.ndarray  # [examples, width]: unit vectors, in float16
    usual: float

    @classmethod
    def of(cls, blocks: Sequence[Matrix], are_tuned: bool = False) -> Self:
        made = cls(_directions(blocks).astype(np.float16), 0.0)
        rows = np.random.default_rng(0).permutation(len(made.examples))[:_PROBES]
        usual = np.quantile(made._nearness(made._vectors[rows], rows), _USUAL_QUANTILE)
        least, most = _USUAL_RANGE_OF_VECTORS
        if are_tuned:
            most = float(np.interp(len(made.examples), _TUNED_EXAMPLES, _MOST_USUAL_IF_TUNED))
        return replace(made, usual=float(np.clip(usual, least, most)))

    def excess(self, blocks: Sequence[Matrix]) -> np.ndarray:
        return self._nearness(_directions(blocks)) - self.usual

    def _nearness(self, vectors: np.ndarray, own_rows: np.ndarray | None = None) -> np.ndarray:
        """1 for an example itself, and 0 at the examples' mean cosine, which differs between encoders."""
        cosines = vectors @ self._vectors.T
        if own_rows is not None:
            cosines[np.arange(len(own_rows)), own_rows] = -1
        return 1 - (1 - cosines.max(axis=1)) / self._spread

    @cached_property
    def _vectors(self) -> np.ndarray:
        return self.examples.astype(np.float32)

    @cached_property
    def _spread(self) -> float:
        return max(float(self._vectors.var(axis=0).sum()), 0.01)  # 1 less the mean cosine

    def state(self) -> tuple[dict[str, Any], Arrays]:
        return {"usual": self.usual}, {"examples": self.examples}

    @classmethod
    def restore(cls, state: dict[str, Any], arrays: Arrays) -> Self:
        return cls(arrays["examples"], float(state["usual"]))


def _directions(blocks: Sequence[Matrix]) -> np.ndarray:
    vectors = np.hstack(list(filter(is_dense, blocks)), dtype=np.float32)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)


def _shapes(subtokens: Sequence[Subtoken]) -> str:
    """Empty unless capitals or digits set every word apart from gibberish."""
    shapes = [shape(subtoken.text) for subtoken in subtokens]
    return "" if any(set(own.split()) <= _PLAIN_SHAPES for own in shapes) else "|".join(shapes)
