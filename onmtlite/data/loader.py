"""The order in which training meets its examples."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
from pydantic import Field

from onmtlite.data.batching import BatchLimit, BatchType
from onmtlite.data.corpora.mixture import Pools
from onmtlite.data.prepared import Dataset, Examples
from onmtlite.io.container import Header
from onmtlite.options import Options


class BatchOptions(Options):
    """Batches."""

    batch_size: int = Field(64, gt=0, description="Sentences or tokens in a training batch.")
    batch_type: BatchType = Field(
        "sents",
        description="The unit of -batch_size; tokens is sentences × the longest length on either side.",
    )
    batch_size_multiple: int = Field(1, gt=0, description="Round sentences per batch down to a multiple.")


class Position(NamedTuple):
    """The next batch to train on."""

    epoch: int = 0
    pool: int = 0
    batch: int = 0


class TrainingBatches:
    """Shuffled batches of examples of similar lengths. The seed and position decide the order."""

    def __init__(self, data: Pools, options: BatchOptions, seed: int) -> None:
        self.position = Position()
        self._data = data
        self._limit = BatchLimit(options.batch_size, options.batch_type, options.batch_size_multiple)
        self._seed = seed

    def describe(self) -> Header:
        """What `resume` needs."""
        return {
            "data": self._data.size,
            "limit": asdict(self._limit),
            "seed": self._seed,
            "position": list(self.position),
        }

    def resume(self, saved: Header) -> bool:
        """Go on where an earlier run stopped. False, and from the start, if it read other data."""
        if saved["data"] != self._data.size:
            return False
        self._seed, self.position = saved["seed"], Position(*saved["position"])
        if saved["limit"] != asdict(self._limit):
            self.position = self.position._replace(batch=0)  # the pool is cut into other batches now
        return True

    def close(self) -> None:
        self._data.close()

    def rest_of_epoch(self) -> Iterator[Examples]:
        epoch, first_pool, first_batch = self.position
        for pool in range(first_pool, self._data.pools):
            examples = self._data.pool(self._seed, epoch, pool)
            batches = by_length(examples.dataset, examples.numbers, self._limit)
            np.random.default_rng([self._seed, epoch, pool + 1]).shuffle(batches)
            for index in range(first_batch if pool == first_pool else 0, len(batches)):
                is_last = pool + 1 == self._data.pools and index + 1 == len(batches)
                self.position = Position(epoch + 1) if is_last else Position(epoch, pool, index + 1)
                yield Examples(examples.dataset, batches[index])
        self.position = Position(epoch + 1)

    def forever(self) -> Iterator[Examples]:
        while True:
            yield from self.rest_of_epoch()


def by_length(dataset: Dataset, examples: np.ndarray, limit: BatchLimit) -> list[np.ndarray]:
    src_lengths, tgt_lengths = dataset.lengths("src", examples), dataset.lengths("tgt", examples) + 1
    longest = np.maximum(src_lengths, tgt_lengths)
    order = longest.argsort(kind="stable")
    return limit.cut(examples[order], longest[order])
