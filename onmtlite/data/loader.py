"""The order in which training meets its examples, and the thread that turns them into finished batches."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from pydantic import Field

from onmtlite.batch import Batch
from onmtlite.data.batching import BatchLimit, BatchType
from onmtlite.data.collation import collate, load_batch
from onmtlite.data.corpora.mixture import Pools
from onmtlite.data.prepared import Dataset, Examples
from onmtlite.data.whisper_tokens import with_timestamps
from onmtlite.io.container import Header
from onmtlite.options import Options

FEWEST_TOKENS = 200  # in a part of a batch; with fewer, its matmuls are bound by reading the weights

Item = TypeVar("Item")


class BatchOptions(Options):
    """Batches."""

    batch_size: int = Field(64, gt=0, description="Sentences or tokens in a training batch.")
    batch_type: BatchType = Field(
        "sents",
        description="The unit of -batch_size; tokens is sentences × the longest length on either side.",
    )
    batch_size_multiple: int = Field(1, gt=0, description="Round sentences per batch down to a multiple.")
    timestamp_share: float = Field(
        0.25,
        ge=0,
        le=1,
        description="For Whisper: the share of batches whose clips are joined and given timestamps, so that "
        "the model can still transcribe long recordings.",
    )


class Position(NamedTuple):
    """The next batch to train on."""

    epoch: int = 0
    pool: int = 0
    batch: int = 0


class TrainingBatches:
    """Shuffled batches of examples of similar lengths. The seed and position decide the order."""

    def __init__(self, data: Pools, options: BatchOptions, seed: int) -> None:
        self.position = Position()
        self.longest_source = 0  # in the pools so far
        self._data = data
        self._limit = BatchLimit(options.batch_size, options.batch_type, options.batch_size_multiple)
        self._seed, self._timestamp_share = seed, options.timestamp_share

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
            self.longest_source = max(self.longest_source, int(examples.lengths("src").max(initial=0)))
            batches = by_length(examples.dataset, examples.numbers, self._limit)
            (rng := np.random.default_rng([self._seed, epoch, pool + 1])).shuffle(batches)
            share = self._timestamp_share if examples.dataset.lexicon.src.has_timestamps else 0
            seeds, are_timed = rng.integers(1 << 62, size=len(batches)), rng.random(len(batches)) < share
            for index in range(first_batch if pool == first_pool else 0, len(batches)):
                is_last = pool + 1 == self._data.pools and index + 1 == len(batches)
                self.position = Position(epoch + 1) if is_last else Position(epoch, pool, index + 1)
                yield Examples(
                    examples.dataset, batches[index], int(seeds[index]) if are_timed[index] else None
                )
        self.position = Position(epoch + 1)

    def forever(self) -> Iterator[Examples]:
        while True:
            yield from self.rest_of_epoch()


def by_length(dataset: Dataset, examples: np.ndarray, limit: BatchLimit) -> list[np.ndarray]:
    src_lengths, tgt_lengths = dataset.lengths("src", examples), dataset.lengths("tgt", examples) + 1
    longest = np.maximum(src_lengths, tgt_lengths)
    order = longest.argsort(kind="stable")
    return limit.cut(examples[order], longest[order])


@dataclass(frozen=True)
class LoadedBatch:
    examples: Examples
    _collated: Future[list[Batch]]

    def parts(self) -> list[Batch]:
        """The whole batch, or a part for each stream. Whatever went wrong in loading it is raised here."""
        return self._collated.result()

    @property
    def padded_size(self) -> int:
        return len(self.examples) * sum(int(self.examples.lengths(side).max()) for side in ("src", "tgt"))


class UpdateBatches(NamedTuple):
    """What one update learns from. Every rank knows all its batches, so the totals need no communication."""

    own: list[LoadedBatch]  # this rank's
    all_ranks_have_batches: bool
    sentences: int
    tgt_tokens: int
    order: Header  # from which `TrainingBatches.resume` goes on after this update
    longest_source: int
    ends_data: bool


class BatchLoader:
    """Reads and collates batches on a thread of its own, and has the model `prepare` them on the device."""

    def __init__(self, prepare: Callable[[Batch], Batch], device: torch.device, streams: int = 1) -> None:
        self._prepare, self._device, self._streams = prepare, device, streams
        self._thread = ThreadPoolExecutor(1, "loader")
        if device.type == "cuda":  # or pinning memory would start CUDA on the first GPU too
            self._thread.submit(torch.cuda.set_device, device)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def each(self, batches: Iterable[Examples]) -> Iterator[LoadedBatch]:
        return self._one_ahead(map(self._load, batches))

    def updates(
        self, order: TrainingBatches, counts: Iterable[int], single_pass: bool, rank: int, ranks: int
    ) -> Iterator[UpdateBatches]:
        """For each of `counts`, so many batches for each rank. `order` belongs to the thread from now on."""

        def grouped() -> Iterator[UpdateBatches]:
            first_epoch = order.position.epoch
            source = order.rest_of_epoch() if single_pass else order.forever()
            for count in counts:
                if not (batches := list(islice(source, count * ranks))):
                    return
                while len(batches) % ranks:  # the end of a single pass
                    batches.sort(key=len)
                    batches += batches.pop().split(2)
                yield UpdateBatches(
                    own=[self._load(batch) for batch in batches[rank::ranks] if len(batch)],
                    all_ranks_have_batches=all(map(len, batches)),
                    sentences=sum(map(len, batches)),
                    tgt_tokens=sum(len(batch) + int(batch.lengths("tgt").sum()) for batch in batches),
                    order=order.describe(),
                    longest_source=order.longest_source,
                    ends_data=single_pass and order.position.epoch > first_epoch,
                )

        return self._one_ahead(grouped())

    def halves(self, batch: LoadedBatch) -> list[LoadedBatch]:
        return [self._load(half) for half in batch.examples.split(2) if len(half)]

    def _one_ahead(self, items: Iterator[Item]) -> Iterator[Item]:
        def fetch() -> Item | None:
            return next(items, None)

        upcoming = self._thread.submit(fetch)
        while (item := upcoming.result()) is not None:
            upcoming = self._thread.submit(fetch)
            yield item

    def _load(self, examples: Examples) -> LoadedBatch:
        return LoadedBatch(examples, self._thread.submit(self._collate, examples))

    def _collate(self, examples: Examples) -> list[Batch]:
        dataset, count = examples.dataset, self._streams
        rows = dataset.lexicon.src.matmul_rows(examples.lengths("src").sum(), examples.lengths("tgt").sum())
        if count > len(examples) or rows < count * FEWEST_TOKENS:
            count = 1
        if examples.timestamp_seed is None:
            parts = [load_batch(dataset, examples.numbers[own::count], self._device) for own in range(count)]
        else:
            clips = [dataset[number] for number in examples.numbers]
            windows = with_timestamps(clips, dataset.lexicon, np.random.default_rng(examples.timestamp_seed))
            count = min(count, len(windows))
            parts = [collate(windows[own::count], dataset.lexicon, self._device) for own in range(count)]
        return [self._prepare(part) for part in parts]
