"""The first transformed pairs of each training corpus, for build_vocab to count and for people to read."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

import numpy as np
from pydantic import Field

from onmtlite.data.corpora.index import BLOCK_LINES, IndexedCorpus
from onmtlite.data.corpora.pipeline import Pipeline
from onmtlite.data.corpora.reader import FEWEST_JOBS_FOR_WORKERS, JOB_BLOCKS, Encoder, jobs_of
from onmtlite.data.encoding import Chunk
from onmtlite.data.shards import SIDES
from onmtlite.data.workers import Workers
from onmtlite.io.storage import local_only
from onmtlite.options import Options
from onmtlite.options.corpora import VALIDATION

logger = logging.getLogger(__name__)


class SampleFolderOptions(Options):
    """Corpora (with a `data:` block)."""

    save_data: str = Field(".", description="Samples go in the folder `samples` beside this path.")

    @property
    def folder(self) -> Path:
        return local_only(self.save_data, "-save_data").parent / "samples"


def first_chunks(
    pipelines: Mapping[str, Pipeline], lines: int, seed: int, workers: int = 1, plugins: Sequence[str] = ()
) -> Iterator[tuple[str, Chunk]]:
    """With training's noise, so that a vocabulary gets the sampled pieces too. -1 is all lines."""
    encoder = Encoder(pipelines, dict.fromkeys(SIDES, ()))
    with Workers(workers, encoder, plugins) as pool:
        for place, (name, pipeline) in enumerate(pipelines.items()):
            if name == VALIDATION:
                continue
            corpus = IndexedCorpus(pipeline.texts)
            count = corpus.lines if lines < 0 else min(lines, corpus.lines)
            if count < corpus.lines:
                logger.warning(
                    f"{name}: reading the first {count} of {corpus.lines} lines; -n_sample -1 reads all."
                )
            uses_workers = workers > 1 and count >= FEWEST_JOBS_FOR_WORKERS * JOB_BLOCKS * BLOCK_LINES
            pending: deque[Callable[[], Chunk]] = deque()
            for job in jobs_of(name, corpus.in_order(count), [seed, place]):
                pending.append(pool.submit(job).result if uses_workers else partial(encoder, job))
                if len(pending) > 2 * workers:
                    yield name, pending.popleft()()
            yield from ((name, wait()) for wait in pending)


def dumped(chunks: Iterable[tuple[str, Chunk]], folder: Path) -> Iterator[tuple[str, Chunk]]:
    """The same chunks, each written to NAME.src and NAME.tgt as it passes."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, own in groupby(chunks, key=lambda named: named[0]):
        with ExitStack() as stack:
            paths = {side: folder / f"{quote(name, safe=' ')}.{side}" for side in SIDES}
            files = {
                side: stack.enter_context(path.open("w", encoding="utf-8")) for side, path in paths.items()
            }
            for _, chunk in own:
                for side, sequences in chunk.sides.items():
                    for ids in np.split(sequences.ids, sequences.lengths.cumsum())[:-1]:
                        print(*(chunk.tokens[index] for index in ids), file=files[side])
                yield name, chunk
    logger.info("Wrote the transformed pairs to %s.", folder)
