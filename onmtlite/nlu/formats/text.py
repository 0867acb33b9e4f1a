"""Whole files as text."""

from collections.abc import Iterable

from onmtlite.errors import UserError
from onmtlite.io.files import UTF_8, atomic_path, read_bytes, undecodable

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


def write_text(path: str, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(text.encode())
