"""Reading lines of text, and writing files that are never seen half written."""

import bz2
import codecs
import gzip
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from io import TextIOWrapper
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from onmtlite.errors import UserError
from onmtlite.io.storage import check_writable, file_name, is_url, local_path, plain_path, uploading

STANDARD_STREAM = "-"
MAX_LINE_BYTES = 1 << 20
MAX_CONFIG_CHARACTERS = 1 << 20
UTF_8 = "utf-8"

# Text is decoded ahead of the line that is being read. So a fault leaves a mark, to be found on its own line.
_MARK_UNDECODABLE, _UNDECODABLE = "onmtlite.mark", "\udfff"
codecs.register_error(_MARK_UNDECODABLE, lambda error: (_UNDECODABLE, error.end))
_MISREAD_MARK = codecs.BOM_UTF8.decode("cp1252")

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def _open(name: str, path: str | Path, mode: str) -> IO[bytes]:
    return _OPENERS.get(Path(file_name(name)).suffix.lower(), open)(path, mode)


def is_compressed(path: str) -> bool:
    return Path(file_name(path)).suffix.lower() in _OPENERS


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
    if is_url(path := plain_path(path)):
        check_writable(path)
    with uploading(path) if is_url(path) else nullcontext(Path(path)) as file:
        file.parent.mkdir(parents=True, exist_ok=True)
        with _open(path, file, "wb") as stream:
            yield stream


def read_lines(path: str, encoding: str | None = None) -> Iterator[str]:
    """The lines of a plain or compressed file. Only LF ends a line, as for `wc -l`.

    Without an `encoding`, the file is of a kind that is always UTF-8.
    """
    name, number = _name(path), 0
    with _reading(path) as stream:
        text = TextIOWrapper(stream, encoding or UTF_8, _MARK_UNDECODABLE, newline="\n")
        try:
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE_BYTES + 1), ""), 1):
                if _UNDECODABLE in line or (number == 1 and line.startswith(_MISREAD_MARK)):
                    raise UnicodeError
                if "\0" in line:
                    raise UserError(
                        f"{name}:{number}: holds a NUL byte, as UTF-16 does; {_remedy(encoding)}."
                    )
                if number == 1 and not line.endswith("\n") and "\r" in line.rstrip("\r"):
                    raise UserError(f"{name}:1: lines end in CR alone; save the file with LF or CRLF.")
                if len(line) > MAX_LINE_BYTES // 4 and len(line.encode()) > MAX_LINE_BYTES:
                    raise UserError(f"{name}:{number}: the line is longer than {MAX_LINE_BYTES} bytes.")
                yield line.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
        except UnicodeError:
            raise undecodable(f"{name}:{number or 1}", encoding) from None
        finally:
            if not text.closed:
                text.detach()  # or it would close standard input


def undecodable(place: str, encoding: str | None) -> UserError:
    return UserError(f"{place}: the line is not {(encoding or UTF_8).upper()}; {_remedy(encoding)}.")


def _remedy(encoding: str | None) -> str:
    return "save the file as UTF-8" + (", or name its -encoding" if encoding else "")


def read_document(path: str) -> str:
    """A config file, whole."""
    lines, size = [], 0
    for line in read_lines(path):
        lines.append(line)
        if (size := size + len(line) + 1) > MAX_CONFIG_CHARACTERS:
            raise UserError(f"{path} has more than {MAX_CONFIG_CHARACTERS} characters; is it a config file?")
    return "\n".join(lines)


def is_stream(path: str) -> bool:
    """Whether reading uses the input up, as with a pipe."""
    return path == STANDARD_STREAM or Path(path).is_fifo() or Path(path).is_char_device()


def atomic_path(path: str | Path) -> AbstractContextManager[Path]:
    """A temporary file to fill, which takes the name `path` only once it is whole and stored."""
    path = plain_path(str(path))
    return uploading(path) if is_url(path) else _replacing(Path(path))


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
