"""Lines of corpora through their pipelines, on worker processes, and into data sets in memory."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from onmtlite.data.corpora.index import Block
from onmtlite.data.corpora.pipeline import EMPTY_SIDE, Pipeline
from onmtlite.data.encoding import Chunk
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.prepared import Dataset
from onmtlite.data.shards import Sequences, Shard
from onmtlite.errors import UserError

logger = logging.getLogger(__name__)

JOB_BLOCKS = 64
FEWEST_JOBS_FOR_WORKERS = 3  # less is done sooner than a process starts
_LARGE_SHARE = 0.1


class Job(NamedTuple):
    corpus: str
    blocks: list[Block]
    seed: int | None


def jobs_of(corpus: str, blocks: Iterable[Block], seed: Sequence[int] | None) -> Iterator[Job]:
    """Each has its own seed, so the noise does not depend on which worker takes it."""
    blocks, seeds = iter(blocks), np.random.default_rng(seed or 0)
    while some := list(islice(blocks, JOB_BLOCKS)):
        yield Job(corpus, some, None if seed is None else int(seeds.integers(1 << 31)))


@dataclass(frozen=True)
class Encoder:
    pipelines: Mapping[str, Pipeline]
    words: Mapping[str, Sequence[str]]  # each side's vocabulary

    def __call__(self, job: Job) -> Chunk:
        return self.pipelines[job.corpus].encode(job.blocks, job.seed, self.words)

    def dataset(self, chunks: Iterable[tuple[str, Chunk]], lexicon: Lexicon, reports: bool) -> Dataset:
        table: dict[str, int] = defaultdict(count().__next__)
        by_corpus: dict[str, list[Chunk]] = defaultdict(list)
        for corpus, chunk in chunks:
            by_corpus[corpus].append(chunk)
        shards = []
        for corpus, own in by_corpus.items():
            if reports:
                _report(self.pipelines[corpus], own)
            if kept := [chunk for chunk in own if len(chunk.line_numbers)]:
                parts = [chunk.sides_in(table) | chunk.numbers for chunk in kept]
                columns = {name: Sequences.joined([part[name] for part in parts]) for name in parts[0]}
                line_numbers = np.concatenate([chunk.line_numbers for chunk in kept])
                shards.append(Shard.in_memory(self.pipelines[corpus].files, line_numbers, columns))
        if not shards:
            dropped = _dropped(chunk for own in by_corpus.values() for chunk in own)
            raise UserError(f"No pair of {', '.join(by_corpus)} is left: dropped {_reasons(dropped)}.")
        return Dataset(shards, list(table), lexicon)


def _dropped(chunks: Iterable[Chunk]) -> Counter[str]:
    return sum((chunk.dropped for chunk in chunks), Counter())


def _reasons(dropped: Counter[str]) -> str:
    return ", ".join(f"{times} with {reason}" for reason, times in dropped.most_common())


def _report(pipeline: Pipeline, chunks: Sequence[Chunk]) -> None:
    dropped = _dropped(chunks)
    seen = dropped.total() + sum(len(chunk.line_numbers) for chunk in chunks)
    if pipeline.options.skip_empty_level == "silent":
        del dropped[EMPTY_SIDE]
    if dropped:
        level = (
            logging.WARNING if dropped[EMPTY_SIDE] or dropped.total() >= _LARGE_SHARE * seen else logging.INFO
        )
        logger.log(level, "%s: of %d pairs, dropped %s.", pipeline.name, seen, _reasons(dropped))
    for side, times in sum((chunk.truncated for chunk in chunks), Counter[str]()).items():
        logger.info("%s: of %d pairs, cut %d at -%s_seq_length_trunc.", pipeline.name, seen, times, side)
