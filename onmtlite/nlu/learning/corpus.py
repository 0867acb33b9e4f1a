"""The training sentences, served as batches with noise that stands in for what training never sees."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_matrix

from onmtlite.nlu.learning.lessons import Lessons
from onmtlite.nlu.learning.network import Batch
from onmtlite.nlu.learning.sparse import row_of_each_value
from onmtlite.nlu.learning.tags import NO_TARGET, Span

SWAP_RATE = 0.4  # an entity gives way to another of its type
NOVELTY = 0.5  # a feature seen n times is hidden with probability NOVELTY / (NOVELTY + n)
FEATURE_DROPOUT = 0.2
WORD_DROPOUT = 0.05
HINT_DROPOUT = 0.1
_BATCHES_SORTED_TOGETHER = 8


class Corpus:
    def __init__(self, lessons: Lessons, sparse: csr_matrix, dense: np.ndarray) -> None:
        """`sparse` and `dense` have a row for each piece."""
        self.sparse, self.dense, self.lengths = sparse, dense, lessons.lengths
        self.intents, self.intent_count = lessons.labels, lessons.label_count
        self.spans, self.scheme = lessons.spans, lessons.scheme
        self._firsts = (self.lengths.cumsum() - self.lengths).tolist()
        self._novelty = NOVELTY / (NOVELTY + np.bincount(sparse.indices, minlength=sparse.shape[1]))
        self._mentions: dict[int, list[range]] = defaultdict(list)
        for first, own in zip(self._firsts, self.spans, strict=True):
            for span in own:
                self._mentions[span.type].append(range(first + span.first, first + span.stop))

    def __len__(self) -> int:
        return len(self.lengths)

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Sentences of like length share a batch, as the encoder loops over its longest."""
        batches = np.array_split(rng.permutation(len(self)), -(-len(self) // batch_size))
        if len(batches) > 2 * _BATCHES_SORTED_TOGETHER:
            for first in range(0, len(batches), _BATCHES_SORTED_TOGETHER):
                group = slice(first, first + _BATCHES_SORTED_TOGETHER)
                pool = np.concatenate(batches[group])
                by_length = pool[np.argsort(self.lengths[pool], kind="stable")]
                batches[group] = np.array_split(by_length, len(batches[group]))
        return (self._batch(batches[number], rng) for number in rng.permutation(len(batches)))

    def _batch(self, sentences: np.ndarray, rng: np.random.Generator) -> Batch:
        rows, spans, lengths = list[int](), list[Span](), []
        for sentence in sentences:
            before = len(rows)
            self._append_with_swaps(sentence, rows, spans, rng)
            lengths.append(len(rows) - before)
        intents = self.intents[sentences]
        told = np.where(rng.random(len(intents)) < HINT_DROPOUT, NO_TARGET, intents)
        hints = (told[:, None] == np.arange(self.intent_count)).astype(np.float32)
        targets = self.scheme.targets(spans, len(rows))
        return Batch(self._noisy(rows, rng), self.dense[rows], np.array(lengths), intents, hints, targets)

    def _append_with_swaps(
        self, sentence: int, rows: list[int], spans: list[Span], rng: np.random.Generator
    ) -> None:
        first, done = self._firsts[sentence], 0
        for span in self.spans[sentence]:
            rows += range(first + done, first + span.first)
            mention, others = range(first + span.first, first + span.stop), self._mentions[span.type]
            if rng.random() < SWAP_RATE:
                mention = others[rng.integers(len(others))]
            spans.append(span._replace(first=len(rows), stop=len(rows) + len(mention)))
            rows += mention
            done = span.stop
        rows += range(first + done, first + self.lengths[sentence])

    def _noisy(self, rows: list[int], rng: np.random.Generator) -> csr_matrix:
        features = self.sparse[rows]
        # One draw for each piece, so that its rare features vanish together, as those of a new word do.
        draws = rng.random(len(rows))[row_of_each_value(features)]
        is_kept = draws > np.maximum(self._novelty[features.indices], WORD_DROPOUT)
        is_kept &= rng.random(features.nnz) > FEATURE_DROPOUT
        features.data *= is_kept / np.float32(1 - FEATURE_DROPOUT)
        features.eliminate_zeros()
        return features
