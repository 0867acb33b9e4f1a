"""Tokenising, checking and filtering aligned lines, a chunk at a time, on all cores."""

import multiprocessing
import signal
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from itertools import chain, count, islice

import numpy as np
from pydantic import Field

from onmtlite.data.alignments import parse_links
from onmtlite.data.media.source import MediaSource
from onmtlite.data.shards import SIDES, Sequences
from onmtlite.data.tokenizer import Tokenizer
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


@dataclass(frozen=True)
class ChunkEncoder:
    files: tuple[str, ...]
    src: Tokenizer | MediaSource
    tgt: Tokenizer
    lengths: LengthOptions
    drop_long: bool

    def __call__(self, first_line: int, rows: list[Row]) -> Chunk:
        line_numbers = []
        kept: dict[str, list[list[str]]] = {side: [] for side in SIDES}
        numbers: dict[str, list[list[int]]] = defaultdict(list)
        dropped: Counter[str] = Counter()
        truncated: Counter[str] = Counter()
        src_cut, tgt_cut = (
            self.lengths.src_seq_length_trunc or None,
            self.lengths.tgt_seq_length_trunc or None,
        )
        for number, (src_line, tgt_line, *alignment) in enumerate(rows, first_line):
            file = self.files[0]
            try:
                whole_src, whole_tgt = self.src.encode(src_line), self.tgt.encode(tgt_line)
                src, tgt = whole_src[:src_cut], whole_tgt[:tgt_cut]
                if reason := self._reason_to_drop(len(src), len(tgt)):
                    dropped[reason] += 1
                    continue
                if isinstance(self.src, MediaSource):
                    numbers["width"].append(
                        [self.src.read(src[0]).shape[-1]]
                    )  # all of it, to find damage now
                if alignment:
                    file = self.files[2]
                    links = parse_links(alignment[0], len(whole_src), len(whole_tgt))
                    numbers["links"].append(
                        [n for i, j in links if i < len(src) and j < len(tgt) for n in (i, j)]
                    )
            except BadLine as problem:
                raise problem.at(f"{file}:{number}") from None
            line_numbers.append(number)
            kept["src"].append(src)
            kept["tgt"].append(tgt)
            truncated["src"] += len(src) < len(whole_src)
            truncated["tgt"] += len(tgt) < len(whole_tgt)
        table: dict[str, int] = defaultdict(count().__next__)
        sides = {side: _flat(map(table.__getitem__, chain(*lists)), lists) for side, lists in kept.items()}
        columns = {name: _flat(chain(*lists), lists) for name, lists in numbers.items()}
        return Chunk(list(table), np.array(line_numbers, np.int64), sides, columns, dropped, +truncated)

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
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, initializer=_start_worker, initargs=(encoder,)) as pool:
        pending: deque[Future[Chunk]] = deque()
        for job in chain(first_jobs, jobs):
            pending.append(pool.submit(_encode_in_worker, *job))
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


_worker_encoder: ChunkEncoder  # set once in each worker, so that a subword model is loaded only once


def _start_worker(encoder: ChunkEncoder) -> None:
    global _worker_encoder
    _worker_encoder = encoder
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C


def _encode_in_worker(first_line: int, rows: list[Row]) -> Chunk:
    return _worker_encoder(first_line, rows)
