"""Tokenising and filtering pairs of lines, a chunk at a time, on all cores."""

import multiprocessing
import signal
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from itertools import chain, count, islice

import numpy as np
from pydantic import Field

from onmtlite.data.shards import SIDES, Sequences
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.options import Options

CHUNK_CHARACTERS = 1 << 20

Pair = tuple[str, str]


class LengthOptions(Options):
    """Lengths, in tokens after any subword splitting."""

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
    dropped: Counter[str]  # by reason
    truncated: Counter[str]  # by side


@dataclass(frozen=True)
class ChunkEncoder:
    src: Tokenizer
    tgt: Tokenizer
    lengths: LengthOptions
    drop_long: bool

    def __call__(self, first_line: int, pairs: list[Pair]) -> Chunk:
        line_numbers = []
        kept: dict[str, list[list[str]]] = {side: [] for side in SIDES}
        dropped: Counter[str] = Counter()
        truncated: Counter[str] = Counter()
        src_cut, tgt_cut = (
            self.lengths.src_seq_length_trunc or None,
            self.lengths.tgt_seq_length_trunc or None,
        )
        for number, (src_line, tgt_line) in enumerate(pairs, first_line):
            whole_src, whole_tgt = self.src.encode(src_line), self.tgt.encode(tgt_line)
            src, tgt = whole_src[:src_cut], whole_tgt[:tgt_cut]
            if reason := self._reason_to_drop(len(src), len(tgt)):
                dropped[reason] += 1
                continue
            line_numbers.append(number)
            kept["src"].append(src)
            kept["tgt"].append(tgt)
            truncated["src"] += len(src) < len(whole_src)
            truncated["tgt"] += len(tgt) < len(whole_tgt)
        table: dict[str, int] = defaultdict(count().__next__)
        sides = {
            side: Sequences(
                np.fromiter(map(table.__getitem__, chain.from_iterable(sequences)), np.int32),
                np.fromiter(map(len, sequences), np.int64),
            )
            for side, sequences in kept.items()
        }
        return Chunk(list(table), np.array(line_numbers, np.int64), sides, dropped, +truncated)

    def _reason_to_drop(self, src_length: int, tgt_length: int) -> str | None:
        if not src_length or not tgt_length:
            return "an empty side"
        if self.drop_long and src_length > self.lengths.src_seq_length:
            return f"a source longer than -src_seq_length {self.lengths.src_seq_length}"
        if self.drop_long and tgt_length > self.lengths.tgt_seq_length:
            return f"a target longer than -tgt_seq_length {self.lengths.tgt_seq_length}"
        return None


def encode_pairs(pairs: Iterable[Pair], encoder: ChunkEncoder, workers: int) -> Iterator[Chunk]:
    """The chunks in order. Only a few are in flight, so memory does not grow with the corpus."""
    jobs = _numbered_chunks(pairs)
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


def _numbered_chunks(pairs: Iterable[Pair]) -> Iterator[tuple[int, list[Pair]]]:
    chunk: list[Pair] = []
    first_line, size = 1, 0
    for pair in pairs:
        chunk.append(pair)
        size += len(pair[0]) + len(pair[1]) + 2
        if size >= CHUNK_CHARACTERS:
            yield first_line, chunk
            chunk, first_line, size = [], first_line + len(chunk), 0
    if chunk:
        yield first_line, chunk


_worker_encoder: ChunkEncoder  # set once in each worker, so that a subword model is loaded only once


def _start_worker(encoder: ChunkEncoder) -> None:
    global _worker_encoder
    _worker_encoder = encoder
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C


def _encode_in_worker(first_line: int, pairs: list[Pair]) -> Chunk:
    return _worker_encoder(first_line, pairs)
