"""A linear support vector machine for each label against the rest, all solved at once."""

from collections.abc import Sequence

import numpy as np

from onmtlite.nlu.message import Matrix

# Fixed, not learned: a text with no known feature is then as far from every label as a wrong example.
BIAS = -1.0

_MOST_ITERATIONS = 500
_POWER_ITERATIONS = 12


def fit_svm(
    blocks: Sequence[Matrix], labels: np.ndarray, label_count: int, cost: float = 1.0, tolerance: float = 0.02
) -> list[np.ndarray]:
    """Weights [width, labels] for each block, minimising |w|² / 2 + cost × the squared hinge loss.

    Accelerated projected gradient descent on the dual needs only two products with the features a step.
    """
    signs = np.where(labels[:, None] == np.arange(label_count), 1, -1).astype(
        np.float32
    )  # [examples, labels]
    ridge = 1 / (2 * cost)
    steepest = 1.05 * _largest_eigenvalue(blocks) + ridge
    momentum = (steepest**0.5 - ridge**0.5) / (steepest**0.5 + ridge**0.5)
    duals = ahead = np.zeros_like(signs)
    for _ in range(_MOST_ITERATIONS):
        gradient = signs * (_gram_product(blocks, signs * ahead) + BIAS) + ridge * ahead - 1
        before, duals = duals, np.maximum(ahead - gradient / steepest, 0)
        if steepest * np.abs(duals - ahead).max() < tolerance:
            break
        ahead = duals + momentum * (duals - before)
    return [block.T @ (signs * duals) for block in blocks]


def _gram_product(blocks: Sequence[Matrix], x: np.ndarray) -> np.ndarray:
    return np.sum([block @ (block.T @ x) for block in blocks], axis=0)


def _largest_eigenvalue(blocks: Sequence[Matrix]) -> float:
    vector, length = np.random.default_rng(0).random(blocks[0].shape[0], np.float32), 0.0
    for _ in range(_POWER_ITERATIONS):
        vector = _gram_product(blocks, vector / max(float(np.linalg.norm(vector)), 1e-12))
        length = float(np.linalg.norm(vector))
    return length
