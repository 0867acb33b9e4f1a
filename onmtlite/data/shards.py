"""One corpus as flat arrays on disk, written piece by piece and read through memory maps."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from onmtlite.container import Header
from onmtlite.errors import UserError

SIDES = ("src", "tgt")
_ID, _OFFSET = np.dtype("<i4"), np.dtype("<i8")


@dataclass(frozen=True)
class Sequences:
    """Token ids laid end to end."""

    ids: np.ndarray
    lengths: np.ndarray


@dataclass
class ShardInfo:
    name: str
    files: list[str]  # the source and target text that it was made from
    examples: int
    tokens: dict[str, int]


class ShardWriter:
    def __init__(self, folder: Path, name: str, files: list[str]) -> None:
        self._folder = folder
        self._info = ShardInfo(name, files, 0, dict.fromkeys(SIDES, 0))
        for side in SIDES:
            self._append(f"{side}.offsets", np.zeros(1, _OFFSET))

    def add(self, line_numbers: np.ndarray, sides: Mapping[str, Sequences]) -> None:
        self._append("lines", line_numbers.astype(_OFFSET))
        self._info.examples += len(line_numbers)
        for side, sequences in sides.items():
            ends = self._info.tokens[side] + sequences.lengths.cumsum()
            self._append(f"{side}.offsets", ends.astype(_OFFSET))
            self._append(f"{side}.ids", sequences.ids.astype(_ID))
            self._info.tokens[side] += len(sequences.ids)

    def describe(self) -> Header:
        return asdict(self._info)

    def _append(self, array_name: str, array: np.ndarray) -> None:
        with (self._folder / f"{self._info.name}.{array_name}").open("ab") as stream:
            stream.write(array.tobytes())


class Shard:
    def __init__(self, folder: Path, description: Header) -> None:
        self.info = info = ShardInfo(**description)
        stem = f"{folder / info.name}"
        self.line_numbers = _map(f"{stem}.lines", _OFFSET, info.examples)
        self._offsets = {side: _map(f"{stem}.{side}.offsets", _OFFSET, info.examples + 1) for side in SIDES}
        self._ids = {side: _map(f"{stem}.{side}.ids", _ID, info.tokens[side]) for side in SIDES}

    def lengths(self, side: str, examples: np.ndarray) -> np.ndarray:
        return self._offsets[side][examples + 1] - self._offsets[side][examples]

    def ids(self, side: str, example: int) -> np.ndarray:
        offsets = self._offsets[side]
        return self._ids[side][offsets[example] : offsets[example + 1]]


def _map(path: str, dtype: np.dtype, size: int) -> np.ndarray:
    if not Path(path).is_file() or Path(path).stat().st_size != size * dtype.itemsize:
        raise UserError(f"{path} is missing or cut short; run preprocess again with -overwrite.")
    return np.asarray(np.memmap(path, dtype, "r"))
