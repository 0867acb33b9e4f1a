"""Counting the tokens of transformed corpora into vocabulary files."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from pydantic import Field

from onmtlite.data.aligned import idle_text_options
from onmtlite.data.corpora.opening import read_pipelines
from onmtlite.data.corpora.sampling import SampleFolderOptions, dumped, first_chunks
from onmtlite.data.corpora.subword_learning import LearnOptions, learn_subwords, model_paths
from onmtlite.data.corpora.vocabularies import VocabFileOptions
from onmtlite.data.encoding import Chunk
from onmtlite.data.features import count_fields
from onmtlite.data.shards import SIDES
from onmtlite.data.workers import usable_cores
from onmtlite.errors import UserError
from onmtlite.io.files import atomic_path
from onmtlite.io.storage import is_file
from onmtlite.options import Config, Options
from onmtlite.options.corpora import are_corpora

logger = logging.getLogger(__name__)


class BuildVocabOptions(Options):
    """Corpora (with a `data:` block)."""

    data: str = Field(description="A block of corpora, usually in the -config file.")
    n_sample: int = Field(5000, ge=-1, description="Count this many lines of each corpus; -1 is all.")
    dump_samples: bool = Field(False, description="Also write those lines out, transformed.")
    overwrite: bool = Field(False, description="Replace earlier vocabularies and subword models.")
    num_threads: int = Field(0, ge=0, description="Worker processes; 0 is one for each core.")
    seed: int = Field(-1, ge=-1, lt=2**62, description="Seed of the transforms' sampling.")


def build_vocab(config: Config, plugins: Sequence[str]) -> None:
    options, files = config.read(BuildVocabOptions), config.read(VocabFileOptions)
    if not are_corpora(options.data):
        raise UserError("build_vocab needs a `data:` block of corpora. For a -data prefix, run preprocess.")
    if not options.n_sample:
        raise UserError("-n_sample 0 would count nothing; give -n_sample -1 to count every line.")
    learns, seed = config.read(LearnOptions).learn_subwords, options.seed + 1
    pipelines = read_pipelines(options.data, config, up_to_splitting=True)
    first = next(iter(pipelines.values()))
    paths = [
        files.path("src"),
        *files.feature_paths(first),
        *([] if files.share_vocab else [files.path("tgt")]),
    ]
    inputs = [path for pipeline in pipelines.values() for path in pipeline.files]
    _check_outputs([*paths, *(model_paths(config) if learns else ())], inputs, options.overwrite)
    if learns:
        learn_subwords(pipelines, config, options.n_sample, seed)
    pipelines = read_pipelines(options.data, config)
    chunks = first_chunks(pipelines, options.n_sample, seed, options.num_threads or usable_cores(), plugins)
    folder = config.read(SampleFolderOptions).folder
    config.note_unread(idle_text_options(text for own in pipelines.values() for text in own.texts))

    src, tgt = _count(dumped(chunks, folder) if options.dump_samples else chunks)
    words, *features = count_fields(src, first.src.features)
    counters = [words + tgt, *features] if files.share_vocab else [words, *features, tgt]
    for path, counts in zip(paths, counters, strict=True):
        ranked = sorted(counts.items(), key=lambda counted: (-counted[1], counted[0]))
        with atomic_path(path) as temporary:
            temporary.write_text("".join(f"{token}\t{times}\n" for token, times in ranked), "utf-8")
        logger.info("Wrote %d tokens to %s.", len(counts), path)


def _check_outputs(outputs: Sequence[str], inputs: Sequence[str], overwrite: bool) -> None:
    taken = set(map(os.path.realpath, inputs))
    for path in outputs:
        if os.path.realpath(path) in taken:
            raise UserError(f"{path} is named twice; for one vocabulary on both sides, give -share_vocab.")
        taken.add(os.path.realpath(path))
        if is_file(path) and not overwrite:
            raise UserError(f"{path} exists; add -overwrite to replace it.")


def _count(chunks: Iterable[tuple[str, Chunk]]) -> list[Counter[str]]:
    counts: list[Counter[str]] = [Counter() for _ in SIDES]
    dropped: Counter[str] = Counter()
    for _, chunk in chunks:
        dropped += chunk.dropped
        for side, counter in zip(SIDES, counts, strict=True):
            times = np.bincount(chunk.sides[side].ids).tolist()
            counter.update({token: own for token, own in zip(chunk.tokens, times, strict=False) if own})
    for reason, pairs in dropped.most_common():
        logger.info(" * dropped %d with %s", pairs, reason)
    if not counts[0]:
        raise UserError("No pair is left to count.")
    return counts
