"""The training examples, in the form that the taggers and the network learn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from onmtlite.nlu.learning.pieces import Piece
from onmtlite.nlu.learning.tags import Scheme, Span
from onmtlite.nlu.message import Matrix


@dataclass(frozen=True)
class Lessons:
    """The first four have an item for each example."""

    sentences: Sequence[Sequence[Piece]]
    spans: Sequence[Sequence[Span]]
    token_counts: Sequence[int]
    labels: np.ndarray  # NO_TARGET for an example that only has entities
    label_count: int
    scheme: Scheme
    tokens: list[Matrix]  # of each featurizer, [all tokens, width]
    origins: list[int]  # the numbers of those featurizers

    @property
    def lengths(self) -> np.ndarray:
        return np.array([len(pieces) for pieces in self.sentences])

    @property
    def token_rows(self) -> list[int]:
        """Each piece's row in `tokens`, or -1."""
        firsts = accumulate(self.token_counts, initial=0)
        return [
            first + piece.token if piece.token >= 0 else -1
            for first, pieces in zip(firsts, self.sentences, strict=False)
            for piece in pieces
        ]
