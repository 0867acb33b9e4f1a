"""One corpus's way from lines to tokens."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from random import Random
from typing import Literal, Self

from pydantic import Field

from onmtlite.data.aligned import TextFile, read_aligned
from onmtlite.data.corpora.chunks import Chunk, ChunkBuilder
from onmtlite.data.features import attach_features
from onmtlite.data.media.source import MediaSource
from onmtlite.data.shards import SIDES
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.transforms.base import Dropped, Noise, PairTransform
from onmtlite.data.transforms.chain import TransformOptions
from onmtlite.data.transforms.filters import LengthLimitOptions
from onmtlite.errors import BadLine
from onmtlite.io.files import is_stream
from onmtlite.io.storage import is_url
from onmtlite.options.corpora import CorpusOptions
from onmtlite.registry import transforms

EMPTY_SIDE = "an empty side"

# A line's number, and that line of each of a corpus's files, or else why it is left out.
Row = tuple[int, tuple[str, ...] | str]


class PipelineOptions(TransformOptions):
    """Corpora."""

    skip_empty_level: Literal["silent", "warning", "error"] = Field(
        "warning", description="How to report a pair with an empty side, which is dropped."
    )
    src_seq_length_trunc: int = Field(0, ge=0, description="Cut sources to this many tokens; 0 is off.")
    tgt_seq_length_trunc: int = Field(0, ge=0, description="Cut targets to this many tokens; 0 is off.")


class LengthOptions(LengthLimitOptions):
    """Corpora."""

    filter_valid: bool = Field(False, description="With -valid_src: drop long validation pairs too.")


@dataclass(frozen=True, eq=False)
class Pipeline:
    name: str
    corpus: CorpusOptions
    options: PipelineOptions
    sides: tuple[TextFile, TextFile]
    limits: LengthOptions | None = None  # a `data:` block has filtertoolong instead
    held_out: Mapping[tuple[str, ...], int] = field(default_factory=dict)  # each validation pair's line
    select: Callable[[Iterator[Row]], Iterator[Row]] | None = None  # cleaning, and holding out
    src: Tokenizer = field(default_factory=Tokenizer)
    tgt: Tokenizer = field(default_factory=Tokenizer)
    media: MediaSource | None = None  # reads the files that the sources name

    @property
    def transform_names(self) -> list[str]:
        """Those that work on each side's tokens."""
        return [name for name in self._all_names if name not in self.pair_transform_names]

    @property
    def pair_transform_names(self) -> list[str]:
        """The transforms that judge or change whole pairs, before all others."""
        return [name for name in self._all_names if issubclass(transforms.get(name), PairTransform)]

    @property
    def _all_names(self) -> list[str]:
        return self.options.transforms if self.corpus.transforms is None else self.corpus.transforms

    @property
    def has_record_pairs(self) -> bool:
        """Whether both sides are fields of one file's records."""
        return self.sides[0].is_shared and bool(self.sides[0].records)

    @property
    def has_links(self) -> bool:
        steps = (*self.src.steps, *self.tgt.steps)
        return bool(self.corpus.path_align) and all(step.keeps_positions for step in steps)

    @property
    def texts(self) -> list[TextFile]:
        """Sources, targets, any features, and any alignments."""
        alignments = [self.corpus.path_align] if self.corpus.path_align and self.has_links else []
        return [*self.sides, *map(self.sides[0].options.file, [*self.corpus.src_feats.values(), *alignments])]

    @property
    def files(self) -> list[str]:
        return [text.path for text in self.texts]

    def all_rows(self) -> Iterator[Row]:
        """Before any selection. A table's header is a blank one."""
        if (records := self.sides[0].records) and self.has_record_pairs:
            return records.pairs()
        return enumerate(read_aligned(*self.texts), 1)

    def rows(self) -> Iterator[Row]:
        return self.select(self.all_rows()) if self.select else self.all_rows()

    def lines(self, side: int) -> Iterator[str]:
        """Of the rows that are not left out."""
        if not (self.select or self.has_record_pairs):
            return self.sides[side].lines()
        return (row[side] for _, row in self.rows() if not isinstance(row, str))

    def unreadable_files(self) -> Iterator[str]:
        """What is wrong with each, as far as its header tells. Held-out rows count too."""
        if not self.media or is_url(self.media.folder) or any(map(is_stream, self.files)):
            return
        for number, row in self.all_rows():
            if not isinstance(row, str) and row[1].strip() and (src := self.media.tokens(row[0])):
                try:
                    self.media.extent(src)
                except BadLine as problem:
                    yield str(problem.at(f"{self.files[0]}:{number}"))

    def without_steps(self) -> Self:
        """It still reads features, and the alignments that the steps leave valid."""
        corpus = self.corpus if self.has_links else self.corpus.model_copy(update={"path_align": None})
        return replace(self, corpus=corpus, src=self.src.with_steps([]), tgt=self.tgt.with_steps([]))

    def encode(self, rows: Iterable[Row], seed: int | None, words: Mapping[str, Sequence[str]]) -> Chunk:
        """With a seed, the transforms add their noise, and it decides all of that."""
        if seed is None:
            return self._encode(rows, None, None)

        def seeded() -> Chunk:
            for step in (*self.src.steps, *self.tgt.steps):
                step.seed(seed)
            return self._encode(rows, *(Noise(Random(f"{seed} {s}"), words.get(s, ())) for s in SIDES))

        with ThreadPoolExecutor(1) as new_thread:  # a library may take up its seed only once on each
            return new_thread.submit(seeded).result()

    def _encode(self, rows: Iterable[Row], src_noise: Noise | None, tgt_noise: Noise | None) -> Chunk:
        built = ChunkBuilder(
            self.src, self.options.src_seq_length_trunc, self.tgt, self.options.tgt_seq_length_trunc
        )
        files, features, has_links = self.files, len(self.corpus.src_feats), self.has_links
        header, (src_limit, tgt_limit) = (
            max(text.header_lines for text in self.sides),
            map(self._limit, SIDES),
        )
        for number, row in rows:
            if number <= header:
                continue
            file = files[0]
            try:
                if isinstance(row, str):
                    raise Dropped(row)
                line = attach_features(row[0], row[2 : 2 + features]) if features else row[0]
                src = self.media.tokens(line) if self.media else self.src.encode(line, src_noise)
                tgt = self.tgt.encode(row[1], tgt_noise)
                if not (0 < len(src) <= src_limit and 0 < len(tgt) <= tgt_limit):
                    file = files[bool(src)]
                    raise Dropped(self._reason_to_drop(len(src), len(tgt)))
                if self.media:  # all of it is read, to find damage now
                    built.numbers["width"].append([self.media.read(src).shape[-1]])
                file = files[-1]
                built.add(number, src, tgt, row[-1] if has_links else None)
                if self.held_out and (valid_line := self.held_out.get(row[:2])):
                    built.leaked.add(valid_line)
            except Dropped as reason:
                built.dropped[str(reason)] += 1
            except BadLine as problem:
                raise problem.at(f"{file}:{number}") from None
        return built.chunk()

    def _limit(self, side: str) -> int:
        """The most tokens, before cutting, of a line that is kept."""
        most = getattr(self.limits, f"{side}_seq_length") if self.limits else sys.maxsize
        return sys.maxsize if 0 < getattr(self.options, f"{side}_seq_length_trunc") <= most else most

    def _reason_to_drop(self, src_length: int, tgt_length: int) -> str:
        if src_length > self._limit("src") and tgt_length:
            return f"a source longer than -src_seq_length {self._limit('src')}"
        if src_length and tgt_length:
            return f"a target longer than -tgt_seq_length {self._limit('tgt')}"
        if self.options.skip_empty_level == "error":
            raise BadLine("the line is empty, and -skip_empty_level is error.")
        return EMPTY_SIDE
