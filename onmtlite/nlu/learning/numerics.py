"""NumPy helpers for parsing. Importing softmax from `scipy.special` would slow the start."""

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


class _OneBlasThread(ContextDecorator):
    """One message's matmuls are too small to share out, and on a busy machine threads make them far slower.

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
