"""Some tokenised pairs as flat arrays, which is what worker processes send back."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, count

import numpy as np

from onmtlite.data.shards import SIDES, Sequences
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.errors import BadLine

_LINK = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")


def token_table() -> dict[str, int]:
    """Gives each token the next number when it is first looked up."""
    return defaultdict(count().__next__)


@dataclass(frozen=True)
class Chunk:
    """The kept pairs of some lines. Ids index the chunk's own `tokens`, so workers share nothing."""

    tokens: list[str]
    line_numbers: np.ndarray
    sides: dict[str, Sequences]
    numbers: dict[str, Sequences]  # "width" of a picture or spectrogram; "links", flattened
    dropped: Counter[str]  # by reason
    truncated: Counter[str]  # by side
    leaked: set[int]  # the lines of the validation set that occur here

    def columns(self, table: Mapping[str, int]) -> dict[str, Sequences]:
        """A shard's, with the ids of a table that several chunks share."""
        ids = np.fromiter(map(table.__getitem__, self.tokens), np.int32)
        return {side: Sequences(ids[own.ids], own.lengths) for side, own in self.sides.items()} | self.numbers


class _Column:
    """One side's tokens become ids at once. Holding all their strings would miss the processor's cache."""

    def __init__(self, table: dict[str, int], tokenizer: Tokenizer, cut: int) -> None:
        self._tokenizer = tokenizer
        self._id_of, self.cut = table.__getitem__, cut or sys.maxsize
        self.ids: list[int] = []
        self.lengths: list[int] = []
        self.truncated = 0

    def add(self, tokens: list[str]) -> None:
        if len(tokens) > self.cut:
            tokens, self.truncated = self._tokenizer.truncated(tokens, self.cut), self.truncated + 1
        self.ids += map(self._id_of, tokens)
        self.lengths.append(len(tokens))


class ChunkBuilder:
    def __init__(self, src: Tokenizer, src_cut: int, tgt: Tokenizer, tgt_cut: int) -> None:
        self.numbers: dict[str, list[list[int]]] = defaultdict(list)
        self.dropped: Counter[str] = Counter()
        self.leaked: set[int] = set()
        self._line_numbers: list[int] = []
        self._table = token_table()
        self._src, self._tgt = _Column(self._table, src, src_cut), _Column(self._table, tgt, tgt_cut)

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
            self.leaked,
        )


def _flat(values: Iterable[int], lengths: Iterable[int]) -> Sequences:
    return Sequences(np.fromiter(values, np.int32), np.fromiter(lengths, np.int64))


def parse_links(line: str, src_length: int, tgt_length: int) -> list[tuple[int, int]]:
    """Word alignments, written as `i-j` pairs of a source and a target position from 0."""
    links = set()
    for word in line.split():
        if not (link := _LINK.fullmatch(word)):
            raise BadLine(f"expected a link such as 0-2, not {word}.")
        if int(link[1]) >= src_length or int(link[2]) >= tgt_length:
            raise BadLine(f"the link {word} lies outside a pair of {src_length} and {tgt_length} tokens.")
        links.add((int(link[1]), int(link[2])))
    return sorted(links)
