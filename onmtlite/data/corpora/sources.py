"""Which corpora a command names: those of a `data:` block, or the files of -train_src and -valid_src."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, zip_longest
from pathlib import PurePath
from random import Random
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from onmtlite.data.aligned import TextFile, TextOptions
from onmtlite.data.corpora.pipeline import LengthOptions, Pipeline, PipelineOptions
from onmtlite.data.corpora.selection import HoldOutOptions, Selection
from onmtlite.data.records.files import has_languages, open_records
from onmtlite.data.shards import SIDES
from onmtlite.data.subword import reservoir_sample
from onmtlite.errors import UserError
from onmtlite.io.files import STANDARD_STREAM, is_stream
from onmtlite.io.storage import file_name
from onmtlite.options import Config, Options
from onmtlite.options.corpora import VALIDATION, CorpusOptions, are_corpora, read_block

logger = logging.getLogger(__name__)

_HELD_OUT_NAME = re.compile(r"(?<![a-z])(val|valid|validation|dev|test|eval)(set)?(?![a-z])", re.IGNORECASE)
_MOST_HELD_OUT = 100_000  # validation pairs that are looked for in the training data


class PairFileOptions(Options):
    """Text files: one example a line, or a table, a translation memory, a manifest or a folder of media."""

    train_src: list[str] = Field([], description="Training sources; several files are joined.")
    train_tgt: list[str] = Field(
        [],
        description="Training targets, a file for each source file; none if those hold both sides.",
    )
    valid_src: list[str] = Field(
        [], description="Validation sources; each file is a set with its own scores."
    )
    valid_tgt: list[str] = Field([], description="Validation targets; likewise.")

    @field_validator("valid_src", "valid_tgt", mode="before")
    @classmethod
    def _without_empty_names(cls, paths: Any) -> list[str]:
        return list(filter(None, paths if isinstance(paths, list | tuple) else [paths]))

    @model_validator(mode="after")
    def _files_come_in_pairs(self) -> Self:
        if self.train_tgt and len(self.train_src) != len(self.train_tgt):
            raise ValueError("-train_src and -train_tgt must name equally many files")
        if self.valid_tgt and not self.valid_src:
            raise ValueError("-valid_tgt needs -valid_src")
        if self.valid_tgt and len(self.valid_src) != len(self.valid_tgt):
            raise ValueError("-valid_src and -valid_tgt must name equally many files")
        paths = [*self.train_src, *self.train_tgt, *self.valid_src, *self.valid_tgt]
        if "" in (*self.train_src, *self.train_tgt):
            raise ValueError("-train_src or -train_tgt has an empty file name")
        if paths.count(STANDARD_STREAM) > 1:
            raise ValueError("Only one file can be standard input")
        return self


class RawFileOptions(PairFileOptions):
    """Text files: one example a line, or a table, a translation memory, a manifest or a folder of media."""

    train_ids: list[str] = Field([], description="A name for each source file, for train's -data_ids.")
    valid_ids: list[str] = Field([], description="A name for each validation set; by default its file's.")
    train_align: list[str] = Field(
        [], description="For -lambda_align: `i-j` links, a file for each source file."
    )

    @model_validator(mode="after")
    def _one_for_each_file(self) -> Self:
        if self.train_align and len(self.train_align) != len(self.train_src):
            raise ValueError("-train_align and -train_src must name equally many files")
        if self.train_ids and len(self.train_ids) != len(self.train_src):
            raise ValueError("-train_ids must have a name for each file of -train_src")
        if self.valid_ids and not len(set(self.valid_ids)) == len(self.valid_ids) == len(self.valid_src):
            raise ValueError("-valid_ids must have a different name for each file of -valid_src")
        return self

    @property
    def valid_names(self) -> list[str]:
        if self.valid_ids or len(self.valid_src) == 1:
            return self.valid_ids or [VALIDATION]
        stems = [PurePath(file_name(path)).name.partition(".")[0] for path in self.valid_src]
        return stems if len(set(stems) - {""}) == len(stems) else list(map(file_name, self.valid_src))


@dataclass(frozen=True)
class Corpora:
    train: list[Pipeline]
    valid: list[Pipeline]
    is_block: bool
    hold_out: HoldOutOptions | None = None  # if the validation pairs come from the training corpora

    def __iter__(self) -> Iterator[Pipeline]:
        return iter([*self.train, *self.valid])

    def map(self, change: Callable[[Pipeline], Pipeline]) -> Self:
        return replace(self, train=list(map(change, self.train)), valid=list(map(change, self.valid)))

    @property
    def texts(self) -> list[TextFile]:
        return [text for pipeline in self for text in pipeline.texts]


def read_corpora(config: Config, block: str | None) -> Corpora:
    """Those of a `data:` block, or else the raw files. They have no tokenizers yet."""
    train, valid = _named_pipelines(config, block)
    for own in (*train, *valid):
        records = own.sides[0].records
        if records and own.has_record_pairs and (records.src, records.tgt) != ("source", "target"):
            logger.info("%s: the source is %s, and the target %s.", records.path, records.src, records.tgt)
    if valid and not any(is_stream(path) for own in valid for path in own.files):
        rows = (row for own in valid for row in own.all_rows())
        held_out = {row[:2]: line for line, row in islice(rows, _MOST_HELD_OUT) if not isinstance(row, str)}
        train = [replace(own, held_out=held_out) for own in train]
    hold_out = None if valid else _hold_out(config, train)
    if not (hold_out or any(own.pair_transform_names for own in train)):
        return Corpora(train, valid, bool(block))
    selection = Selection(train, valid, hold_out, config)
    if hold_out:
        is_one = len({own.name for own in train}) == 1
        valid = [
            replace(
                own,
                name=VALIDATION if is_one else f"{VALIDATION}_{own.name}",
                limits=own.limits if own.limits and own.limits.filter_valid else None,
                select=partial(selection.validation_rows, place),
            )
            for place, own in enumerate(train)
        ]
    train = [replace(own, select=partial(selection.training_rows, place)) for place, own in enumerate(train)]
    return Corpora(train, valid, bool(block), hold_out)


def listed_data_type(config: Config) -> str:
    """img or audio if the first training file is a manifest or a folder of such files."""
    values, text = config.values(), Config(config.values()).read(TextOptions)  # this only looks
    if values.get("train_src"):
        corpus = CorpusOptions(path_src=values["train_src"][0] or "-")
    elif are_corpora(values.get("data", "")):
        corpus = next(iter(read_block(values["data"]).values()))
    else:
        return "text"
    with suppress(UserError):  # the files may be for preprocess's sake; if not, reading them names the fault
        if records := open_records(corpus.path_src, _own_options(text, corpus), (0,), text.encoding):
            return records.data_type
    return "text"


def sources_without_language(config: Config, count: int) -> list[str]:
    """Some of the training sources, from all over the corpora that name no language."""
    values = config.values()
    block = None if values.get("train_src") else values.get("data", "")
    if block is not None and not are_corpora(block):
        return []
    train, _ = _named_pipelines(config, block)
    unnamed = [own for own in train if not own.corpus.src_lang and not any(map(is_stream, own.files))]
    sources = (line.strip() for own in unnamed for line in own.lines(0) if line.strip())
    Random(0).shuffle(sample := list(reservoir_sample(sources, count, Random(0))))
    return sample


def _named_pipelines(config: Config, block: str | None) -> tuple[list[Pipeline], list[Pipeline]]:
    options, text = config.read(PipelineOptions), config.read(TextOptions)

    def pipeline(name: str, corpus: CorpusOptions, limits: LengthOptions | None = None) -> Pipeline:
        columns = _own_options(text, corpus)
        if has_languages(corpus.path_src):
            columns = _by_language(columns, config)
        sides = columns.pair(corpus.path_src, corpus.path_tgt, bool(config.values().get("src_dir")))
        made = Pipeline(name, corpus, options, sides, limits)
        if made.has_record_pairs and (corpus.path_align or corpus.src_feats):
            raise UserError(f"Alignments and features go by line, so they cannot go with {corpus.path_src}.")
        return made

    if block:
        named = [pipeline(name, corpus) for name, corpus in read_block(block).items()]
        train = [own for own in named if own.corpus.split != VALIDATION]
        for own in train:
            if _HELD_OUT_NAME.search(own.name):
                logger.warning(f"The corpus {own.name} is trained on. To validate on it, add `split: valid`.")
        return train, [own for own in named if own.corpus.split == VALIDATION]
    files, limits = config.read(RawFileOptions), config.read(LengthOptions)
    train = [
        pipeline(name or "train", CorpusOptions(path_src=src, path_tgt=tgt, path_align=links), limits)
        for name, src, tgt, links in zip_longest(
            files.train_ids, files.train_src, files.train_tgt, files.train_align
        )
    ]
    return train, [
        pipeline(name, CorpusOptions(path_src=src, path_tgt=tgt), limits if limits.filter_valid else None)
        for name, src, tgt in zip_longest(files.valid_names, files.valid_src, files.valid_tgt)
    ]


def _own_options(text: TextOptions, corpus: CorpusOptions) -> TextOptions:
    return text.model_copy(update=corpus.model_dump(include={"src_column", "tgt_column"}, exclude_none=True))


def _by_language(text: TextOptions, config: Config) -> TextOptions:
    """-src_lang and -tgt_lang choose among a memory's languages too."""
    for side in SIDES:
        if (language := config.given.get(f"{side}_lang")) and not getattr(text, f"{side}_column"):
            text = text.model_copy(update={f"{side}_column": language})
            config.mark_used([f"{side}_lang"])
    return text


def _hold_out(config: Config, train: list[Pipeline]) -> HoldOutOptions | None:
    """A preset's -valid_size gives way where the data comes through a pipe."""
    options = config.read(HoldOutOptions)
    is_piped = any(is_stream(path) for own in train for path in own.files)
    return options if options.valid_size and ("valid_size" in config.given or not is_piped) else None
