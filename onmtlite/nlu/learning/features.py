"""Feature matrices: sparse rows of named features, and one block for each featurizer."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain

import numpy as np
from scipy.sparse import csr_matrix

from onmtlite.nlu.message import Features, Matrix, Message

LONG_WORD = 40  # such words are not cached, or clients could fill a server's memory with them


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

    def learn(self, rows: Iterable[Iterable[str]]) -> tuple["FeatureIndex", csr_matrix]:
        """`extended` and `count` in one pass."""
        numbers: defaultdict[str, int] = defaultdict(None, self._numbers)
        numbers.default_factory = numbers.__len__
        columns = [list(map(numbers.__getitem__, names)) for names in rows]
        numbers.default_factory = None
        return FeatureIndex(numbers), counts(columns, len(numbers))

    def find(self, names: Iterable[str]) -> list[int]:
        """The columns of the known ones."""
        return [number for number in map(self._numbers.get, names) if number is not None]

    def count(self, rows: Iterable[Iterable[str]]) -> csr_matrix:
        return counts([self.find(names) for names in rows], len(self))

    def matmul(self, rows: Iterable[Iterable[str]], weights: Matrix) -> np.ndarray:
        """`count(rows) @ weights`, as an array. `weights` may have further rows."""
        product = _ones(list(map(self.find, rows)), weights.shape[0]) @ weights
        return product if is_dense(product) else product.toarray()


def counts(rows: Sequence[Sequence[int]], width: int) -> csr_matrix:
    """How often each row lists each column."""
    matrix = _ones(rows, width)
    matrix.sum_duplicates()
    return matrix


def _ones(rows: Sequence[Sequence[int]], width: int) -> csr_matrix:
    """Filled into a copy, as the checks in SciPy's constructor would take much of one message's time."""
    matrix = copy(_empty(len(rows), width))
    matrix.indptr = np.fromiter(accumulate(map(len, rows), initial=0), np.int32)
    matrix.indices = np.fromiter(chain.from_iterable(rows), np.int32)
    matrix.data = np.ones(len(matrix.indices), np.float32)
    return matrix


@lru_cache(maxsize=256)
def _empty(height: int, width: int) -> csr_matrix:
    return csr_matrix((height, width), dtype=np.float32)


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


def used_columns(features: csr_matrix) -> tuple[np.ndarray, csr_matrix]:
    """Their numbers, and the matrix without the others."""
    is_used, places = np.zeros(features.shape[1], bool), np.empty(features.shape[1], np.int32)
    is_used[features.indices] = True
    columns = np.flatnonzero(is_used)
    places[columns] = np.arange(len(columns))
    parts = features.data, places[features.indices], features.indptr
    return columns, csr_matrix(parts, shape=(features.shape[0], len(columns)))


def with_values(matrix: csr_matrix, values: np.ndarray) -> csr_matrix:
    other = copy(matrix)  # the constructor would check the indices again
    other.data = values.astype(np.float32)
    return other


@dataclass(frozen=True)
class _BatchFeatures:
    tokens: csr_matrix
    sentences: csr_matrix | None
    firsts: list[int]  # each message's first row in `tokens`, and then their number


class _FeaturesInBatch(Features):
    """A message's rows are cut out only if someone asks, as making a SciPy matrix is slow."""

    __slots__ = ("batch", "number")
    batch: _BatchFeatures
    number: int

    def __init__(self, origin: str, batch: _BatchFeatures, number: int) -> None:
        for name, value in (("origin", origin), ("batch", batch), ("number", number)):
            object.__setattr__(self, name, value)

    @property
    def tokens(self) -> Matrix:
        return self.batch.tokens[self.batch.firsts[self.number] : self.batch.firsts[self.number + 1]]

    @property
    def sentence(self) -> Matrix | None:
        return None if self.batch.sentences is None else self.batch.sentences[self.number]

    @property
    def is_sparse(self) -> bool:
        return True

    def __reduce__(self) -> tuple[type, tuple]:
        return Features, (self.origin, self.tokens, self.sentence)


def add_features(
    messages: Sequence[Message], origin: str, tokens: csr_matrix, sentences: csr_matrix | None = None
) -> None:
    """`tokens` has a row for each token of each message, and `sentences` one for each message."""
    firsts = list(accumulate((len(message.tokens) for message in messages), initial=0))
    batch = _BatchFeatures(tokens, sentences, firsts)
    for number, message in enumerate(messages):
        message.features.append(_FeaturesInBatch(origin, batch, number))


def sentence_blocks(messages: Sequence[Message], aliases: Collection[str] = ()) -> list[Matrix]:
    """Each [messages, width]. A featurizer that only describes tokens is left out, unless all are such."""
    featurizers = _by_featurizer(messages, aliases)
    return [block for block in map(_sentence_block, featurizers) if block is not None] or [
        stack([_pooled(own.tokens) for own in each]) for each in featurizers if each[0].tokens is not None
    ]


def token_blocks(messages: Sequence[Message], aliases: Collection[str] = ()) -> list[Matrix]:
    """Each [all the messages' tokens, width]."""
    return [block for block in map(_token_block, _by_featurizer(messages, aliases)) if block is not None]


def _sentence_block(each: Sequence[Features]) -> Matrix | None:
    batch, numbers = _common_batch(each)
    if not batch:
        return None if each[0].sentence is None else stack([own.sentence for own in each])
    return batch.sentences if batch.sentences is None or numbers is None else batch.sentences[numbers]


def _token_block(each: Sequence[Features]) -> Matrix | None:
    batch, numbers = _common_batch(each)
    if not batch:
        return None if each[0].tokens is None else stack([own.tokens for own in each])
    if numbers is None:
        return batch.tokens
    return batch.tokens[[row for number in numbers for row in range(*batch.firsts[number : number + 2])]]


def _common_batch(each: Sequence[Features]) -> tuple[_BatchFeatures | None, list[int] | None]:
    """The batch that all belong to, if any, and their numbers in it unless they are all of it."""
    batch = getattr(each[0], "batch", None)
    numbers = [own.number for own in each if isinstance(own, _FeaturesInBatch) and own.batch is batch]
    if not batch or len(numbers) < len(each):
        return None, None
    return batch, None if numbers == list(range(len(batch.firsts) - 1)) else numbers


def token_block_origins(message: Message, aliases: Collection[str] = ()) -> list[int]:
    """Which featurizer gave each of the `token_blocks`. One may give nothing until it is fine-tuned."""
    return [number for number, own in enumerate(message.features_from(aliases)) if own.tokens is not None]


def _by_featurizer(messages: Sequence[Message], aliases: Collection[str]) -> list[tuple[Features, ...]]:
    return list(zip(*(message.features_from(aliases) for message in messages), strict=True))


def _pooled(tokens: Matrix) -> Matrix:
    if is_dense(tokens):
        return tokens.mean(axis=0, keepdims=True)
    return csr_matrix(np.ones((1, tokens.shape[0]), np.float32)) @ tokens
