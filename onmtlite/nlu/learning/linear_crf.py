"""Training a CRF whose scores are linear in sparse features, with L1 and L2 penalties."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from onmtlite.nlu.learning.crf import negative_log_likelihood
from onmtlite.nlu.learning.probabilities import log_softmax
from onmtlite.nlu.learning.tags import NO_TARGET, Scheme

_SENTENCES_AT_ONCE = 512


@dataclass(frozen=True)
class TaggedPieces:
    features: csr_matrix  # [pieces, features]
    targets: np.ndarray  # [pieces, 3]: tag, role and group
    lengths: np.ndarray  # [sentences]

    def chunks(self) -> Iterator["TaggedPieces"]:
        ends = np.append(0, self.lengths.cumsum())
        for first in range(0, len(self.lengths), _SENTENCES_AT_ONCE):
            lengths = self.lengths[first : first + _SENTENCES_AT_ONCE]
            rows = slice(ends[first], ends[first + len(lengths)])
            yield TaggedPieces(self.features[rows], self.targets[rows], lengths)


def fit_linear_crf(
    data: TaggedPieces, scheme: Scheme, l1: float, l2: float, iterations: int
) -> tuple[csr_matrix, np.ndarray]:
    """The weights [features, scores] and the transitions. A feature only scores what it was seen with."""
    from scipy.optimize import Bounds, minimize

    weights = np.zeros((data.features.shape[1], sum(scheme.sizes)), np.float32)
    slots, chunks = _seen_together(data, scheme), list(data.chunks())
    size = len(slots) + scheme.forbidden.size

    def unpack(halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each weight is one non-negative number minus another, which makes the L1 penalty smooth."""
        flat = halves[:size] - halves[size:]
        weights.flat[slots] = flat[: len(slots)]
        return flat, flat[len(slots) :].reshape(scheme.forbidden.shape).astype(np.float32)

    def objective(halves: np.ndarray) -> tuple[float, np.ndarray]:
        flat, transitions = unpack(halves)
        total, gradient = l1 * halves.sum() + l2 * flat @ flat, 2 * l2 * flat
        for chunk in chunks:
            loss, for_scores, for_transitions = _loss(chunk, chunk.features @ weights, transitions, scheme)
            total += loss
            gradient += np.append((chunk.features.T @ for_scores).flat[slots], for_transitions)
        return total, np.append(l1 + gradient, l1 - gradient)

    settings = {"maxiter": iterations, "maxcor": 6}
    best = minimize(
        objective, np.zeros(2 * size), method="L-BFGS-B", jac=True, bounds=Bounds(0), options=settings
    )
    _, transitions = unpack(best.x)
    return csr_matrix(weights), transitions


def _seen_together(data: TaggedPieces, scheme: Scheme) -> np.ndarray:
    """Flat places among the weights."""
    rows, kinds = np.nonzero(data.targets != NO_TARGET)
    columns = data.targets[rows, kinds] + np.cumsum([0, *scheme.sizes])[kinds]
    wanted = csr_matrix((np.ones(len(rows)), (rows, columns)), shape=(len(data.targets), sum(scheme.sizes)))
    together = (abs(data.features).T @ wanted).tocoo()
    return np.sort(together.row.astype(np.int64) * together.shape[1] + together.col)


def _loss(
    data: TaggedPieces, scores: np.ndarray, transitions: np.ndarray, scheme: Scheme
) -> tuple[float, np.ndarray, np.ndarray]:
    """With its gradients for the scores and for the transitions."""
    emissions, *attributes = np.split(scores, np.cumsum(scheme.sizes[:-1]), axis=1)
    loss, for_emissions, for_transitions = negative_log_likelihood(
        emissions, transitions + scheme.forbidden, data.lengths, data.targets[:, 0]
    )
    gradients = [for_emissions]
    for own, targets in zip(attributes, data.targets.T[1:], strict=True):
        gradients.append(np.zeros_like(own))
        if len(rows := np.flatnonzero(targets != NO_TARGET)):
            log_probabilities = log_softmax(own[rows])
            loss -= float(log_probabilities[np.arange(len(rows)), targets[rows]].sum())
            gradients[-1][rows] = np.exp(log_probabilities)
            gradients[-1][rows, targets[rows]] -= 1
    return loss, np.hstack(gradients), for_transitions
