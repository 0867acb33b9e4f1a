"""Tokenising, checking and filtering aligned lines, a chunk at a time, on all cores."""

import sys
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


class _Column:
    """One side's tokens become ids at once. Holding all their strings would miss the processor's cache."""

    def __init__(self, table: dict[str, int], cut: int) -> None:
        self._id_of, self.cut = table.__getitem__, cut or sys.maxsize
        self.ids: list[int] = []
        self.lengths: list[int] = []
        self.truncated = 0

    def add(self, tokens: list[str]) -> None:
        if len(tokens) > self.cut:
            tokens, self.truncated = tokens[: self.cut], self.truncated + 1
        self.ids += map(self._id_of, tokens)
        self.lengths.append(len(tokens))


class ChunkBuilder:
    def __init__(self, src_cut: int, tgt_cut: int) -> None:
        self.numbers: dict[str, list[list[int]]] = defaultdict(list)
        self.dropped: Counter[str] = Counter()
        self._line_numbers: list[int] = []
        self._table: dict[str, int] = defaultdict(count().__next__)
        self._src, self._tgt = _Column(self._table, src_cut), _Column(self._table, tgt_cut)

    def add(self, line_number: int, src: list[str], tgt: list[str], alignment: str | None) -> None:
        """A pair before it is cut."""
        self._line_numbers.append(line_number)
        self._src.add(src)
        self._tgt.add(tgt)
        if alignment is not None:
            rows, columns = self._src.cut, self._tgt.cut
            links = parse_links(alignment, len(src), len(tgt))
            self.numbers["links"].append([n for i, j in links if i < rows and j < columns for n in (i, j)])

    def chunk(self) -> Chunk:
        columns = dict(zip(SIDES, (self._src, self._tgt), strict=True))
        return Chunk(
            list(self._table),
            np.array(self._line_numbers, np.int64),
            {side: _flat(own.ids, own.lengths) for side, own in columns.items()},
            {name: _flat(chain(*lists), map(len, lists)) for name, lists in self.numbers.items()},
            self.dropped,
            +Counter({side: own.truncated for side, own in columns.items()}),
        )


@dataclass(frozen=True)
class ChunkEncoder:
    files: tuple[str, ...]
    src: Tokenizer | MediaSource
    tgt: Tokenizer
    lengths: LengthOptions
    drop_long: bool

    def __call__(self, first_line: int, rows: list[Row]) -> Chunk:
        built = ChunkBuilder(self.lengths.src_seq_length_trunc, self.lengths.tgt_seq_length_trunc)
        src_limit, tgt_limit = self._limit("src"), self._limit("tgt")
        for number, row in enumerate(rows, first_line):
            file = self.files[0]
            try:
                src, tgt = self.src.encode(row[0]), self.tgt.encode(row[1])
                if not (0 < len(src) <= src_limit and 0 < len(tgt) <= tgt_limit):
                    built.dropped[self._reason_to_drop(len(src), len(tgt))] += 1
                    continue
                if isinstance(self.src, MediaSource):  # all of it is read, to find damage now
                    built.numbers["width"].append([self.src.read(src[0]).shape[-1]])
                file = self.files[-1]
                built.add(number, src, tgt, row[2] if len(row) > 2 else None)
            except BadLine as problem:
                raise problem.at(f"{file}:{number}") from None
        return built.chunk()

    def _limit(self, side: str) -> int:
        """The most tokens, before cutting, of a line that is kept."""
        most, cut = (getattr(self.lengths, f"{side}_seq_length{part}") for part in ("", "_trunc"))
        return most if self.drop_long and not 0 < cut <= most else sys.maxsize

    def _reason_to_drop(self, src_length: int, tgt_length: int) -> str:
        if not src_length or not tgt_length:
            return "an empty side"
        if src_length > self._limit("src"):
            return f"a source longer than -src_seq_length {self.lengths.src_seq_length}"
        return f"a target longer than -tgt_seq_length {self.lengths.tgt_seq_length}"


def _flat(values: Iterable[int], lengths: Iterable[int]) -> Sequences:
    return Sequences(np.fromiter(values, np.int32), np.fromiter(lengths, np.int64))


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
