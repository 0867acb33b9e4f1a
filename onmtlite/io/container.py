"""The file format of checkpoints and vocabularies: safetensors with a versioned JSON header and checksums."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open
from xxhash import xxh3_64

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
class Framework:
    """NumPy or torch. The caller brings torch's, so that vocabularies and NLU models open without it."""

    name: str
    save_file: Callable[[dict[str, Any], Path, dict[str, str]], None]
    contiguous: Callable[[Any], Any]  # safetensors reads an array's memory as it lies, whatever its strides
    buffer: Callable[[Any], Any] = lambda array: array


NUMPY = Framework("numpy", safetensors.numpy.save_file, lambda array: np.asarray(array, order="C"))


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
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError, SafetensorError) as error:
        raise Damaged(f"{path} is cut short, damaged or not an onmtlite file ({error}).") from None


def checksum(*buffers: Any) -> str:
    """Of bytes or contiguous arrays, end to end. XXH3 runs as fast as memory can be read."""
    digest = xxh3_64()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()


def json_with_checksum(header: Header) -> str:
    """Its first key, `checksum`, covers the text after it."""
    rest = json.dumps(header, ensure_ascii=False).removeprefix("{")
    return f'{{"checksum": "{checksum(rest.encode())}", {rest}'


def checksum_differs(header: Header, text: bytes) -> bool:
    """For a header that was parsed from this text. The first release stored no checksums."""
    has_any = "checksum" in header or "checksums" in header
    return has_any and header.get("checksum") != checksum(text.partition(b", ")[2])


def _checksums(arrays: Mapping[str, Any], framework: Framework) -> dict[str, str]:
    """In threads, as hashing releases the GIL."""
    names = sorted(arrays)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = pool.map(checksum, [framework.buffer(arrays[name]) for name in names])
        return dict(zip(names, found, strict=True))


def write(path: str | Path, header: Header, arrays: Mapping[str, Any], framework: Framework = NUMPY) -> None:
    arrays = {name: framework.contiguous(array) for name, array in arrays.items()}
    checksums = _checksums(arrays, framework)
    text = json_with_checksum({"checksums": checksums, **header})
    if len(json.dumps(text, ensure_ascii=False).encode()) > _ROOM_FOR_OURS:
        raise UserError(
            f"Cannot write {path}: its header would be over {_ROOM_FOR_OURS} bytes. Use a smaller vocabulary."
        )
    try:
        with atomic_path(path) as temporary:
            framework.save_file(arrays, temporary, {_HEADER_KEY: text})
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
        return _checked_header(stored)[0]


def read_arrays(path: str | Path, prefix: str, framework: Framework = NUMPY) -> dict[str, Any]:
    """The arrays whose names start with `prefix`, without it. The others stay on disk."""
    with intact(path), safe_open(local_path(path), framework.name) as stored:
        names, (_, checksums) = stored.keys(), _checked_header(stored)
        arrays = {name: stored.get_tensor(name) for name in names if name.startswith(prefix)}
        for name, found in _checksums(arrays if checksums else {}, framework).items():
            if checksums and found != checksums[name]:
                raise Damaged(f"{path} is damaged: {name} does not match its checksum. Use another copy.")
        return {name.removeprefix(prefix): array for name, array in arrays.items()}


def _checked_header(stored: Any) -> tuple[Header, dict[str, str] | None]:
    """With the arrays' checksums, which the first release did not store."""
    text = stored.metadata()[_HEADER_KEY]
    header = dict(json.loads(text))
    if checksum_differs(header, text.encode()):
        raise ValueError("its header does not match its checksum")
    own, checksums = header.pop("checksum", None), header.pop("checksums", None)
    if own and set(checksums) != set(stored.keys()):
        raise ValueError("it does not hold the tensors that its header lists")
    return header, checksums
