"""One corpus as flat arrays on disk, written a chunk at a time and read through memory maps."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from onmtlite.errors import UserError
from onmtlite.io.container import Header
from onmtlite.io.storage import is_file, local_path

SIDES = ("src", "tgt")
_ID, _OFFSET = np.dtype("<i4"), np.dtype("<i8")


@dataclass(frozen=True)
class Sequences:
    """Token ids laid end to end."""

    ids: np.ndarray
    lengths: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([p.ids for p in parts]), np.concatenate([p.lengths for p in parts]))

    def reordered(self, order: np.ndarray) -> Self:
        starts = self.lengths.cumsum() - self.lengths
        return type(self)(self.ids[_runs(starts[order], self.lengths[order])], self.lengths[order])


@dataclass
class ShardInfo:
    name: str
    files: list[str]  # the source and target text that it was made from
    examples: int
    tokens: dict[str, int]  # in each column: the two sides, and perhaps "width" or "links"
    corpus: str | None = None  # its name in -train_ids, -valid_ids or a `data:` block


class ShardWriter:
    def __init__(self, folder: Path, name: str, files: list[str], corpus: str | None) -> None:
        self._folder = folder
        self._info = ShardInfo(name, files, 0, {}, corpus)

    def add(self, line_numbers: np.ndarray, columns: Mapping[str, Sequences]) -> None:
        self._append("lines", line_numbers.astype(_OFFSET))
        self._info.examples += len(line_numbers)
        for column, sequences in columns.items():
            if column not in self._info.tokens:
                self._info.tokens[column] = 0
                self._append(f"{column}.offsets", np.zeros(1, _OFFSET))
            ends = self._info.tokens[column] + sequences.lengths.cumsum()
            self._append(f"{column}.offsets", ends.astype(_OFFSET))
            self._append(f"{column}.ids", sequences.ids.astype(_ID))
            self._info.tokens[column] += len(sequences.ids)

    def describe(self) -> Header:
        return asdict(self._info)

    def _append(self, array_name: str, array: np.ndarray) -> None:
        with (self._folder / f"{self._info.name}.{array_name}").open("ab") as stream:
            stream.write(array.tobytes())


@dataclass(frozen=True, eq=False)
class Shard:
    info: ShardInfo
    line_numbers: np.ndarray
    _offsets: Mapping[str, np.ndarray]
    _ids: Mapping[str, np.ndarray]

    @classmethod
    def open(cls, folder: str, description: Header) -> Self:
        info = ShardInfo(**description)
        stem = f"{folder}/{info.name}"
        return cls(
            info,
            _map(f"{stem}.lines", _OFFSET, info.examples),
            {name: _map(f"{stem}.{name}.offsets", _OFFSET, info.examples + 1) for name in info.tokens},
            {name: _map(f"{stem}.{name}.ids", _ID, size) for name, size in info.tokens.items()},
        )

    @classmethod
    def in_memory(
        cls, files: list[str], corpus: str, line_numbers: np.ndarray, columns: Mapping[str, Sequences]
    ) -> Self:
        return cls(
            ShardInfo(
                "", files, len(line_numbers), {name: len(own.ids) for name, own in columns.items()}, corpus
            ),
            line_numbers,
            {name: np.concatenate([[0], own.lengths.cumsum()]) for name, own in columns.items()},
            {name: own.ids for name, own in columns.items()},
        )

    def lengths(self, side: str, examples: np.ndarray) -> np.ndarray:
        if side == "src" and "width" in self._ids:
            return self._ids["width"][examples]
        return self._offsets[side][examples + 1] - self._offsets[side][examples]

    def ids(self, column: str, example: int) -> np.ndarray:
        offsets = self._offsets[column]
        return self._ids[column][offsets[example] : offsets[example + 1]]

    def all_ids(self, column: str) -> np.ndarray:
        return self._ids[column]

    def sequences(self, column: str, examples: np.ndarray) -> Sequences:
        starts = self._offsets[column][examples]
        lengths = self._offsets[column][examples + 1] - starts
        return Sequences(self._ids[column][_runs(starts, lengths)], lengths)


def count_into(counts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Add how often each value occurs. The result is longer than `counts` if a value needs that."""
    size = int(values.max(initial=-1)) + 1
    if size > len(counts):
        counts = np.pad(counts, (0, size - len(counts)))
    np.add.at(counts, values, 1)
    return counts


def counted_tokens(counts: np.ndarray, tokens: Sequence[str]) -> Counter[str]:
    return Counter({tokens[index]: int(counts[index]) for index in np.flatnonzero(counts).tolist()})


def _runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges of these starts and lengths, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)


def _map(path: str, dtype: np.dtype, size: int) -> np.ndarray:
    if not is_file(path) or Path(file := local_path(path)).stat().st_size != size * dtype.itemsize:
        raise UserError(f"{path} is missing or cut short; run preprocess again with -overwrite.")
    return np.asarray(np.memmap(file, dtype, "r")) if size else np.zeros(0, dtype)
