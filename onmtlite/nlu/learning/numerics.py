"""NumPy helpers. Importing softmax from `scipy.special` would slow the start."""

from contextlib import ContextDecorator
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController


def log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def softmax(scores: np.ndarray) -> np.ndarray:
    return np.exp(log_softmax(scores))


def cross_entropy(scores: np.ndarray, targets: np.ndarray, smoothing: float) -> tuple[float, np.ndarray]:
    """Summed over the rows whose target is not negative, with its gradient."""
    gradient = np.zeros_like(scores)
    if not len(rows := np.flatnonzero(targets >= 0)):
        return 0.0, gradient
    log_probabilities = log_softmax(scores[rows])
    wanted = np.full_like(log_probabilities, smoothing / scores.shape[1])
    wanted[np.arange(len(rows)), targets[rows]] += 1 - smoothing
    gradient[rows] = np.exp(log_probabilities) - wanted
    return -float(np.vdot(wanted, log_probabilities)), gradient


class StepOrder:
    """Sequences that lie end to end, rearranged by position, so that a step of a recurrence is a slice.

    The longest come first in each step, so those that go on are the first of the step before.
    """

    def __init__(self, lengths: np.ndarray) -> None:
        by_length = np.argsort(-lengths, kind="stable")
        lengths, ends = lengths[by_length], lengths.cumsum()[by_length]
        positions, sequences = np.nonzero(np.arange(lengths[0])[:, None] < lengths)
        sizes = np.bincount(positions)
        starts = sizes.cumsum() - sizes
        self.rows = (ends - lengths)[sequences] + positions  # where each lay before
        self.reversed_rows = ends[sequences] - 1 - positions
        self.previous = (starts[positions - 1] + sequences)[len(lengths) :]  # of all but the first step's
        self.lasts = starts[lengths - 1] + np.arange(len(lengths))
        # Each step's slice, and that of the same sequences in the step before.
        self.steps = [
            (slice(start, start + size), slice(before, before + size) if start else None)
            for start, before, size in zip(
                starts.tolist(), [0, *starts.tolist()], sizes.tolist(), strict=False
            )
        ]


class _OneBlasThread(ContextDecorator):
    """These matmuls are too small to share out, and on a busy machine threads make them far slower.

    The limit is the whole process's, so it lasts from the first thread's entry to the last one's exit.
    """

    def __init__(self) -> None:
        self._lock, self._inside = Lock(), 0

    @cached_property
    def _libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = self._libraries.limit(limits=1)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()
