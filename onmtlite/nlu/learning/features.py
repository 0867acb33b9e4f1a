"""Feature matrices: sparse rows of named features, and one block for each featurizer."""

from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, chain

import numpy as np
from scipy.sparse import csr_matrix

from onmtlite.nlu.message import Features, Matrix, Message


class FeatureIndex:
    """A column for each name. New names go last, so that a fine-tuned model's old weights stay in place."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def names(self) -> list[str]:
        return list(self._numbers)

    def extended(self, names: Iterable[str]) -> "FeatureIndex":
        return FeatureIndex(chain(self._numbers, names))

    def find(self, names: Iterable[str]) -> list[int]:
        """The columns of the known ones."""
        return [number for number in map(self._numbers.get, names) if number is not None]

    def count(self, rows: Iterable[Iterable[str]]) -> csr_matrix:
        return counts([self.find(names) for names in rows], len(self))

    def matmul(self, rows: Iterable[Iterable[str]], weights: Matrix) -> np.ndarray:
        """`count(rows) @ weights`. For one message, building SciPy's matrices would take most of the time."""
        found = [self.find(names) for names in rows]
        columns, sizes = np.fromiter(chain.from_iterable(found), np.intp), np.array(list(map(len, found)))
        sums = np.zeros((len(found), weights.shape[1]), weights.dtype)
        if is_dense(weights):
            sums[sizes > 0] = np.add.reduceat(weights[columns], (sizes.cumsum() - sizes)[sizes > 0])
            return sums
        starts = weights.indptr[columns]
        widths = weights.indptr[columns + 1] - starts
        places = np.repeat(starts - widths.cumsum() + widths, widths) + np.arange(widths.sum())
        owners = np.repeat(np.repeat(np.arange(len(found)), sizes), widths)
        np.add.at(sums.ravel(), owners * sums.shape[1] + weights.indices[places], weights.data[places])
        return sums


def counts(rows: Sequence[Sequence[int]], width: int) -> csr_matrix:
    """How often each row lists each column."""
    starts = np.fromiter(accumulate(map(len, rows), initial=0), np.int32)
    columns = np.fromiter(chain.from_iterable(rows), np.int32)
    matrix = csr_matrix((np.ones(len(columns), np.float32), columns, starts), shape=(len(rows), width))
    matrix.sum_duplicates()
    return matrix


def is_dense(matrix: Matrix) -> bool:
    return isinstance(matrix, np.ndarray)


def stack(matrices: Sequence[Matrix]) -> Matrix:
    """One below the other. SciPy's `vstack` takes far longer over thousands of small matrices."""
    if len(matrices) == 1:
        return matrices[0]
    if is_dense(matrices[0]):
        return np.concatenate(matrices)
    values = np.concatenate([matrix.data for matrix in matrices])
    columns = np.concatenate([matrix.indices for matrix in matrices])
    ends = np.concatenate([[0], *(matrix.indptr[1:] - matrix.indptr[:-1] for matrix in matrices)]).cumsum()
    return csr_matrix((values, columns, ends), shape=(len(ends) - 1, matrices[0].shape[1]))


def row_of_each_value(matrix: csr_matrix) -> np.ndarray:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def with_values(matrix: csr_matrix, values: np.ndarray) -> csr_matrix:
    return csr_matrix((values.astype(np.float32), matrix.indices, matrix.indptr), shape=matrix.shape)


def sentence_blocks(messages: Sequence[Message], aliases: Collection[str] = ()) -> list[Matrix]:
    """Each [messages, width]. A featurizer that only describes tokens is left out, unless all are such."""
    featurizers = _by_featurizer(messages, aliases)
    whole = [stack([own.sentence for own in each]) for each in featurizers if each[0].sentence is not None]
    return whole or [
        stack([_pooled(own.tokens) for own in each]) for each in featurizers if each[0].tokens is not None
    ]


def token_blocks(messages: Sequence[Message], aliases: Collection[str] = ()) -> list[Matrix]:
    """Each [all the messages' tokens, width]."""
    featurizers = _by_featurizer(messages, aliases)
    return [stack([own.tokens for own in each]) for each in featurizers if each[0].tokens is not None]


def token_block_origins(message: Message, aliases: Collection[str] = ()) -> list[int]:
    """Which featurizer gave each of the `token_blocks`. One may give nothing until it is fine-tuned."""
    return [number for number, own in enumerate(message.features_from(aliases)) if own.tokens is not None]


def _by_featurizer(messages: Sequence[Message], aliases: Collection[str]) -> list[tuple[Features, ...]]:
    return list(zip(*(message.features_from(aliases) for message in messages), strict=True))


def _pooled(tokens: Matrix) -> Matrix:
    if is_dense(tokens):
        return tokens.mean(axis=0, keepdims=True)
    return csr_matrix(np.ones((1, tokens.shape[0]), np.float32)) @ tokens
