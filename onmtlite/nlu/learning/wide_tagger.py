"""The linear half of the entity tagger: a CRF over nearby words, the intent and the featurizers' flags."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix

from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning import words
from onmtlite.nlu.learning.lessons import Lessons
from onmtlite.nlu.learning.linear_crf import LinearCrf, TaggedPieces
from onmtlite.nlu.learning.pieces import Piece
from onmtlite.nlu.learning.sparse import Columns, is_dense
from onmtlite.nlu.message import Matrix

L2_PENALTY = 0.1
ITERATIONS = 20
MOST_FLAGS = 256  # a sparse featurizer with no more columns gives flags, such as those of lookup tables


@dataclass(frozen=True)
class WideTagger:
    columns: Columns
    crf: LinearCrf

    @classmethod
    def fit(cls, lessons: Lessons, title: str) -> Self:
        def rows() -> Iterator[list[str]]:
            contexts = chain.from_iterable(map(words.contexts, lessons.sentences, lessons.labels.tolist()))
            return _with_flags(contexts, lessons.tokens, lessons.token_rows)

        columns, lengths = Columns(chain.from_iterable(rows())), lessons.lengths
        targets = np.concatenate(list(map(lessons.scheme.targets, lessons.spans, lengths)))
        data = TaggedPieces(columns.count(rows()), targets, lengths)
        return cls(columns, LinearCrf.fit(data, lessons.scheme, 0, L2_PENALTY, ITERATIONS, title))

    def scores(self, pieces: Sequence[Piece], tokens: list[Matrix], label: int) -> np.ndarray:
        rows = _with_flags(words.contexts(pieces, label), tokens, [piece.token for piece in pieces])
        return self.columns.product(rows, self.crf.weights)

    def state(self) -> tuple[dict[str, Any], Arrays]:
        return {"columns": self.columns.names}, self.crf.arrays()

    @classmethod
    def restore(cls, state: dict[str, Any], arrays: Arrays) -> Self:
        return cls(Columns(state["columns"]), LinearCrf.restore(arrays))


def _with_flags(
    rows: Iterable[list[str]], tokens: list[Matrix], token_rows: list[int]
) -> Iterator[list[str]]:
    narrow: dict[int, csr_matrix] = {
        number: block
        for number, block in enumerate(tokens)
        if not is_dense(block) and block.shape[1] <= MOST_FLAGS
    }
    for names, token in zip(rows, token_rows, strict=True):
        for number, block in narrow.items() if token >= 0 else ():
            flags = block.indices[block.indptr[token] : block.indptr[token + 1]].tolist()
            names += (f"flag {number} {flag}" for flag in flags)
        yield names
