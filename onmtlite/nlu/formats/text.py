"""Whole files as text, and zip files, of a bounded size."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from zipfile import BadZipFile, ZipFile

from onmtlite.errors import UserError
from onmtlite.io.files import UTF_8, atomic_path, read_bytes, undecodable
from onmtlite.io.storage import local_path

MAX_BYTES = 256 << 20
PART_BYTES = 1 << 20


def read_text(path: str, encoding: str | None = None) -> str:
    """Without an `encoding`, the file is of a kind that is always UTF-8."""
    return decode(read_bytes(path, PART_BYTES), path, encoding)


def decode(parts: Iterable[bytes], name: str, encoding: str | None = None) -> str:
    content = bytearray()
    for part in parts:
        content += part
        if len(content) > MAX_BYTES:
            raise UserError(f"{name} has more than {MAX_BYTES} bytes; split it.")
    try:
        text = content.decode(encoding or UTF_8)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding or UTF_8, "replace").count("\n") + 1
        raise undecodable(f"{name}:{line}", encoding) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def open_zip(path: str) -> Iterator[ZipFile]:
    try:
        with ZipFile(local_path(path)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise UserError(f"{path} unpacks to more than {MAX_BYTES} bytes; split it.")
            if any(member.flag_bits & 1 for member in archive.infolist()):
                raise UserError(f"{path} is encrypted; save it without a password.")
            yield archive
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise UserError(
            f"{path} is damaged, encrypted or of another kind than its name says ({error})."
        ) from None


def write_text(path: str, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(text.encode())
