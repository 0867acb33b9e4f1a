"""Reading any lines of aligned files that may be larger than memory."""

import codecs
import json
import os
import weakref
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from tempfile import TemporaryFile
from typing import IO, NoReturn

import numpy as np

from onmtlite.data.aligned import TextFile, read_aligned
from onmtlite.data.corpora.pipeline import Pipeline, Row
from onmtlite.errors import UserError
from onmtlite.io.files import MAX_LINE_BYTES, is_compressed, is_stream, read_bytes
from onmtlite.io.storage import local_path

BLOCK_LINES = 32  # the index holds one offset for so many lines, and they are shuffled together


@dataclass(frozen=True)
class LineBlock:
    """Some adjacent lines, still as bytes."""

    number: int
    texts: tuple[bytes, ...]  # of each file
    start: int  # the wanted lines among them
    stop: int
    is_json: bool  # then one text holds whole rows, with their numbers

    def __iter__(self) -> Iterator[Row]:
        if self.is_json:
            rows = map(json.loads, self.texts[0].split(b"\n")[self.start : self.stop])
            yield from ((number, tuple(row)) for number, row in rows)
            return
        columns = (text.decode().split("\n")[self.start : self.stop] for text in self.texts)
        for number, row in enumerate(zip(*columns, strict=True), self.number * BLOCK_LINES + self.start + 1):
            yield number, tuple(line.removeprefix("\ufeff").removesuffix("\r") for line in row)


@dataclass(frozen=True, kw_only=True)
class _KeptRows(TextFile):
    """A corpus as one line of JSON for each row that is not left out, as a row may hold line breaks."""

    pipeline: Pipeline
    left_out: Counter[str]  # by reason, once it has been read

    @property
    def is_plain(self) -> bool:
        return False

    def lines(self) -> Iterator[str]:
        for number, row in self.pipeline.rows():
            if isinstance(row, str):
                self.left_out[row] += 1
            else:
                yield json.dumps([number, row])


class _IndexedFile:
    """What is compressed, in another encoding or in a column is first copied to a plain temporary file."""

    def __init__(self, text: TextFile) -> None:
        if is_stream(path := text.path):
            raise UserError(f"Training reads a corpus many times, so {path} must be a file and not a pipe.")
        self.text, self.path, self.lines, self.empty_lines = text, path, 0, -text.header_lines
        copy = TemporaryFile() if is_compressed(path) or not text.is_plain else None  # noqa: SIM115
        self._offsets = np.concatenate([[0], *self._scan(copy)]).astype(np.int64)
        self._file = copy or open(local_path(path), "rb", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.flush()
        self._stamp = self._current_stamp()

    @property
    def size(self) -> int:
        return int(self._offsets[-1])

    def read(self, block: int) -> bytes:
        self._file.seek(self._offsets[block])
        return self._file.read(self._offsets[block + 1] - self._offsets[block])

    def check_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise UserError(f"{self.path} was changed during training. Go on with -resume.")

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def _scan(self, copy: IO[bytes] | None) -> Iterator[np.ndarray]:
        """Where the blocks end. It also finds now what would otherwise stop a run hours later."""
        decoder, size, line_start = codecs.getincrementaldecoder("utf-8")(), 0, 0
        tail = b""  # the byte before this part
        try:
            for part in self._parts():
                decoder.decode(part)
                ends = size + 1 + np.flatnonzero(np.frombuffer(part, np.uint8) == ord("\n"))
                short = ends[(lengths := np.diff(ends, prepend=line_start)) == 2] - size - 1
                self.empty_lines += int((lengths == 1).sum())
                self.empty_lines += sum((part[at - 1 : at] if at else tail) == b"\r" for at in short.tolist())
                size, tail = size + len(part), part[-1:]
                is_long = (ends[0] if len(ends) else size) - line_start > MAX_LINE_BYTES
                if self.text.is_plain and (0 in part or is_long):
                    _explain(self.text)
                yield ends[(-self.lines - 1) % BLOCK_LINES :: BLOCK_LINES].copy()
                self.lines, line_start = self.lines + len(ends), ends[-1] if len(ends) else line_start
                if copy:
                    copy.write(part)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            _explain(self.text)
        if self.text.is_plain:
            next(filter(str.strip, islice(self.text.lines(), 1, None)), None)  # fails if its lines end in CR
        self.lines += int(size > line_start)
        yield np.array([size])

    def _parts(self) -> Iterator[bytes]:
        if self.text.is_plain:
            yield from read_bytes(self.path, MAX_LINE_BYTES)
            return
        lines = self.text.lines()
        while part := "".join(f"{line}\n" for line in islice(lines, 8 * BLOCK_LINES)):
            yield part.encode()


class IndexedCorpus:
    def __init__(self, pipeline: Pipeline) -> None:
        texts, self.left_out = pipeline.texts, Counter[str]()
        self._is_json = bool(pipeline.select or any(text.records for text in texts))
        if self._is_json:
            texts = [_KeptRows(texts[0].path, texts[0].options, pipeline=pipeline, left_out=self.left_out)]
        self._files = list(map(_IndexedFile, texts))
        self.lines = self._files[0].lines
        if any(file.lines != self.lines for file in self._files):
            _explain(*texts)
        if not self.lines:
            cause = f"has only pairs with {' or '.join(self.left_out)}" if self.left_out else "is empty"
            raise UserError(f"{texts[0]} {cause}.")
        self._blocks = -(-self.lines // BLOCK_LINES)

    @property
    def size(self) -> list[int]:
        """Lines and bytes, which tell one corpus from another."""
        return [self.lines, *(file.size for file in self._files[:2])]

    @property
    def empty_lines(self) -> dict[str, int]:
        """Of each side's file that has any."""
        return {file.path: file.empty_lines for file in self._files[:2] if file.empty_lines > 0}

    def shuffled(self, seed: Sequence[int], start: int, stop: int) -> Iterator[LineBlock]:
        """These lines of an endless series of passes, each in an order of its own."""
        for number in range(start // self.lines, -(-stop // self.lines) if start < stop else 0):
            order, before = (
                np.random.default_rng([*seed, number]).permutation(self._blocks),
                number * self.lines,
            )
            yield from self._read(order, max(start - before, 0), min(stop - before, self.lines))

    def _read(self, order: np.ndarray, start: int, stop: int) -> Iterator[LineBlock]:
        for file in self._files:
            file.check_unchanged()
        sizes = np.minimum(self.lines - order * BLOCK_LINES, BLOCK_LINES)
        ends = sizes.cumsum()
        for place in range(ends.searchsorted(start, "right"), ends.searchsorted(stop) + 1):
            block, size, first = int(order[place]), int(sizes[place]), int(ends[place] - sizes[place])
            texts = tuple(file.read(block) for file in self._files)
            yield LineBlock(block, texts, max(start - first, 0), min(stop - first, size), self._is_json)


def _explain(*texts: TextFile) -> NoReturn:
    """The plain reader names the fault and its line."""
    deque(read_aligned(*texts), maxlen=0)
    raise UserError(f"{texts[0]} was changed while it was read.")
