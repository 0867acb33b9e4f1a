"""A linear-chain conditional random field, in NumPy.

Shapes: N positions of all sequences laid end to end, T tags. `transitions` is [T + 1, T + 1], from row to
column; its last row scores the first tag and its last column the final one. Minus infinity forbids a move.
"""

from dataclasses import dataclass

import numpy as np

# No tag falls further than this below the best at its position, or allowed paths could underflow to zero.
_LOWEST_SCORE = -50.0


@dataclass(frozen=True)
class Posterior:
    log_partition: float  # summed over the sequences
    marginals: np.ndarray  # [N, T]
    moves: np.ndarray  # [T + 1, T + 1]: how often each transition is expected


def forward_backward(emissions: np.ndarray, transitions: np.ndarray, lengths: np.ndarray) -> Posterior:
    """Works on probabilities, rescaled at each position, so that a step is one matmul."""
    peaks, potentials = emissions.max(axis=1), _potentials(emissions)
    factors = np.exp(transitions, dtype=np.float64)
    between, opening, closing = factors[:-1, :-1], factors[-1, :-1], factors[:-1, -1]
    lasts = lengths.cumsum() - 1
    firsts = lasts - lengths + 1
    steps = [firsts[lengths > position] + position for position in range(lengths.max())]

    alphas, scales = np.empty_like(potentials), np.empty((len(potentials), 1))
    for position, rows in enumerate(steps):
        alpha = potentials[rows] * (alphas[rows - 1] @ between if position else opening)
        scales[rows] = scale = alpha.sum(axis=1, keepdims=True)
        alphas[rows] = alpha / scale
    endings = alphas[lasts] @ closing

    betas = np.empty_like(potentials)
    betas[lasts] = closing / endings[:, None]
    potentials /= scales
    for rows in reversed(steps[1:]):
        betas[rows - 1] = (potentials[rows] * betas[rows]) @ between.T

    marginals, moves = alphas * betas, np.zeros_like(factors)
    potentials[firsts] = 0  # no move leads from one sequence into the next
    moves[:-1, :-1] = between * (alphas[:-1].T @ (potentials[1:] * betas[1:]))
    moves[-1, :-1], moves[:-1, -1] = marginals[firsts].sum(axis=0), marginals[lasts].sum(axis=0)
    log_partition = np.log(scales).sum() + np.log(endings).sum() + peaks.sum(dtype=np.float64)
    return Posterior(float(log_partition), marginals, moves)


def negative_log_likelihood(
    emissions: np.ndarray, transitions: np.ndarray, lengths: np.ndarray, tags: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Of the right `tags` [N], summed; then its gradients for the emissions and for the transitions."""
    posterior = forward_backward(emissions, transitions, lengths)
    chosen, moves = (np.arange(len(tags)), tags), moves_of(tags, lengths, emissions.shape[1])
    score = emissions[chosen].sum(dtype=np.float64) + transitions[moves].sum(dtype=np.float64)
    posterior.marginals[chosen] -= 1
    np.subtract.at(posterior.moves, moves, 1)
    gradients = posterior.marginals.astype(emissions.dtype), posterior.moves.astype(emissions.dtype)
    return posterior.log_partition - float(score), *gradients


def moves_of(tags: np.ndarray, lengths: np.ndarray, edge: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns of the transitions that these tags take."""
    ends = lengths.cumsum()
    return np.insert(tags, ends - lengths, edge), np.insert(tags, ends, edge)


class CrfDecoder:
    """Fixed transitions, made ready for tagging one sequence at a time."""

    def __init__(self, transitions: np.ndarray) -> None:
        self._transitions, self._between = transitions, transitions[:-1, :-1].copy()
        factors = np.exp(transitions, dtype=np.float64)
        self._factors, self._opening, self._closing = (
            factors[:-1, :-1].copy(),
            factors[-1, :-1],
            factors[:-1, -1],
        )

    def best_tags(self, emissions: np.ndarray) -> list[int]:
        bests = [self._transitions[-1, :-1] + emissions[0]]
        for emission in emissions[1:]:
            bests.append((bests[-1][:, None] + self._between).max(axis=0) + emission)
        path = [len(self._between)]
        for best in reversed(bests):
            path.append(int((best + self._transitions[:-1, path[-1]]).argmax()))
        return path[:0:-1]

    def marginals(self, emissions: np.ndarray) -> np.ndarray:
        """Those of `forward_backward`."""
        potentials = _potentials(emissions)
        alphas, betas = [potentials[0] * self._opening], [self._closing]
        for ahead, behind in zip(potentials[1:], potentials[:0:-1], strict=True):
            alphas.append(ahead * (alphas[-1] / alphas[-1].sum() @ self._factors))
            betas.append(self._factors @ (behind * betas[-1] / betas[-1].sum()))
        joint = np.array(alphas) * betas[::-1]
        return joint / joint.sum(axis=1, keepdims=True)


def _potentials(emissions: np.ndarray) -> np.ndarray:
    return np.exp(
        np.maximum(emissions - emissions.max(axis=1, keepdims=True), _LOWEST_SCORE), dtype=np.float64
    )
