"""Reading lines of text, and writing files that are never seen half written."""

import bz2
import codecs
import csv
import gzip
import logging
import lzma
import os
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from io import TextIOWrapper
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import IO, Any

from onmtlite.errors import UserError
from onmtlite.io.storage import check_writable, file_name, is_url, local_path, plain_path, upload, uploading

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

logger = logging.getLogger(__name__)

STANDARD_STREAM = "-"
MAX_LINE_BYTES = 1 << 20
MAX_CONFIG_CHARACTERS = 1 << 20
UTF_8 = "utf-8"

# Text is decoded ahead of the line that is being read. So a fault leaves a mark, to be found on its own line.
_MARK_UNDECODABLE, _UNDECODABLE = "onmtlite.mark", "\udfff"
codecs.register_error(_MARK_UNDECODABLE, lambda error: (_UNDECODABLE, error.end))
_MISREAD_MARK = codecs.BOM_UTF8.decode("cp1252")

_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
# What people give in place of text, by the bytes that such a file starts with.
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive, or an office document; unpack it, or save it as plain text",
    rb".{257}ustar[ \0]": "a tar archive; unpack it, and name the files inside",
    rb"7z\xbc\xaf|Rar!\x1a": "an archive; unpack it, and name the files inside",
    rb"\x1f\x8b": "compressed; unpack it, or end its name in .gz",
    rb"BZh\d1AY&SY": "compressed; unpack it, or end its name in .bz2",
    rb"\xfd7zXZ": "compressed; unpack it, or end its name in .xz",
    rb"\(\xb5/\xfd": "compressed; unpack it, or end its name in .zst",
    rb"%PDF-\d": "a PDF document; save its text in a plain file",
}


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
        with ExitStack() as stack:
            is_piped = path == STANDARD_STREAM
            stream: Any = (
                sys.stdin.buffer if is_piped else stack.enter_context(_open(path, local_path(path), "rb"))
            )
            start = stream.peek(512) if hasattr(stream, "peek") else b""
            for signature, kind in _NOT_TEXT.items():
                if re.match(signature, start, re.DOTALL):
                    raise UserError(f"{_name(path)} is {kind}.")
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise UserError(f"Cannot read {_name(path)}: {getattr(error, 'strerror', None) or error}.") from None


def _name(path: str) -> str:
    return "standard input" if path == STANDARD_STREAM else path


@contextmanager
def open_output(path: str) -> Iterator[IO[bytes]]:
    """A stream, or a file that takes its name only once it is whole. It is compressed if its name says so."""
    path = plain_path(path)
    try:
        if path == STANDARD_STREAM:
            yield sys.stdout.buffer
        else:
            # /dev/stdout may lead to a plain file, which the shell has opened for appending.
            is_direct = is_stream(path) or path.startswith(("/dev/std", "/dev/fd/", "/proc/"))
            with (
                nullcontext(Path(path)) if is_direct else _partial(path) as file,
                _open(path, file, "wb") as stream,
            ):
                yield stream
    except OSError as error:
        if error.filename or isinstance(error, BrokenPipeError):
            raise
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def _partial(path: str) -> Iterator[Path]:
    """Unlike `atomic_path`'s, this file is worth keeping if the work stops."""
    check_writable(path)
    target = Path(gettempdir(), Path(file_name(path)).name) if is_url(path) else Path(os.path.realpath(path))
    if target.is_dir() and not is_url(path):
        raise UserError(f"Cannot write {path}: it is a folder.")
    for number in count(1):  # an earlier run's stays
        with suppress(FileExistsError):
            file = target.with_stem(f"{target.stem}.partial{number if number > 1 else ''}")
            file.touch(exist_ok=False)
            break
    logger.info("Writing to %s, which becomes %s once it is whole.", file, path)  # now, in case of a kill
    try:
        if target.is_file() and not is_url(path):
            shutil.copymode(target, file)
        yield file
    except BaseException:
        if file.stat().st_size:
            logger.warning("%s is unchanged; the partial result is in %s.", path, file)
        else:
            file.unlink()
        raise
    if is_url(path):
        upload(file, path)
        file.unlink()
    else:
        _rename_durably(file, target)


def read_lines(path: str, encoding: str | None = None) -> Iterator[str]:
    """The lines of a plain or compressed file. Only LF ends a line, as for `wc -l`.

    Without an `encoding`, the file is of a kind that is always UTF-8.
    """
    name, number, has_only_cr = _name(path), 0, False
    only_cr = UserError(f"{name}:1: lines end in CR alone; save the file with LF or CRLF.")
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
                if number == 1 or (has_only_cr and line.strip()):  # an editor may have added a last LF
                    has_only_cr = number == 1 and "\r" in line.removeprefix("\ufeff").strip()
                if has_only_cr and not line.endswith("\n"):
                    raise only_cr
                if len(line) > MAX_LINE_BYTES // 4 and len(line.encode()) > MAX_LINE_BYTES:
                    raise UserError(f"{name}:{number}: the line is longer than {MAX_LINE_BYTES} bytes.")
                yield line.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
            if has_only_cr:
                raise only_cr
        except UnicodeError:
            raise undecodable(f"{name}:{number or 1}", encoding) from None
        finally:
            if not text.closed:
                text.detach()  # or it would close standard input


def undecodable(place: str, encoding: str | None) -> UserError:
    return UserError(f"{place}: the line is not {(encoding or UTF_8).upper()}; {_remedy(encoding)}.")


def _remedy(encoding: str | None) -> str:
    return "save the file as UTF-8" + (", or name its -encoding" if encoding else "")


def csv_rows(lines: Iterable[str], name: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the line on which it starts. The lines come without their ends."""
    ended = (f"{line}\n" for line in lines)
    reader, start = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f'{name}:{start}: not valid CSV ({error}). A cell that starts with " ends with it, '
            'and has "" for each one inside.'
        ) from None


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
        _rename_durably(temporary, target)


def _rename_durably(file: Path, target: Path) -> None:
    with file.open("r+b") as written:
        os.fsync(written.fileno())
    file.replace(target)
    if os.name == "posix":  # the new name must be on disk too, before a caller deletes older files
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
