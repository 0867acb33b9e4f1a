"""The linear half of the tagger: a CRF over nearby words, known entities, the intent and vectors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning.features import FeatureIndex, is_dense, with_values
from onmtlite.nlu.learning.linear_crf import CrfExamples, CrfLikelihood, LinearCrf
from onmtlite.nlu.learning.progress import with_progress
from onmtlite.nlu.learning.subtokens import context_features
from onmtlite.nlu.learning.tags import Sentences, TaggedSentences, TagScheme
from onmtlite.nlu.learning.training import batch_size_for

RATE, VECTOR_RATE = 0.15, 0.05
DROPOUT = 0.2
SHARE_WITH_VECTORS = 0.75  # beside the network, which makes less of them
MIN_EPOCHS, MAX_EPOCHS = 5, 20
MAX_FLAGS = 256  # a sparse featurizer with no more columns gives flags, such as those of lookup tables

_FIRST_SQUARES = 0.01


@dataclass(frozen=True)
class LinearTagger:
    columns: FeatureIndex
    crf: LinearCrf
    for_vectors: np.ndarray | None  # [width of the dense features, scores]

    @classmethod
    def fit(cls, data: TaggedSentences, title: str, seed: int) -> Self:
        """With AdaGrad and dropout, which need a few epochs where L-BFGS needs dozens."""
        scheme, size = data.scheme, len(data.lengths)
        columns, features = FeatureIndex().learn(_described(data, data.labels))
        targets = np.concatenate(list(map(scheme.targets, data.spans, data.lengths)))
        examples = CrfExamples(features, targets, data.lengths)
        likelihood = CrfLikelihood(examples, scheme, batch_size_for(size) // 2, shares=True)
        rng, vectors, chunks = np.random.default_rng(seed), _vectors(data), likelihood.chunks
        weights, transitions = _AdaGrad(RATE, likelihood.seen.nnz), _AdaGrad(RATE, *scheme.forbidden.shape)
        for_vectors = _AdaGrad(VECTOR_RATE, vectors.shape[1], likelihood.seen.shape[1])

        def dropout(values: np.ndarray) -> np.ndarray:
            return values * (rng.random(values.shape, np.float32) >= DROPOUT) / np.float32(1 - DROPOUT)

        epochs = min(max(round(70 / size**0.3), MIN_EPOCHS), MAX_EPOCHS)
        order = [chunks[number] for _ in range(epochs) for number in rng.permutation(len(chunks))]
        for chunk in with_progress(order, title, len(order)):
            noisy = chunk._replace(features=with_values(chunk.features, dropout(chunk.features.data)))
            x, crf = dropout(vectors[chunk.rows]), scheme.crf(transitions.values, np.float32)
            _, for_slots, for_transitions, for_scores = likelihood.of_chunk(
                noisy, weights.values, crf, x @ for_vectors.values if x.size else None
            )
            weights.update(for_slots, chunk.slots)
            transitions.update(for_transitions)
            for_vectors.update(x.T @ for_scores)
        trained = likelihood.crf(weights.values, transitions.values)
        return cls(columns, trained, for_vectors.values if vectors.size else None)

    def scores(self, batch: Sentences, labels: np.ndarray, scheme: TagScheme) -> np.ndarray:
        scores = self.columns.matmul(_described(batch, labels), self.crf.weights)
        if self.for_vectors is not None:
            scores += _vectors(batch) @ self.for_vectors
        return scheme.with_factors_added(scores)

    def mixed(self, own: np.ndarray, networks: np.ndarray) -> np.ndarray:
        share = 0.5 if self.for_vectors is None else SHARE_WITH_VECTORS
        return share * own + (1 - share) * networks

    def state(self) -> tuple[dict[str, Any], Arrays]:
        vectors = {} if self.for_vectors is None else {"vectors": self.for_vectors}
        return {"columns": self.columns.names}, {**self.crf.arrays(), **vectors}

    @classmethod
    def restore(cls, state: dict[str, Any], arrays: Arrays) -> Self:
        return cls(FeatureIndex(state["columns"]), LinearCrf.restore(arrays), arrays.get("vectors"))


class _AdaGrad:
    def __init__(self, rate: float, *shape: int) -> None:
        self.values, self._squares = np.zeros(shape, np.float32), np.full(shape, _FIRST_SQUARES, np.float32)
        self._rate = rate

    def update(self, gradient: np.ndarray, where: np.ndarray | slice = slice(None)) -> None:
        self._squares[where] = squares = self._squares[where] + np.square(gradient)
        self.values[where] -= self._rate * gradient / np.sqrt(squares)


def _vectors(batch: Sentences) -> np.ndarray:
    """[subtokens, width]: the dense features of the token around each, with values of about 1 / 4."""
    blocks = [np.zeros((sum(batch.token_counts), 0), np.float32)]
    for block in filter(is_dense, batch.tokens):
        blocks.append(block / (4 * np.sqrt(np.square(block).mean(axis=1, keepdims=True)) + 1e-12))
    return np.pad(np.hstack(blocks, dtype=np.float32), ((0, 1), (0, 0)))[batch.token_rows]  # row -1 is zero


def _described(batch: Sentences, labels: np.ndarray) -> Iterator[list[str]]:
    """The names of each subtoken's features."""
    flags = [
        (block.indptr.tolist(), [_flag(number, column) for column in block.indices.tolist()])
        for number, block in enumerate(batch.tokens)
        if not is_dense(block) and block.shape[1] <= MAX_FLAGS
    ]
    tokens = iter(batch.token_rows)
    for subtokens, mentions, label in zip(batch.subtokens, batch.mentions, labels.tolist(), strict=True):
        rows = list(context_features(subtokens, label))
        for first, stop, kind in mentions:
            for at in range(first, stop):
                rows[at] += _mention(kind, at == first, at == stop - 1, min(stop - first, 3))
        for names, token in zip(rows, tokens, strict=False):
            for starts, own in flags if token >= 0 else ():
                names += own[starts[token] : starts[token + 1]]
            yield names


@cache
def _flag(featurizer: int, column: int) -> str:
    return f"flag {featurizer} {column}"


@cache
def _mention(kind: int, is_first: bool, is_last: bool, length: int) -> tuple[str, str]:
    return f"known {kind} {is_first:d}{is_last:d}", f"mention {is_first:d}{is_last:d} {length}"
