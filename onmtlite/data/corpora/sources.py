"""Which corpora a command names: those of a `data:` block, or the files of -train_src and -valid_src."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from typing import Self

from pydantic import Field, model_validator

from onmtlite.data.aligned import TextFile, TextOptions, read_aligned
from onmtlite.data.corpora.pipeline import LengthOptions, Pipeline, PipelineOptions
from onmtlite.io.files import STANDARD_STREAM, is_stream
from onmtlite.options import Config, Options
from onmtlite.options.corpora import VALIDATION, CorpusOptions, read_block

logger = logging.getLogger(__name__)

_HELD_OUT_NAME = re.compile(r"(?<![a-z])(val|valid|validation|dev|test|eval)(set)?(?![a-z])", re.IGNORECASE)
_MOST_HELD_OUT = 100_000  # validation pairs that are looked for in the training data


class RawFileOptions(Options):
    """Text files: one example a line, plain or compressed."""

    train_src: list[str] = Field([], description="Training sources; several files are joined.")
    train_tgt: list[str] = Field(
        [],
        description="Training targets, a file for each source file; none if those hold tab-separated pairs.",
    )
    train_ids: list[str] = Field([], description="A name for each source file, for train's -data_ids.")
    valid_src: str | None = Field(None, description="Validation sources.")
    valid_tgt: str | None = Field(None, description="Validation targets; likewise.")
    train_align: list[str] = Field(
        [], description="For -lambda_align: `i-j` links, a file for each source file."
    )

    @model_validator(mode="after")
    def _files_come_in_pairs(self) -> Self:
        if self.train_tgt and len(self.train_src) != len(self.train_tgt):
            raise ValueError("-train_src and -train_tgt must name equally many files")
        if self.train_align and len(self.train_align) != len(self.train_src):
            raise ValueError("-train_align and -train_src must name equally many files")
        if self.train_ids and len(self.train_ids) != len(self.train_src):
            raise ValueError("-train_ids must have a name for each file of -train_src")
        if self.valid_tgt and not self.valid_src:
            raise ValueError("-valid_tgt needs -valid_src")
        paths = [*self.train_src, *self.train_tgt, self.valid_src, self.valid_tgt]
        if "" in (*self.train_src, *self.train_tgt):
            raise ValueError("-train_src or -train_tgt has an empty file name")
        if paths.count(STANDARD_STREAM) > 1:
            raise ValueError("Only one file can be standard input")
        return self


@dataclass(frozen=True)
class Corpora:
    train: list[Pipeline]
    valid: Pipeline | None
    is_block: bool

    def __iter__(self) -> Iterator[Pipeline]:
        return iter([*self.train, self.valid] if self.valid else self.train)

    def map(self, change: Callable[[Pipeline], Pipeline]) -> Self:
        return replace(self, train=list(map(change, self.train)), valid=self.valid and change(self.valid))

    @property
    def texts(self) -> list[TextFile]:
        return [text for pipeline in self for text in pipeline.texts]


def read_corpora(config: Config, block: str | None) -> Corpora:
    """Those of a `data:` block, or else the raw files. They have no tokenizers yet."""
    options, text = config.read(PipelineOptions), config.read(TextOptions)

    def pipeline(name: str, corpus: CorpusOptions, limits: LengthOptions | None = None) -> Pipeline:
        return Pipeline(name, corpus, options, text.pair(corpus.path_src, corpus.path_tgt), limits)

    if block:
        named = {name: pipeline(name, corpus) for name, corpus in read_block(block).items()}
        valid, train = named.pop(VALIDATION, None), list(named.values())
        for name in filter(_HELD_OUT_NAME.search, named):
            logger.warning(f"The corpus {name} is trained on. Only the one called {VALIDATION} validates.")
    else:
        files, limits = config.read(RawFileOptions), config.read(LengthOptions)
        columns = zip_longest(files.train_ids, files.train_src, files.train_tgt, files.train_align)
        train = [
            pipeline(name or "train", CorpusOptions(path_src=src, path_tgt=tgt, path_align=links), limits)
            for name, src, tgt, links in columns
        ]
        valid = None
        if files.valid_src:
            corpus = CorpusOptions(path_src=files.valid_src, path_tgt=files.valid_tgt or None)
            valid = pipeline(VALIDATION, corpus, limits if limits.filter_valid else None)
    if valid and not any(map(is_stream, valid.files)):
        pairs = islice(read_aligned(*valid.sides), _MOST_HELD_OUT)
        held_out = {pair: number for number, pair in enumerate(pairs, 1)}
        train = [replace(own, held_out=held_out) for own in train]
    return Corpora(train, valid, bool(block))
