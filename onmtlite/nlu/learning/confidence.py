"""From the two halves' scores to confidences."""

import numpy as np

from onmtlite.nlu.learning.probabilities import softmax

WIDE_WEIGHT = 3.0
DEEP_WEIGHT = 0.5


def intent_probabilities(margins: np.ndarray, deep_scores: np.ndarray) -> np.ndarray:
    """Given that the text has one of the intents."""
    return softmax(WIDE_WEIGHT * margins.astype(np.float64) + DEEP_WEIGHT * deep_scores)
