"""The training examples of an epoch, mixed by weight and shuffled into pools."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import cached_property, lru_cache
from itertools import islice
from typing import Annotated, Protocol, Self

import numpy as np
from pydantic import Field, model_validator

from onmtlite.data.corpora.chunks import Chunk
from onmtlite.data.corpora.index import BLOCK_LINES, IndexedCorpus
from onmtlite.data.corpora.pipeline import Pipeline
from onmtlite.data.corpora.reader import (
    SEEDED_LINES,
    ChunkEncoder,
    ChunkJob,
    in_memory,
    job_seeds,
    read_in_order,
)
from onmtlite.data.corpora.stats import CorpusStats, log_notes
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.prepared import Dataset, Examples
from onmtlite.data.workers import Workers
from onmtlite.options import Options

logger = logging.getLogger(__name__)

POOL_EXAMPLES = 100_000  # of prepared data
POOL_LINES = 50_000  # of streamed text, which is then in memory
JOB_BLOCKS = SEEDED_LINES // BLOCK_LINES
_NICENESS = 19  # workers run ahead, so they take the time that training leaves

Pending = list[tuple[ChunkJob, Future[Chunk] | None]]


class WeightOptions(Options):
    """Data."""

    data_ids: list[str] = Field([], description="Train on these of -train_ids, mixed by weight.")
    data_weights: list[Annotated[int, Field(gt=0)]] = Field([1], description="One for each, or one for all.")

    @model_validator(mode="after")
    def _one_weight_each(self) -> Self:
        if len(self.data_weights) not in (1, len(self.data_ids)):
            raise ValueError("-data_weights must have a weight for each of -data_ids")
        return self

    def idle(self) -> set[str]:
        return set() if self.data_ids else {"data_weights"}


class StreamingOptions(Options):
    """Corpora."""

    num_workers: int = Field(
        2, ge=0, le=256, description="Processes that apply the transforms during training; 0 is none."
    )


class Pools(Protocol):
    """Training data. A pool is sorted by length together, and depends only on the seed and its number."""

    pools: int  # in an epoch
    size: list[int]  # tells one mixture from another
    has_links: bool

    def __len__(self) -> int: ...

    def pool(self, seed: int, epoch: int, number: int) -> Examples: ...

    def sample(self, pairs: int) -> Dataset:
        """At least about so many, if there are, from all over the corpora and without noise."""

    def close(self) -> None: ...


def _quotas(sizes: Sequence[int], weights: Sequence[float], total: float) -> list[int]:
    """An epoch has as many examples as the corpora together, of which each gives its weight's share."""
    return [max(round(sum(sizes) * weight / total), 1) for weight in weights]


