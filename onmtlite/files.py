"""Reading lines of text, and writing files that are never seen half written."""

import bz2
import gzip
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from onmtlite.errors import UserError
from onmtlite.storage import is_url, local_path, uploading

STANDARD_STREAM = "-"
MAX_LINE_BYTES = 1 << 20

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def _open(name: str, path: str | Path, mode: str) -> IO[bytes]:
    return _OPENERS.get(Path(name).suffix.lower(), open)(path, mode)


def is_compressed(path: str) -> bool:
    return Path(path).suffix.lower() in _OPENERS


def read_bytes(path: str, size: int) -> Iterator[bytes]:
    """A plain or compressed file, in parts of this size."""
    with _reading(path) as stream:
        yield from iter(partial(stream.read, size), b"")


@contextmanager
def _reading(path: str) -> Iterator[IO[bytes]]:
    try:
        if path == STANDARD_STREAM:
            yield sys.stdin.buffer
        else:
            with _open(path, local_path(path), "rb") as stream:
                yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"Cannot read {_name(path)}: {getattr(error, 'strerror', None) or error}.") from None


def _name(path: str) -> str:
    return "standard input" if path == STANDARD_STREAM else path


@contextmanager
def open_output(path: str) -> Iterator[IO[bytes]]:
    """Standard output, or a file that is compressed if its name says so."""
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
        return
    with uploading(path) if is_url(path) else nullcontext(Path(path)) as file:
        file.parent.mkdir(parents=True, exist_ok=True)
        with _open(path, file, "wb") as stream:
            yield stream


def read_lines(path: str) -> Iterator[str]:
    """The lines of a plain or compressed UTF-8 file. Only LF ends a line, as for `wc -l`."""
    name, number = _name(path), 0
    try:
        with _reading(path) as stream:
            for number, raw in enumerate(iter(partial(stream.readline, MAX_LINE_BYTES + 1), b""), 1):
                if len(raw) > MAX_LINE_BYTES:
                    raise UserError(f"{name}:{number}: the line is longer than {MAX_LINE_BYTES} bytes.")
                if 0 in raw:
                    raise UserError(f"{name}:{number}: holds a NUL byte, as UTF-16 does; save it as UTF-8.")
                yield raw.decode().removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
    except UnicodeDecodeError:
        raise UserError(f"{name}:{number}: the line is not UTF-8; save the file as UTF-8.") from None


def read_aligned(*paths: str) -> Iterator[tuple[str, ...]]:
    """The same line of each file. They must be equally long."""
    rows: Iterator[tuple[Any, ...]] = zip_longest(*map(read_lines, paths))
    for matched, row in enumerate(rows):
        if None in row:
            counts, has_text = [matched] * len(paths), False
            for rest in chain([row], rows):
                counts = [count + (line is not None) for count, line in zip(counts, rest, strict=True)]
                has_text |= any(line and line.strip() for line in rest)
            other = next(number for number, count in enumerate(counts) if count != counts[0])
            raise UserError(
                f"{paths[0]} has {counts[0]} lines but {paths[other]} has {counts[other]}; "
                f"the two files must match line by line.{'' if has_text else ' The extra lines are blank.'}"
            )
        yield row


def is_stream(path: str) -> bool:
    """Whether reading uses the input up, as with a pipe."""
    return path == STANDARD_STREAM or Path(path).is_fifo() or Path(path).is_char_device()


def atomic_path(path: str | Path) -> AbstractContextManager[Path]:
    """A temporary file to fill, which takes the name `path` only once it is whole and stored."""
    return uploading(str(path)) if is_url(path) else _replacing(Path(path))


@contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    # A folder, as some writers make files of their own beside it. A kill leaves it behind.
    with TemporaryDirectory(".tmp", f".{target.name}.", target.parent) as folder:
        temporary = Path(folder, "new")
        temporary.touch()
        mode = temporary.stat().st_mode
        yield temporary
        temporary.chmod(mode)  # some writers replace the file with one that ignores the umask
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    if os.name == "posix":  # the new name must be on disk too, before a caller deletes older files
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
