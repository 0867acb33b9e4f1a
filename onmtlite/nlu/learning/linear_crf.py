"""A CRF whose scores are linear in sparse features, trained with L1 and L2 penalties."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_matrix, hstack
from threadpoolctl import threadpool_limits

from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning.crf import Crf, moves_of
from onmtlite.nlu.learning.features import row_of_each_value, used_columns
from onmtlite.nlu.learning.progress import Progress
from onmtlite.nlu.learning.tags import NO_TARGET, TagScheme

_SENTENCES_AT_ONCE = 128
_RARE = 3


@dataclass(frozen=True)
class CrfExamples:
    features: csr_matrix  # [subtokens, features]
    targets: np.ndarray  # [subtokens, 3]: tag, role and group
    lengths: np.ndarray  # [sentences]


class CrfChunk(NamedTuple):
    """Sentences of like length, as the CRF loops over the longest, with only the features that they have."""

    rows: np.ndarray  # their subtokens' numbers
    features: csr_matrix
    lengths: np.ndarray
    slots: np.ndarray  # of those features' weights in the vector of all
    places: np.ndarray  # of the same in a flat [their features, scores]


@dataclass(frozen=True)
class LinearCrf:
    weights: csr_matrix  # [features, scores]; a feature scores only what it was seen with
    transitions: np.ndarray

    @classmethod
    def fit(
        cls, data: CrfExamples, scheme: TagScheme, l1: float, l2: float, iterations: int, title: str
    ) -> "LinearCrf":
        from scipy.optimize import Bounds, minimize

        likelihood = CrfLikelihood(data, scheme, _SENTENCES_AT_ONCE)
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
        return likelihood.crf(*likelihood.unpack(units * (best[:size] - best[size:] if l1 else best)))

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

    def __init__(self, data: CrfExamples, scheme: TagScheme, chunk_size: int, shares: bool = False) -> None:
        """With `shares`, a feature also has weights for the scheme's `factors`."""
        self.scheme, self._targets, self.seen = scheme, data.targets, _seen_together(data, scheme)
        self._factors = scheme.factors if shares else scheme.factors[:0]
        self.seen = hstack([self.seen, self.seen @ csr_matrix(self._factors.T)], "csr")
        self.size = self.seen.nnz + scheme.forbidden.size
        self.counts = np.append(self.seen.data, _moves(data, scheme))  # how often each weight is right
        slots = csr_matrix((np.arange(self.seen.nnz), self.seen.indices, self.seen.indptr), self.seen.shape)
        shuffled, ends = np.random.default_rng(0).permutation(len(data.lengths)), data.lengths.cumsum()
        by_length = shuffled[np.argsort(data.lengths[shuffled], kind="stable")]
        self.chunks: list[CrfChunk] = []
        for sentences in np.array_split(by_length, -(-len(by_length) // chunk_size)):
            lengths = data.lengths[sentences]
            rows = np.repeat(ends[sentences] - lengths.cumsum(), lengths) + np.arange(lengths.sum())
            used, features = used_columns(data.features[rows])
            own = slots[used]
            places = row_of_each_value(own) * own.shape[1] + own.indices
            self.chunks.append(CrfChunk(rows, features, lengths, own.data, places))

    def crf(self, weights: np.ndarray, transitions: np.ndarray) -> LinearCrf:
        matrix = csr_matrix((weights, self.seen.indices, self.seen.indptr), self.seen.shape, copy=True)
        matrix.eliminate_zeros()
        return LinearCrf(matrix, transitions)

    def unpack(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights, transitions = np.split(vector.astype(np.float32), [self.seen.nnz])
        return weights, transitions.reshape(self.scheme.forbidden.shape)

    def __call__(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        (weights, transitions), total, gradient = self.unpack(vector), 0.0, np.zeros(self.size)
        crf = self.scheme.crf(transitions, np.float32)
        for chunk in self.chunks:
            loss, for_slots, for_transitions, _ = self.of_chunk(chunk, weights, crf)
            total += loss
            gradient[chunk.slots] += for_slots
            gradient[len(weights) :] += for_transitions.ravel()
        return total, gradient

    def of_chunk(
        self, chunk: CrfChunk, weights: np.ndarray, crf: Crf, added: np.ndarray | None = None
    ) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        """The loss, and its gradients for the chunk's slots, the transitions and scores that are `added`."""
        unfolded = np.zeros((chunk.features.shape[1], self.seen.shape[1]), np.float32)
        unfolded.ravel()[chunk.places] = weights[chunk.slots]
        scores = chunk.features @ unfolded
        if added is not None:
            scores += added
        loss, for_scores, for_transitions = self.scheme.loss(
            self.scheme.with_factors_added(scores), crf, chunk.lengths, self._targets[chunk.rows]
        )
        for_scores = np.hstack([for_scores, for_scores @ self._factors.T])
        return loss, (chunk.features.T @ for_scores).ravel()[chunk.places], for_transitions, for_scores


def _moves(data: CrfExamples, scheme: TagScheme) -> np.ndarray:
    counts = np.zeros(scheme.forbidden.shape)
    np.add.at(counts, moves_of(data.targets[:, 0], data.lengths, scheme.tag_count), 1)
    return counts


def _seen_together(data: CrfExamples, scheme: TagScheme) -> csr_matrix:
    rows, kinds = np.nonzero(data.targets != NO_TARGET)
    columns = data.targets[rows, kinds] + np.cumsum([0, *scheme.sizes])[kinds]
    wanted = csr_matrix((np.ones(len(rows)), (rows, columns)), shape=(len(data.targets), sum(scheme.sizes)))
    return csr_matrix(abs(data.features).T @ wanted)