class PreparedPools:
    def __init__(self, dataset: Dataset, options: WeightOptions, is_weighted: bool = True) -> None:
        self._dataset = dataset
        self._corpora = list(map(dataset.examples_of, options.data_ids))
        sizes = list(map(len, self._corpora))
        weights = np.broadcast_to(options.data_weights, len(sizes)).tolist()
        # Dividing first rounds some halves the other way, and saved runs depend on the result.
        self._quotas = (
            _quotas(sizes, [weight / sum(weights) for weight in weights], 1) if is_weighted else sizes
        )
        self.size, self.has_links = [*dataset.size, *self._quotas], dataset.has_links
        self.pools = -(-(sum(self._quotas) or len(dataset)) // POOL_EXAMPLES)
        self._pools_of = lru_cache(1)(self._shuffle)

    def __len__(self) -> int:
        return len(self._dataset)

    def pool(self, seed: int, epoch: int, number: int) -> Examples:
        return Examples(self._dataset, self._pools_of(seed, epoch)[number])

    def sample(self, pairs: int) -> Dataset:
        return self._dataset

    def close(self) -> None:
        self._pools_of.cache_clear()

    def _shuffle(self, seed: int, epoch: int) -> list[np.ndarray]:
        random = np.random.default_rng([seed, epoch])
        # A small corpus comes round several times; a large one gives a fresh sample.
        shares = [
            np.resize(random.permutation(own), n) for own, n in zip(self._corpora, self._quotas, strict=True)
        ]
        return np.array_split(
            random.permutation(np.concatenate(shares) if shares else len(self._dataset)), self.pools
        )


class StreamedPools:
    """Each is made from text when it is needed. Workers run ahead, and a resumed run skips nothing."""

    def __init__(
        self,
        pipelines: Sequence[Pipeline],
        lexicon: Lexicon,
        is_weighted: bool,
        workers: int,
        plugins: Sequence[str],
    ) -> None:
        self._pipelines, self._lexicon = pipelines, lexicon
        self._corpora = list(map(IndexedCorpus, pipelines))
        for pipeline, corpus in zip(pipelines, self._corpora, strict=True):
            for reason, count in corpus.left_out.most_common():
                logger.info("%s: dropped %d with %s", pipeline.name, count, reason)
        sizes, weights = [own.lines for own in self._corpora], [own.corpus.weight for own in pipelines]
        self._quotas = _quotas(sizes, weights, sum(weights)) if is_weighted else sizes
        self.size = [
            n for own, quota in zip(self._corpora, self._quotas, strict=True) for n in (*own.size, quota)
        ]
        self.has_links = all(pipeline.has_links for pipeline in pipelines)
        self.pools = -(-len(self) // POOL_LINES)
        if self.pools > 1:  # one pool reports on all its lines
            self._warn_of_empty_lines()
            self._check_annotations(workers or 1, plugins)
        words = {side: own.vocab.words for side, own in lexicon.sides.items()}
        self._encoder = ChunkEncoder(pipelines, words)
        self._worker_count, self._plugins = workers, plugins
        self._ahead: dict[tuple[int, int], Pending] = {}
        self._started, self._has_reported, self._has_leaked = ExitStack(), False, False

    def __len__(self) -> int:
        return sum(corpus.lines for corpus in self._corpora)

    def pool(self, seed: int, epoch: int, number: int) -> Examples:
        serial = epoch * self.pools + number
        pending = self._ahead.pop((seed, serial), None) or self._begin(seed, serial)
        # Workers go from the front. Taking what is left from the back, this process never waits for them.
        chunks = [(self._pipelines[job.corpus], self._finish(job, future)) for job, future in pending[::-1]]
        self._ahead = {(seed, serial + 1): self._begin(seed, serial + 1)}
        dataset = in_memory(chunks[::-1], self._lexicon, stats := CorpusStats("train"))
        if not self._has_reported:
            self._has_reported = bool(log_notes(stats.pair_notes()))
        if not self._has_leaked:
            self._has_leaked = bool(log_notes(stats.leak_notes()))
        return Examples(dataset, np.random.default_rng([seed, serial]).permutation(len(dataset)))

    def sample(self, pairs: int) -> Dataset:
        chunks = (
            (self._pipelines[place], self._encoder(job))
            for place, own in enumerate(self._corpora)
            for job in self._jobs(place, [0], 0, min(-(-pairs * own.lines // len(self)), own.lines), None)
        )
        return in_memory(chunks, self._lexicon, CorpusStats("train"))

    def close(self) -> None:
        self._started.close()

    def _warn_of_empty_lines(self) -> None:
        for pipeline, own in zip(self._pipelines, self._corpora, strict=True):
            for path, count in own.empty_lines.items():
                if pipeline.options.skip_empty_level != "silent":
                    logger.warning(f"{pipeline.name}: {count} of the {own.lines} lines of {path} are empty.")

    def _check_annotations(self, workers: int, plugins: Sequence[str]) -> None:
        """A damaged media file, or wrong features or alignments, would otherwise stop the run hours later."""
        plain = [
            own.without_steps() for own in self._pipelines if own.src.features or own.has_links or own.media
        ]
        deque(read_in_order(plain, workers, plugins), maxlen=0)

    @cached_property
    def _workers(self) -> Workers[Chunk]:
        return self._started.enter_context(
            Workers(self._worker_count, self._encoder, self._plugins, _NICENESS)
        )

    def _finish(self, job: ChunkJob, future: Future[Chunk] | None) -> Chunk:
        """A job that failed is done again here, whether its worker died or one of its lines is bad."""
        if future and not future.cancel() and future.done() and not future.exception():
            return future.result()
        return self._encoder(job)

    def _begin(self, seed: int, serial: int) -> Pending:
        jobs: list[ChunkJob] = []
        for place, quota in enumerate(self._quotas):
            start, stop = (quota * pool // self.pools for pool in (serial, serial + 1))
            jobs += self._jobs(place, [seed, place], start, stop, [seed, place, serial, 1])
        uses_workers = self._worker_count and self._encoder.pays_for_workers(jobs)
        return [(job, self._workers.submit(job) if uses_workers else None) for job in jobs]

    def _jobs(
        self, place: int, order_seed: list[int], start: int, stop: int, noise_seed: list[int] | None
    ) -> Iterator[ChunkJob]:
        blocks, seeds = self._corpora[place].shuffled(order_seed, start, stop), job_seeds(noise_seed)
        while some := list(islice(blocks, JOB_BLOCKS)):
            yield ChunkJob(place, some, next(seeds))
