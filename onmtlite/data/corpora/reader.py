"""Lines of corpora through their pipelines, a chunk at a time, on worker processes."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import chain, groupby, islice, repeat
from typing import NamedTuple

import numpy as np
from pydantic import Field

from onmtlite.data.corpora.chunks import Chunk
from onmtlite.data.corpora.pipeline import Pipeline, Row
from onmtlite.data.corpora.stats import CorpusStats
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.prepared import Dataset
from onmtlite.data.shards import Sequences, Shard
from onmtlite.data.workers import Workers, usable_cores
from onmtlite.errors import UserError
from onmtlite.options import Options

CHUNK_CHARACTERS = 1 << 20
SEEDED_LINES = 2048  # share one seed, so that the noise does not depend on which worker takes them
_MEDIA_SLOWDOWN = 64  # a listed file takes far longer to check than its path is long
_MOST_BAD_FILES = 20
_FEWEST_JOBS_FOR_WORKERS = 3  # less is done sooner than a process starts

Chunks = Iterable[tuple[Pipeline, Chunk]]


class ThreadOptions(Options):
    """Corpora."""

    num_threads: int = Field(
        0, ge=0, description="Worker processes for a whole pass over the text; 0 is one for each core."
    )


class ChunkJob(NamedTuple):
    corpus: int  # its place among the pipelines
    parts: Sequence[Iterable[Row]]
    seed: int | None


@dataclass(frozen=True)
class ChunkEncoder:
    pipelines: Sequence[Pipeline]
    words: Mapping[str, Sequence[str]] = field(default_factory=dict)  # each side's vocabulary, for noise

    def __call__(self, job: ChunkJob) -> Chunk:
        return self.pipelines[job.corpus].encode(chain(*job.parts), job.seed, self.words)

    def pays_for_workers(self, jobs: Sequence[ChunkJob]) -> bool:
        """The last job of each corpus may be tiny."""
        return len(jobs) - len(self.pipelines) + 1 >= _FEWEST_JOBS_FOR_WORKERS


def job_seeds(seed: Sequence[int] | None) -> Iterator[int | None]:
    """Without a seed there is no noise."""
    random = np.random.default_rng(seed or 0)
    return repeat(None) if seed is None else (int(random.integers(1 << 31)) for _ in repeat(None))


def read_in_order(
    pipelines: Sequence[Pipeline],
    workers: int = 1,
    plugins: Sequence[str] = (),
    lines: int | None = None,
    seed: int | None = None,
) -> Iterator[tuple[Pipeline, Chunk]]:
    """The first `lines` of each. Only a few chunks are in flight, so memory does not grow with the corpus."""
    try:
        yield from _chunks_in_order(pipelines, workers, plugins, lines, seed)
    except UserError as error:  # or a manifest would take a run for each bad file
        found = (own for pipeline in pipelines for own in pipeline.unreadable_files() if own != str(error))
        if not (others := list(islice(found, _MOST_BAD_FILES + 1))):
            raise
        others[_MOST_BAD_FILES:] = ["and more"] * (len(others) > _MOST_BAD_FILES)
        raise UserError("\n  ".join([f"{error}\nThese cannot be read either:", *others])) from None


def _chunks_in_order(
    pipelines: Sequence[Pipeline], workers: int, plugins: Sequence[str], lines: int | None, seed: int | None
) -> Iterator[tuple[Pipeline, Chunk]]:
    encoder, workers = ChunkEncoder(pipelines), workers or usable_cores()
    jobs = chain.from_iterable(_jobs_in_order(own, place, lines, seed) for place, own in enumerate(pipelines))
    first = list(islice(jobs, len(pipelines) + _FEWEST_JOBS_FOR_WORKERS - 1))
    uses_workers, jobs = workers > 1 and encoder.pays_for_workers(first), chain(iter(first), jobs)
    del first
    if not uses_workers:
        yield from ((pipelines[job.corpus], encoder(job)) for job in jobs)
        return
    with Workers(workers, encoder, plugins) as pool:
        pending: deque[tuple[Pipeline, Future[Chunk]]] = deque()
        for job in jobs:
            pending.append((pipelines[job.corpus], pool.submit(job)))
            if len(pending) > 2 * workers:
                pipeline, future = pending.popleft()
                yield pipeline, future.result()
        yield from ((pipeline, future.result()) for pipeline, future in pending)


def _jobs_in_order(pipeline: Pipeline, place: int, lines: int | None, seed: int | None) -> Iterator[ChunkJob]:
    seeds = job_seeds(None if seed is None else [seed, place])
    characters = CHUNK_CHARACTERS // _MEDIA_SLOWDOWN if pipeline.media else CHUNK_CHARACTERS
    rows: list[Row] = []
    size = 0
    for number, row in islice(pipeline.rows(), lines):
        rows.append((number, row))
        size += 2 if isinstance(row, str) else len(row[0]) + len(row[1]) + 2
        if size >= characters if seed is None else len(rows) == SEEDED_LINES:
            yield ChunkJob(place, [rows], next(seeds))
            rows, size = [], 0
    if rows:
        yield ChunkJob(place, [rows], next(seeds))


def counted(chunks: Chunks) -> CorpusStats:
    stats = CorpusStats("train")
    for pipeline, chunk in chunks:
        stats.add(pipeline, chunk)
    stats.require_pairs()
    return stats


def in_memory(chunks: Chunks, lexicon: Lexicon, stats: CorpusStats) -> Dataset:
    """With a shard for each corpus. They are counted into `stats`."""
    shards = []
    for pipeline, own in groupby(chunks, key=lambda pair: pair[0]):
        parts = [(chunk.line_numbers, stats.add(pipeline, chunk)) for _, chunk in own]
        if kept := [columns for line_numbers, columns in parts if len(line_numbers)]:
            columns = {name: Sequences.joined([part[name] for part in kept]) for name in kept[0]}
            line_numbers = np.concatenate([line_numbers for line_numbers, _ in parts])
            shards.append(Shard.in_memory(pipeline.files, pipeline.name, line_numbers, columns))
    stats.require_pairs()
    return Dataset(shards, list(stats.table), lexicon)
