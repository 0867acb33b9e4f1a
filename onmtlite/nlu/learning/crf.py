"""A linear-chain conditional random field, in NumPy.

Shapes: N positions of all sequences laid end to end, T tags. `transitions` is [T + 1, T + 1], from row to
column; its last row scores the first tag and its last column the final one. Minus infinity forbids a move.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onmtlite.nlu.learning.numerics import StepOrder

# No tag falls further than this below the best at its position, or allowed paths could underflow to zero.
_LOWEST_SCORES: dict[type, float] = {np.float64: -50.0, np.float32: -18.0}


@dataclass(frozen=True)
class Posterior:
    log_partition: float  # summed over the sequences
    marginals: np.ndarray  # [N, T]
    moves: Callable[[], np.ndarray]  # [T + 1, T + 1]: how often each transition is expected


class Crf:
    def __init__(self, transitions: np.ndarray, dtype: type = np.float64) -> None:
        """Training takes float32, which is twice as fast."""
        self.transitions, self._dtype = transitions, dtype
        factors = np.exp(transitions, dtype=dtype)
        self._between, self._opening, self._closing = (
            factors[:-1, :-1].copy(),
            factors[-1, :-1],
            factors[:-1, -1],
        )
        self._backwards = self._between.T.copy()  # BLAS is slower on small transposed matrices

    def posterior(self, emissions: np.ndarray, lengths: np.ndarray) -> Posterior:
        """Forward-backward on probabilities, rescaled at each position, so that a step is one matmul."""
        order, peaks = StepOrder(lengths), emissions.max(axis=1, keepdims=True)
        clipped = np.maximum(emissions - peaks, _LOWEST_SCORES[self._dtype])
        potentials = np.exp(clipped[order.rows], dtype=self._dtype)
        alphas = np.empty_like(potentials)
        scales: np.ndarray = np.empty((len(potentials), 1), self._dtype)
        for now, before in order.steps:
            reached = alphas[before] @ self._between if before else self._opening
            scales[now, 0] = np.einsum("...t,...t->...", potentials[now], reached)
            potentials[now] *= 1 / scales[now]
            np.multiply(potentials[now], reached, out=alphas[now])
        endings = alphas[order.lasts] @ self._closing

        betas = np.empty_like(potentials)
        betas[order.lasts] = self._closing / endings[:, None]
        for now, before in reversed(order.steps[1:]):
            potentials[now] *= betas[now]
            np.matmul(potentials[now], self._backwards, out=betas[before])
        betas *= alphas
        marginals = np.empty_like(betas)
        marginals[order.rows] = betas

        def moves() -> np.ndarray:
            counts: np.ndarray = np.zeros(self.transitions.shape, self._dtype)
            counts[:-1, :-1] = self._between * (alphas[order.previous].T @ potentials[len(lengths) :])
            counts[-1, :-1], counts[:-1, -1] = (
                betas[: len(lengths)].sum(axis=0),
                betas[order.lasts].sum(axis=0),
            )
            return counts

        log_partition = sum(own.sum(dtype=np.float64) for own in (np.log(scales), np.log(endings), peaks))
        return Posterior(float(log_partition), marginals, moves)

    def loss(
        self, emissions: np.ndarray, lengths: np.ndarray, tags: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The negative log-likelihood of `tags` [N]; then its gradients for emissions and transitions."""
        posterior = self.posterior(emissions, lengths)
        chosen, moves = (np.arange(len(tags)), tags), moves_of(tags, lengths, emissions.shape[1])
        score = emissions[chosen].sum(dtype=np.float64) + self.transitions[moves].sum(dtype=np.float64)
        for_emissions, for_transitions = posterior.marginals, posterior.moves()
        for_emissions[chosen] -= 1
        np.subtract.at(for_transitions, moves, 1)
        gradients = _rounded(for_emissions, emissions.dtype), _rounded(for_transitions, emissions.dtype)
        return posterior.log_partition - float(score), *gradients

    def decode(self, emissions: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tags [N] of each sequence's best path, and the marginals."""
        marginals, firsts = self.posterior(emissions, lengths).marginals, lengths.cumsum() - lengths
        tags = marginals.argmax(axis=1)
        # If the likeliest tags leave less than half of the probability to all others, they are the best path.
        is_sure = np.add.reduceat(1 - marginals.max(axis=1), firsts) < 0.5
        for first, length in zip(firsts[~is_sure], lengths[~is_sure], strict=True):
            tags[first : first + length] = self._viterbi(emissions[first : first + length])
        return tags, marginals

    def _viterbi(self, emissions: np.ndarray) -> list[int]:
        bests, between = [self.transitions[-1, :-1] + emissions[0]], self.transitions[:-1, :-1]
        for emission in emissions[1:]:
            bests.append((bests[-1][:, None] + between).max(axis=0) + emission)
        path = [len(between)]
        for best in reversed(bests):
            path.append(int((best + self.transitions[:-1, path[-1]]).argmax()))
        return path[:0:-1]


def moves_of(tags: np.ndarray, lengths: np.ndarray, edge: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns of the transitions that these tags take."""
    ends = lengths.cumsum()
    sources = np.roll(tags, 1)
    sources[ends - lengths] = edge
    return np.append(sources, tags[ends - 1]), np.append(tags, np.full(len(ends), edge))


def _rounded(gradient: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Without tiny values, as matmuls on subnormal numbers are many times slower."""
    gradient += 1
    gradient -= 1
    return gradient.astype(dtype, copy=False)
