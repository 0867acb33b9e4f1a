"""Whole files as text."""

from onmtlite.errors import UserError
from onmtlite.files import atomic_path, read_bytes

MAX_DEPTH = 50  # of nested lists and mappings, in YAML and JSON


def read_text(path: str) -> str:
    return decode(b"".join(read_bytes(path, 1 << 24)), path)


def decode(content: bytes, name: str) -> str:
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{name}:{line}: the line is not UTF-8; save the file as UTF-8.") from None


def write_text(path: str, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(text.encode())
