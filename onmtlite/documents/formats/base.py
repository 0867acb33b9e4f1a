"""What a file format provides, and finding the format of a file."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, ClassVar, NamedTuple

from onmtlite import registry
from onmtlite.errors import UserError
from onmtlite.io.files import is_compressed, read_bytes
from onmtlite.io.storage import file_name

MAX_DOCUMENT_BYTES = 64 << 20
MAX_NESTING = 100  # of inline markup, and of Markdown's blocks


class StoredPair(NamedTuple):
    """An entry of a translation memory. Its sides may hold line breaks."""

    line: int
    source: str
    target: str
    left_out: str = ""  # why it is not to be trained on, such as "fuzzy" or "untranslated"


class Record(NamedTuple):
    """An example with named fields, among which the user chooses the source and the target."""

    line: int  # where it starts; in a binary file, its number
    fields: Mapping[str, Any]
    left_out: str = ""


class Segment(NamedTuple):
    """Text to translate. Inline markup is written as tags, which the translation must keep."""

    line: int
    text: str


class Translated(NamedTuple):
    text: str
    confidence: float | None = None  # from 0 to 1

    @property
    def note(self) -> str:
        """For a reviewer."""
        confidence = "" if self.confidence is None else f", confidence {self.confidence:.2f}"
        return f"Machine translation{confidence}"


@dataclass(frozen=True)
class Document:
    segments: Sequence[Segment]
    write: Callable[[Sequence[Translated]], bytes]  # the file, given a translation of each segment
    kept: int = 0  # entries that have a translation already


class FileFormat:
    """Register a subclass in `registry.formats`, with any of `pairs`, `records` and `parse`."""

    suffixes: ClassVar[tuple[str, ...]] = ()  # in lower case, with the dot
    has_languages: ClassVar[bool] = False  # its records' fields are languages, the source's first
    has_record_a_line: ClassVar[bool] = False  # so it is read as plain lines unless fields are called for

    def pairs(self, path: str) -> Iterator[StoredPair]:
        raise NotImplementedError

    def records(self, path: str, encoding: str) -> Iterator[Record]:
        raise NotImplementedError

    def parse(self, content: bytes, name: str) -> Document:
        raise NotImplementedError

    @classmethod
    def has(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(FileFormat, method)


def formats_with(method: str) -> dict[str, type[FileFormat]]:
    """By name, those that have "pairs", "records" or "parse"."""
    classes = {name: registry.formats.get(name) for name in registry.formats.names()}
    return {name: own for name, own in classes.items() if own.has(method)}


def format_of(path: str, method: str) -> FileFormat | None:
    """The one that has this method and the file's suffix, which may be followed by that of a compression."""
    name = PurePath(file_name(path))
    suffix = PurePath(name.stem if is_compressed(path) else name).suffix.lower()
    return next((own() for own in formats_with(method).values() if suffix in own.suffixes), None)


def document_suffixes() -> list[str]:
    return [suffix for own in formats_with("parse").values() for suffix in own.suffixes]


def parse_document(content: bytes, name: str, file_format: FileFormat | None = None) -> Document:
    if not (file_format := file_format or format_of(name, "parse")):
        raise UserError(f"{name}: a document's name must end in one of {', '.join(document_suffixes())}.")
    _check_size(len(content), name)
    return file_format.parse(content, name)


def translate_document(
    content: bytes, name: str, translate: Callable[[Sequence[Segment]], Iterable[Translated]]
) -> bytes:
    """The same file with its text translated. The name's suffix gives its format."""
    document = parse_document(content, name)
    return document.write(list(translate(document.segments)))


def read_whole(path: str) -> bytes:
    content = bytearray()
    for part in read_bytes(path, 1 << 20):
        content += part
        _check_size(len(content), path)
    return bytes(content)


def _check_size(size: int, name: str) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise UserError(f"{name} is larger than {MAX_DOCUMENT_BYTES >> 20} MiB; split it into several files.")


@dataclass(frozen=True)
class DecodedText:
    """A UTF-8 file's text with LF line ends, and the way back to how it was saved."""

    text: str
    _mark: bytes
    _line_end: str

    @classmethod
    def of(cls, content: bytes, name: str) -> "DecodedText":
        try:
            text = content.decode()
            fault = content.find(b"\0")  # as in UTF-16
        except UnicodeDecodeError as error:
            fault = error.start
        if fault >= 0:
            line = content.count(b"\n", 0, fault) + 1
            raise UserError(f"{name}:{line}: the line is not UTF-8; save the file as UTF-8.")
        line_end = max(("\n", "\r\n", "\r"), key=lambda end: text.count(end) * (2 if end == "\r\n" else 1))
        mark = codecs.BOM_UTF8 if text.startswith("\ufeff") else b""
        return cls(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), mark, line_end)

    def encode(self, text: str) -> bytes:
        return self._mark + text.replace("\n", self._line_end).encode()

    def spliced(self, edits: Iterable[tuple[int, int, str]]) -> bytes:
        """The file with these ranges of its text replaced."""
        parts, done = [], 0
        for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
            parts += [self.text[done:start], new]
            done = end
        return self.encode("".join(parts) + self.text[done:])
