"""The file format of checkpoints and vocabularies: safetensors with a versioned JSON header."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from onmtlite.errors import UserError
from onmtlite.io.files import atomic_path
from onmtlite.io.storage import local_path

MAX_HEADER_BYTES = 100_000_000  # the most that safetensors reads
_ROOM_FOR_OURS = MAX_HEADER_BYTES * 9 // 10  # the rest describes the tensors

_HEADER_KEY = "onmtlite"
_TORCH_SAVE_MAGIC = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")

Header = dict[str, Any]


class Damaged(UserError):
    """A file that is not whole."""


@dataclass(frozen=True)
class Format:
    """One kind of stored thing, and the newest version of it that this release knows."""

    kind: str
    version: int

    def stamp(self, header: Header) -> Header:
        return {"kind": self.kind, "version": self.version, **header}

    def check(self, path: str | Path, header: Header) -> None:
        with intact(path):
            if header["kind"] != self.kind:
                raise UserError(f"{path} is a {header['kind']} file, but a {self.kind} file is needed here.")
            if header["version"] > self.version:
                raise UserError(
                    f"{path} has {self.kind} format {header['version']}, and this onmtlite reads up to "
                    f"{self.version}; upgrade onmtlite."
                )


@contextmanager
def intact(path: str | Path) -> Iterator[None]:
    """Blame the file for anything missing or malformed in what is being read from it."""
    try:
        yield
    except (KeyError, TypeError, ValueError, RecursionError, SafetensorError) as error:
        raise Damaged(f"{path} is cut short, damaged or not an onmtlite file ({error}).") from None


def write(path: str | Path, header: Header, arrays: Mapping[str, np.ndarray]) -> None:
    text = json.dumps(header, ensure_ascii=False)
    if len(json.dumps(text, ensure_ascii=False).encode()) > _ROOM_FOR_OURS:
        raise UserError(
            f"Cannot write {path}: its header would be over {_ROOM_FOR_OURS} bytes. Use a smaller vocabulary."
        )
    try:
        with atomic_path(path) as temporary:
            # safetensors reads an array's memory as it lies, whatever its strides.
            in_order = {name: np.asarray(array, order="C") for name, array in arrays.items()}
            save_file(in_order, temporary, {_HEADER_KEY: text})
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot write {path}: {error}.") from None


def is_torch_save(path: str | Path) -> bool:
    """Whether the file is a pickle of torch's, as those of OpenNMT-py are."""
    try:
        with open(local_path(path), "rb") as stream:
            return stream.read(4) in _TORCH_SAVE_MAGIC
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def read_header(path: str | Path) -> Header:
    if is_torch_save(path):
        raise UserError(
            f"{path} was written by torch.save, as in OpenNMT-py. To use its checkpoint or vocabulary here, "
            f"first run onmtlite import -model {path} -output NEW.pt."
        )
    with intact(path), safe_open(local_path(path), "numpy") as stored:
        return dict(json.loads(stored.metadata()[_HEADER_KEY]))


def read_arrays(path: str | Path, prefix: str) -> dict[str, np.ndarray]:
    """The arrays whose names start with `prefix`, without it. The others stay on disk."""
    with intact(path), safe_open(local_path(path), "numpy") as stored:
        names = stored.keys()
        return {
            name.removeprefix(prefix): stored.get_tensor(name) for name in names if name.startswith(prefix)
        }
