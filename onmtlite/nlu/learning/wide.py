"""The linear half of the intent classifier: an SVM over the sentence features and pairs of words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning import words
from onmtlite.nlu.learning.pieces import Piece
from onmtlite.nlu.learning.sparse import Columns
from onmtlite.nlu.learning.storage import in_order, numbered
from onmtlite.nlu.learning.svm import BIAS, fit_svm
from onmtlite.nlu.learning.weighting import Weighting
from onmtlite.nlu.message import Matrix

COST = 1.0
MOST_PAIR_WEIGHTS = 20_000_000  # bounds the memory for many examples with many labels


@dataclass(frozen=True)
class WideClassifier:
    pairs: Columns
    weighting: Weighting
    weights: list[np.ndarray]

    @classmethod
    def fit(
        cls, blocks: list[Matrix], sentences: Sequence[Sequence[Piece]], labels: np.ndarray, label_count: int
    ) -> Self:
        seen = Counter(chain.from_iterable(map(words.pairs, sentences)))
        pairs = Columns(pair for pair, _ in seen.most_common(MOST_PAIR_WEIGHTS // label_count))
        blocks = [*blocks, pairs.count(map(words.pairs, sentences))]
        weighting = Weighting.fit(blocks)
        with threadpool_limits(1, "blas"):  # one thread repeats exactly
            return cls(pairs, weighting, fit_svm(weighting(blocks), labels, label_count, COST))

    def margins(self, blocks: list[Matrix], pieces: Sequence[Piece]) -> np.ndarray:
        """Of one sentence: about 1 for the right label, and -1 or less for the others."""
        return self.weighting.product([*blocks, self.pairs.count([words.pairs(pieces)])], self.weights) + BIAS

    def state(self) -> tuple[dict[str, Any], Arrays]:
        arrays = numbered("weights", self.weights) | numbered("statistics", self.weighting.statistics)
        return {"pairs": self.pairs.names}, arrays | {"lengths": self.weighting.lengths}

    @classmethod
    def restore(cls, state: dict[str, Any], arrays: Arrays) -> Self:
        weighting = Weighting(in_order("statistics", arrays), arrays["lengths"])
        return cls(Columns(state["pairs"]), weighting, in_order("weights", arrays))
