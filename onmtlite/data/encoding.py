"""Tokenising, checking and filtering aligned lines, a chunk at a time, on all cores."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import chain, count, islice

import numpy as np
from pydantic import Field

from onmtlite.data.alignments import parse_links
from onmtlite.data.media.source import MediaSource
from onmtlite.data.shards import SIDES, Sequences
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.workers import Workers
from onmtlite.errors import BadLine
from onmtlite.options import Options

CHUNK_CHARACTERS = 1 << 20
_MEDIA_SLOWDOWN = 64  # a listed file takes far longer to check than its path is long

Row = tuple[str, ...]  # a source, a target and perhaps their alignment


class LengthOptions(Options):
    """Lengths, in tokens after any subword splitting. Images and audio are neither dropped nor cut."""

    src_seq_length: int = Field(50, gt=0, description="Drop training pairs with a longer source.")
    tgt_seq_length: int = Field(50, gt=0, description="Drop training pairs with a longer target.")
    src_seq_length_trunc: int = Field(0, ge=0, description="First cut sources to this length; 0 is off.")
    tgt_seq_length_trunc: int = Field(0, ge=0, description="First cut targets to this length; 0 is off.")
    filter_valid: bool = Field(False, description="Drop long validation pairs too.")


@dataclass(frozen=True)
class Chunk:
    """The kept pairs of some lines. Ids index the chunk's own `tokens`, so workers share nothing."""

    tokens: list[str]
    line_numbers: np.ndarray
    sides: dict[str, Sequences]
    numbers: dict[str, Sequences]  # "width" of a picture or spectrogram; "links", flattened
    dropped: Counter[str]  # by reason
    truncated: Counter[str]  # by side

    def sides_in(self, table: Mapping[str, int]) -> dict[str, Sequences]:
        """With the ids of a table that several chunks share."""
        ids = np.fromiter(map(table.__getitem__, self.tokens), np.int32)
        return {side: Sequences(ids[own.ids], own.lengths) for side, own in self.sides.items()}


class ChunkBuilder:
    def __init__(self, src_cut: int, tgt_cut: int) -> None:
        self.cuts = {"src": src_cut or None, "tgt": tgt_cut or None}
        self.numbers: dict[str, list[list[int]]] = defaultdict(list)
        self.dropped: Counter[str] = Counter()
        self._truncated: Counter[str] = Counter()
        self._line_numbers: list[int] = []
        self._kept: dict[str, list[list[str]]] = {side: [] for side in SIDES}

    def add(self, line_number: int, src: list[str], tgt: list[str], alignment: str | None) -> None:
        """A pair before it is cut."""
        self._line_numbers.append(line_number)
        for side, tokens in zip(SIDES, (src, tgt), strict=True):
            self._kept[side].append(kept := tokens[: self.cuts[side]])
            self._truncated[side] += len(kept) < len(tokens)
        if alignment is not None:
            rows, columns = (len(self._kept[side][-1]) for side in SIDES)
            links = parse_links(alignment, len(src), len(tgt))
            self.numbers["links"].append([n for i, j in links if i < rows and j < columns for n in (i, j)])

    def chunk(self) -> Chunk:
        table: dict[str, int] = defaultdict(count().__next__)
        sides = {
            side: _flat(map(table.__getitem__, chain(*lists)), lists) for side, lists in self._kept.items()
        }
        columns = {name: _flat(chain(*lists), lists) for name, lists in self.numbers.items()}
        line_numbers = np.array(self._line_numbers, np.int64)
        return Chunk(list(table), line_numbers, sides, columns, self.dropped, +self._truncated)


@dataclass(frozen=True)
class ChunkEncoder:
    files: tuple[str, ...]
    src: Tokenizer | MediaSource
    tgt: Tokenizer
    lengths: LengthOptions
    drop_long: bool

    def __call__(self, first_line: int, rows: list[Row]) -> Chunk:
        built = ChunkBuilder(self.lengths.src_seq_length_trunc, self.lengths.tgt_seq_length_trunc)
        for number, (src_line, tgt_line, *alignment) in enumerate(rows, first_line):
            file = self.files[0]
            try:
                src, tgt = self.src.encode(src_line), self.tgt.encode(tgt_line)
                if reason := self._reason_to_drop(
                    len(src[: built.cuts["src"]]), len(tgt[: built.cuts["tgt"]])
                ):
                    built.dropped[reason] += 1
                    continue
                if isinstance(self.src, MediaSource):  # all of it is read, to find damage now
                    built.numbers["width"].append([self.src.read(src[0]).shape[-1]])
                file = self.files[-1]
                built.add(number, src, tgt, alignment[0] if alignment else None)
            except BadLine as problem:
                raise problem.at(f"{file}:{number}") from None
        return built.chunk()

    def _reason_to_drop(self, src_length: int, tgt_length: int) -> str | None:
        if not src_length or not tgt_length:
            return "an empty side"
        if self.drop_long and src_length > self.lengths.src_seq_length:
            return f"a source longer than -src_seq_length {self.lengths.src_seq_length}"
        if self.drop_long and tgt_length > self.lengths.tgt_seq_length:
            return f"a target longer than -tgt_seq_length {self.lengths.tgt_seq_length}"
        return None


def _flat(values: Iterable[int], lists: Iterable[list]) -> Sequences:
    return Sequences(np.fromiter(values, np.int32), np.fromiter(map(len, lists), np.int64))


def encode_rows(rows: Iterable[Row], encoder: ChunkEncoder, workers: int) -> Iterator[Chunk]:
    """The chunks in order. Only a few are in flight, so memory does not grow with the corpus."""
    is_media = isinstance(encoder.src, MediaSource)
    jobs = _numbered_chunks(rows, CHUNK_CHARACTERS // _MEDIA_SLOWDOWN if is_media else CHUNK_CHARACTERS)
    first_jobs = list(islice(jobs, 2))
    if workers == 1 or len(first_jobs) < 2:
        yield from (encoder(*job) for job in chain(first_jobs, jobs))
        return
    with Workers(workers, encoder) as pool:
        pending: deque[Future[Chunk]] = deque()
        for job in chain(first_jobs, jobs):
            pending.append(pool.submit(*job))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _numbered_chunks(rows: Iterable[Row], characters: int) -> Iterator[tuple[int, list[Row]]]:
    chunk: list[Row] = []
    first_line, size = 1, 0
    for row in rows:
        chunk.append(row)
        size += len(row[0]) + len(row[1]) + 2
        if size >= characters:
            yield first_line, chunk
            chunk, first_line, size = [], first_line + len(chunk), 0
    if chunk:
        yield first_line, chunk
