"""What the network reads of a subtoken: its own description, and the features of the token around it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix, hstack

from onmtlite.nlu.learning.features import FeatureIndex, is_dense, stack
from onmtlite.nlu.learning.subtokens import Subtoken, own_features
from onmtlite.nlu.learning.tags import Sentences, TaggedSentences
from onmtlite.nlu.message import Matrix


@dataclass(frozen=True)
class FeatureBlock:
    """One featurizer's share of the input."""

    origin: int  # the featurizer's number, or -1 for the subtokens' descriptions
    is_dense: bool
    width: int
    scale: float  # gives a typical row the length 1

    @classmethod
    def of(cls, origin: int, matrix: Matrix, previous: Self | None) -> Self:
        if previous:
            return cls(origin, previous.is_dense, matrix.shape[1], previous.scale)
        if is_dense(matrix):
            squares, rows = np.vdot(matrix, matrix), len(matrix)
        else:
            squares, rows = np.vdot(matrix.data, matrix.data), int(np.count_nonzero(np.diff(matrix.indptr)))
        return cls(
            origin, is_dense(matrix), matrix.shape[1], float(np.sqrt(rows / squares)) if squares else 1.0
        )


@dataclass(frozen=True)
class InputFeatures:
    descriptions: FeatureIndex
    blocks: list[FeatureBlock]  # the descriptions', then each featurizer's

    @classmethod
    def fit(cls, data: TaggedSentences, previous: Self | None) -> Self:
        known = previous.descriptions if previous else FeatureIndex()
        descriptions = known.extended(chain.from_iterable(_descriptions(data.subtokens)))
        olds = {block.origin: block for block in previous.blocks} if previous else {}
        blocks = map(FeatureBlock.of, data.origins, data.tokens, map(olds.get, data.origins))
        return cls(descriptions, [FeatureBlock(-1, False, len(descriptions), 1.0), *blocks])

    def width(self, dense: bool) -> int:
        return sum(block.width for block in self.blocks if block.is_dense == dense)

    def growth(self, previous: Self, dense: bool) -> tuple[list[int], list[int]]:
        """The old and the new widths of the sparse blocks, or of the dense ones."""
        olds = {block.origin: block.width for block in previous.blocks}
        blocks = [block for block in self.blocks if block.is_dense == dense]
        return [olds.get(block.origin, 0) for block in blocks], [block.width for block in blocks]

    def matrices(self, data: Sentences) -> tuple[csr_matrix, np.ndarray]:
        """The sparse and the dense features of all subtokens, for training."""
        sentences, tokens, rows = data.subtokens, data.tokens, data.token_rows
        sparse, dense = [self.descriptions.count(_descriptions(sentences))], [np.zeros((len(rows), 0), "f")]
        for block, matrix in zip(self.blocks[1:], tokens, strict=True):
            nothing = np.zeros((1, block.width), np.float32)  # row -1, for subtokens outside any token
            own = stack([matrix, nothing if block.is_dense else csr_matrix(nothing)])[rows]
            own *= block.scale
            (dense if block.is_dense else sparse).append(own)
        return csr_matrix(hstack(sparse), dtype=np.float32), np.hstack(dense, dtype=np.float32)

    def embed(self, batch: Sentences, sparse: np.ndarray, dense: np.ndarray) -> np.ndarray:
        """The `matrices` times those two weights, without building the matrices."""
        weights, done = {False: sparse, True: dense}, {False: len(self.descriptions), True: 0}
        x = self.descriptions.matmul(_descriptions(batch.subtokens), sparse)
        from_tokens = np.zeros((sum(batch.token_counts) + 1, x.shape[1]), x.dtype)  # row -1 stays zero
        for block, matrix in zip(self.blocks[1:], batch.tokens, strict=True):
            first = done[block.is_dense]
            done[block.is_dense] += block.width
            from_tokens[:-1] += block.scale * (matrix @ weights[block.is_dense][first : first + block.width])
        return x + from_tokens[batch.token_rows]

    def to_json(self) -> dict[str, Any]:
        return {"descriptions": self.descriptions.names, "blocks": [vars(block) for block in self.blocks]}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(
            FeatureIndex(stored["descriptions"]), [FeatureBlock(**block) for block in stored["blocks"]]
        )


def _descriptions(sentences: Sequence[Sequence[Subtoken]]) -> Iterator[list[str]]:
    return chain.from_iterable(map(own_features, sentences))
