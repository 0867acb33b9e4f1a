"""build_vocab: counting the first transformed lines of each corpus, and writing them out to be read."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby, islice
from pathlib import Path
from urllib.parse import quote

import numpy as np
from pydantic import Field

from onmtlite.data.aligned import idle_text_options
from onmtlite.data.corpora.reader import Chunks, ThreadOptions, counted, read_in_order
from onmtlite.data.corpora.sources import Corpora, read_corpora
from onmtlite.data.corpora.stats import log_notes
from onmtlite.data.corpora.subword_learning import LearnOptions, learn_subwords, model_paths
from onmtlite.data.corpora.tokenizers import split_into_words, with_transforms
from onmtlite.data.corpora.vocabularies import VocabFileOptions, by_frequency, field_counts
from onmtlite.data.shards import SIDES
from onmtlite.data.word_lists import write_word_list
from onmtlite.errors import UserError
from onmtlite.io.files import is_stream
from onmtlite.io.storage import is_file, local_only
from onmtlite.options import Config, Options
from onmtlite.options.corpora import are_corpora
from onmtlite.options.paths import refuse_overwriting

logger = logging.getLogger(__name__)


class SampleFolderOptions(Options):
    """Corpora."""

    save_data: str = Field(".", description="Samples go in the folder `samples` beside this path.")

    @property
    def folder(self) -> Path:
        return local_only(self.save_data, "-save_data").parent / "samples"


class BuildVocabOptions(ThreadOptions):
    """Corpora."""

    data: str = Field(description="A block of corpora, usually in the -config file.")
    n_sample: int = Field(5000, ge=-1, description="Count this many lines of each corpus; -1 is all.")
    dump_samples: bool = Field(False, description="Also write those lines out, transformed.")
    overwrite: bool = Field(False, description="Replace earlier vocabularies and subword models.")
    seed: int = Field(-1, ge=-1, lt=2**62, description="Seed of the transforms' sampling.")


def build_vocab(config: Config, plugins: Sequence[str]) -> None:
    options, files = config.read(BuildVocabOptions), config.read(VocabFileOptions)
    if not are_corpora(options.data):
        raise UserError("build_vocab needs a `data:` block of corpora. For a -data prefix, run preprocess.")
    if not options.n_sample:
        raise UserError("-n_sample 0 would count nothing; give -n_sample -1 to count every line.")
    learns, seed = config.read(LearnOptions).learn_subwords, options.seed + 1
    corpora = split_into_words(read_corpora(config, options.data), config)
    paths = [*map(files.path, ["src"] if files.share_vocab else SIDES), *files.feature_paths(corpora)]
    inputs = [text.path for text in corpora.texts]
    _check_outputs([*paths, *(model_paths(config) if learns else ())], inputs, options.overwrite)
    if learns:
        learn_subwords(corpora, config, None if options.n_sample < 0 else options.n_sample, seed)
    chunks = first_chunks(
        with_transforms(corpora, config), options.n_sample, seed, options.num_threads, plugins
    )
    folder = config.read(SampleFolderOptions).folder
    config.note_unread(idle_text_options(corpora.texts))

    stats = counted(dumped(chunks, corpora, folder) if options.dump_samples else chunks)
    log_notes([*stats.pair_notes(), *stats.leak_notes()])
    words, features = field_counts(stats.token_counts(), corpora.train[0].src.features, files.share_vocab)
    for path, counts in zip(paths, [*words.values(), *features], strict=True):
        write_word_list(path, {word: counts[word] for word in by_frequency(counts)})
        logger.info("Wrote %d tokens to %s.", len(counts), path)


def first_chunks(
    corpora: Corpora, lines: int, seed: int, workers: int = 1, plugins: Sequence[str] = ()
) -> Chunks:
    """With training's noise, so that a vocabulary gets the sampled subwords too. -1 is all lines."""
    if lines < 0:
        return read_in_order(corpora.train, workers, plugins, None, seed)
    for own in corpora.train:
        if is_stream(own.files[0]) or list(islice(own.sides[0].lines(), lines, lines + 1)):
            logger.warning(f"{own.name}: reading only the first {lines} lines; -n_sample -1 reads all.")
    return read_in_order(corpora.train, workers, plugins, lines, seed)


def dumped(chunks: Chunks, corpora: Corpora, folder: Path) -> Chunks:
    """The same chunks, each written to NAME.src and NAME.tgt as it passes."""
    paths = {
        own.name: {side: folder / f"{quote(own.name, safe=' ')}.{side}" for side in SIDES}
        for own in corpora.train
    }
    for path in (path for sides in paths.values() for path in sides.values()):
        refuse_overwriting("save_data", str(path), {"data": [text.path for text in corpora.texts]})
    folder.mkdir(parents=True, exist_ok=True)
    for name, own in groupby(chunks, key=lambda pair: pair[0].name):
        with ExitStack() as stack:
            files = {
                side: stack.enter_context(path.open("w", encoding="utf-8"))
                for side, path in paths[name].items()
            }
            for pipeline, chunk in own:
                for side, sequences in chunk.sides.items():
                    for ids in np.split(sequences.ids, sequences.lengths.cumsum())[:-1]:
                        print(*(chunk.tokens[index] for index in ids), file=files[side])
                yield pipeline, chunk
    logger.info("Wrote the transformed pairs to %s.", folder)


def _check_outputs(outputs: Sequence[str], inputs: Sequence[str], overwrite: bool) -> None:
    taken = set(map(os.path.realpath, inputs))
    for path in outputs:
        if os.path.realpath(path) in taken:
            raise UserError(f"{path} is named twice; for one vocabulary on both sides, give -share_vocab.")
        taken.add(os.path.realpath(path))
        if is_file(path) and not overwrite:
            raise UserError(f"{path} exists; add -overwrite to replace it.")
