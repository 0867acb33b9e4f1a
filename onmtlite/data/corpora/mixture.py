"""Training corpora, mixed by weight and transformed a pool at a time."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import cached_property

import numpy as np
from pydantic import Field

from onmtlite.data.corpora.index import IndexedCorpus
from onmtlite.data.corpora.pipeline import Pipeline
from onmtlite.data.corpora.reader import FEWEST_JOBS_FOR_WORKERS, Encoder, Job, jobs_of
from onmtlite.data.encoding import Chunk
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.prepared import Dataset, Examples
from onmtlite.data.shards import SIDES
from onmtlite.data.workers import Workers
from onmtlite.options import Options

logger = logging.getLogger(__name__)

POOL_LINES = 50_000  # in memory, shuffled and sorted by length together
_NICENESS = 19  # workers run ahead, so they take the moments that training leaves

Pending = list[tuple[Job, Future[Chunk] | None]]


class LoaderOptions(Options):
    """Corpora (with a `data:` block)."""

    num_workers: int = Field(2, ge=0, le=256, description="Processes that apply the transforms; 0 is none.")


class Mixture:
    """An epoch has as many lines as all corpora together, of which each gives its weight's share.

    A pool depends only on the seed and its number, so workers run ahead and a resumed run skips nothing.
    """

    def __init__(
        self,
        pipelines: Mapping[str, Pipeline],
        lexicon: Lexicon,
        is_weighted: bool,
        workers: int,
        plugins: Sequence[str],
    ) -> None:
        self.lexicon = lexicon
        self.has_links = all(pipeline.has_links for pipeline in pipelines.values())
        self._corpora = {name: IndexedCorpus(pipeline.texts) for name, pipeline in pipelines.items()}
        weights = {
            name: pipelines[name].corpus.weight if is_weighted else own.lines
            for name, own in self._corpora.items()
        }
        self._quotas = {
            name: max(round(len(self) * weight / sum(weights.values())), 1)
            for name, weight in weights.items()
        }
        self.pools = -(-len(self) // POOL_LINES)
        for name, own in self._corpora.items() if self.pools > 1 else ():  # one pool reports on all its lines
            for path, count in own.empty_lines.items():
                if pipelines[name].options.skip_empty_level != "silent":
                    logger.warning("%s: %d of the %d lines of %s are empty.", name, count, own.lines, path)
        self._encoder = Encoder(pipelines, {side: getattr(lexicon, side).vocab.words for side in SIDES})
        self._worker_count, self._plugins = workers, plugins
        self._ahead: dict[tuple[int, int], Pending] = {}
        self._started, self._has_reported = ExitStack(), False

    def __len__(self) -> int:
        return sum(corpus.lines for corpus in self._corpora.values())

    @property
    def size(self) -> list[int]:
        """What tells one mixture from another."""
        return [number for name, own in self._corpora.items() for number in (*own.size, self._quotas[name])]

    def pool(self, seed: int, epoch: int, number: int) -> Examples:
        serial = epoch * self.pools + number
        pending = self._ahead.pop((seed, serial), None) or self._begin(seed, serial)
        # Workers go from the front. Taking what is left from the back, this process never waits for them.
        chunks = [(job.corpus, self._finish(job, future)) for job, future in reversed(pending)][::-1]
        self._ahead = {(seed, serial + 1): self._begin(seed, serial + 1)}
        dataset = self._encoder.dataset(chunks, self.lexicon, reports=not self._has_reported)
        self._has_reported = True
        return Examples(dataset, np.random.default_rng([seed, serial]).permutation(len(dataset)))

    def sample(self, lines: int) -> Dataset:
        """About so many lines from all over the corpora, without noise."""
        chunks = (
            (name, self._encoder(job))
            for name, own in self._corpora.items()
            for job in jobs_of(
                name, own.shuffled([0], 0, min(-(-lines * own.lines // len(self)), own.lines)), None
            )
        )
        return self._encoder.dataset(chunks, self.lexicon, reports=False)

    def close(self) -> None:
        self._started.close()

    @cached_property
    def _workers(self) -> Workers[Chunk]:
        return self._started.enter_context(
            Workers(self._worker_count, self._encoder, self._plugins, _NICENESS)
        )

    def _finish(self, job: Job, future: Future[Chunk] | None) -> Chunk:
        """A job that failed is done again here, whether its worker died or one of its lines is bad."""
        if future and not future.cancel() and future.done() and not future.exception():
            return future.result()
        return self._encoder(job)

    def _begin(self, seed: int, serial: int) -> Pending:
        jobs: list[Job] = []
        for place, (name, corpus) in enumerate(self._corpora.items()):
            start, stop = (self._quotas[name] * pool // self.pools for pool in (serial, serial + 1))
            jobs += jobs_of(name, corpus.shuffled([seed, place], start, stop), [seed, place, serial, 1])
        uses_workers = self._worker_count and len(jobs) - len(self._corpora) + 1 >= FEWEST_JOBS_FOR_WORKERS
        return [(job, self._workers.submit(job) if uses_workers else None) for job in jobs]
