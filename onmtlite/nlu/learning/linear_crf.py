"""A CRF whose scores are linear in sparse features, trained with L1 and L2 penalties."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning.crf import moves_of
from onmtlite.nlu.learning.features import FeatureIndex, is_dense
from onmtlite.nlu.learning.progress import Progress
from onmtlite.nlu.learning.subtokens import context_features
from onmtlite.nlu.learning.tags import NO_TARGET, Sentences, TaggedSentences, TagScheme

_SENTENCES_AT_ONCE = 128
_RARE = 3

L2_PENALTY = 0.1
ITERATIONS = 20
MAX_FLAGS = 256  # a sparse featurizer with no more columns gives flags, such as those of lookup tables


@dataclass(frozen=True)
class CrfExamples:
    features: csr_matrix  # [subtokens, features]
    targets: np.ndarray  # [subtokens, 3]: tag, role and group
    lengths: np.ndarray  # [sentences]

    def chunks(self) -> Iterator["CrfExamples"]:
        """Each of sentences of like length, as the CRF loops over the longest."""
        rows = np.split(np.arange(len(self.targets)), self.lengths.cumsum()[:-1])
        by_length = np.argsort(self.lengths, kind="stable")
        for first in range(0, len(by_length), _SENTENCES_AT_ONCE):
            sentences = by_length[first : first + _SENTENCES_AT_ONCE]
            own = np.concatenate([rows[sentence] for sentence in sentences])
            yield CrfExamples(self.features[own], self.targets[own], self.lengths[sentences])


@dataclass(frozen=True)
class LinearCrf:
    weights: csr_matrix  # [features, scores]; a feature scores only what it was seen with
    transitions: np.ndarray

    @classmethod
    def fit(
        cls, data: CrfExamples, scheme: TagScheme, l1: float, l2: float, iterations: int, title: str
    ) -> Self:
        from scipy.optimize import Bounds, minimize

        likelihood = CrfLikelihood(data, scheme)
        # The loss is far steeper along frequent features. In these units L-BFGS needs far fewer steps.
        size, units = likelihood.size, np.sqrt(_RARE / (_RARE + likelihood.counts))

        def smooth(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = likelihood(weights := units * scaled)
            return loss + l2 * float(weights @ weights), units * (gradient + 2 * l2 * weights)

        def halved(halves: np.ndarray) -> tuple[float, np.ndarray]:
            """Each weight is one non-negative number minus another, which makes the L1 penalty smooth."""
            loss, gradient = smooth(halves[:size] - halves[size:])
            penalty = l1 * float(units @ (halves[:size] + halves[size:]))
            return loss + penalty, np.append(l1 * units + gradient, l1 * units - gradient)

        # One thread makes the result repeatable.
        with threadpool_limits(1, "blas"), Progress(title, iterations) as progress:
            best = minimize(
                halved if l1 else smooth,
                np.zeros(2 * size if l1 else size),
                method="L-BFGS-B",
                jac=True,
                bounds=Bounds(0) if l1 else None,
                callback=lambda _: progress.advance(),
                options={"maxiter": iterations, "maxcor": 6},
            ).x
        weights, transitions = likelihood.unpack(units * (best[:size] - best[size:] if l1 else best))
        matrix = csr_matrix((weights, likelihood.seen.indices, likelihood.seen.indptr), likelihood.seen.shape)
        matrix.eliminate_zeros()
        return cls(matrix, transitions)

    def scores(self, features: csr_matrix) -> np.ndarray:
        return (features @ self.weights).toarray()

    def arrays(self) -> Arrays:
        parts = {"values": self.weights.data, "scores": self.weights.indices, "starts": self.weights.indptr}
        return parts | {"shape": np.array(self.weights.shape), "transitions": self.transitions}

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        weights = csr_matrix((arrays["values"], arrays["scores"], arrays["starts"]), tuple(arrays["shape"]))
        weights.check_format()
        return cls(weights, arrays["transitions"])


class CrfLikelihood:
    """The loss and its gradient for one vector: the weights at the places of `seen`, then the transitions."""

    def __init__(self, data: CrfExamples, scheme: TagScheme) -> None:
        self.scheme, self.seen = scheme, _seen_together(data, scheme)
        self.size = self.seen.nnz + scheme.forbidden.size
        self.counts = np.append(self.seen.data, _moves(data, scheme))  # how often each weight is right
        slots = csr_matrix((np.arange(self.seen.nnz), self.seen.indices, self.seen.indptr), self.seen.shape)
        self._chunks = []
        for chunk in data.chunks():  # each unfolds only the weights of its own features
            used = np.unique(chunk.features.indices)
            own = slots[used].tocoo()
            places = own.row.astype(np.int64) * own.shape[1] + own.col
            self._chunks.append((replace(chunk, features=chunk.features[:, used]), own.data, places))

    def unpack(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights, transitions = np.split(vector.astype(np.float32), [self.seen.nnz])
        return weights, transitions.reshape(self.scheme.forbidden.shape)

    def __call__(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        (weights, transitions), total, gradient = self.unpack(vector), 0.0, np.zeros(self.size)
        crf = self.scheme.crf(transitions, np.float32)
        for chunk, slots, places in self._chunks:
            unfolded = np.zeros((chunk.features.shape[1], self.seen.shape[1]), np.float32)
            unfolded.ravel()[places] = weights[slots]
            loss, for_scores, for_transitions = self.scheme.loss(
                chunk.features @ unfolded, crf, chunk.lengths, chunk.targets
            )
            total += loss
            gradient[slots] += (chunk.features.T @ for_scores).ravel()[places]
            gradient[len(weights) :] += for_transitions.ravel()
        return total, gradient


def _moves(data: CrfExamples, scheme: TagScheme) -> np.ndarray:
    counts = np.zeros(scheme.forbidden.shape)
    np.add.at(counts, moves_of(data.targets[:, 0], data.lengths, scheme.tag_count), 1)
    return counts


def _seen_together(data: CrfExamples, scheme: TagScheme) -> csr_matrix:
    rows, kinds = np.nonzero(data.targets != NO_TARGET)
    columns = data.targets[rows, kinds] + np.cumsum([0, *scheme.sizes])[kinds]
    wanted = csr_matrix((np.ones(len(rows)), (rows, columns)), shape=(len(data.targets), sum(scheme.sizes)))
    return csr_matrix(abs(data.features).T @ wanted)


@dataclass(frozen=True)
class LinearTagger:
    """The linear half of DIETClassifier's tagger: a CRF over nearby words, the intent and flags."""

    columns: FeatureIndex
    crf: LinearCrf

    @classmethod
    def fit(cls, data: TaggedSentences, title: str) -> Self:
        columns, features = FeatureIndex().learn(_described(data, data.labels))
        targets = np.concatenate(list(map(data.scheme.targets, data.spans, data.lengths)))
        examples = CrfExamples(features, targets, data.lengths)
        return cls(columns, LinearCrf.fit(examples, data.scheme, 0, L2_PENALTY, ITERATIONS, title))

    def scores(self, batch: Sentences, labels: np.ndarray) -> np.ndarray:
        return self.columns.matmul(_described(batch, labels), self.crf.weights)

    def state(self) -> tuple[dict[str, Any], Arrays]:
        return {"columns": self.columns.names}, self.crf.arrays()

    @classmethod
    def restore(cls, state: dict[str, Any], arrays: Arrays) -> Self:
        return cls(FeatureIndex(state["columns"]), LinearCrf.restore(arrays))


def _described(batch: Sentences, labels: np.ndarray) -> Iterator[list[str]]:
    """The names of each subtoken's features."""
    flags = [
        (block.indptr.tolist(), [_flag(number, column) for column in block.indices.tolist()])
        for number, block in enumerate(batch.tokens)
        if not is_dense(block) and block.shape[1] <= MAX_FLAGS
    ]
    contexts = chain.from_iterable(map(context_features, batch.subtokens, labels.tolist()))
    for names, token in zip(contexts, batch.token_rows, strict=True):
        for starts, own in flags if token >= 0 else ():
            names += own[starts[token] : starts[token + 1]]
        yield names


@cache
def _flag(featurizer: int, column: int) -> str:
    return f"flag {featurizer} {column}"
