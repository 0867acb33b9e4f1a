"""Text that matches line by line: separate files, or two columns of one file."""

import codecs
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count, islice, zip_longest
from typing import Any

from pydantic import Field, field_validator

from onmtlite.data.records.files import ColumnOptions, RecordFile, open_records
from onmtlite.data.records.tables import QUOTED, unquoted, unsure_of_quotes
from onmtlite.errors import UserError
from onmtlite.io.files import UTF_8, is_stream, read_lines
from onmtlite.io.storage import is_same_file, version_of
from onmtlite.options import Options

logger = logging.getLogger(__name__)

_LINES_LOOKED_AT, _TABBED_SHARE = 100, 0.5
_TABLE_NAME = re.compile(r"\.tsv(\.gz|\.bz2|\.xz|\.zst)?($|\?)", re.IGNORECASE)


def check_encoding(name: str) -> str:
    """Python's own name for it."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("Python knows no such encoding; examples are cp1252, gbk and utf-16") from None
    return codecs.lookup(name).name


class EncodingOptions(Options):
    """Text files."""

    encoding: str = Field(UTF_8, description="The input's encoding, such as cp1252. Output is UTF-8.")

    _known_encoding = field_validator("encoding")(check_encoding)


class TextOptions(ColumnOptions, EncodingOptions):
    """Text files."""

    def file(self, path: str) -> "TextFile":
        return TextFile(path, self)

    def pair(self, src: str, tgt: str | None, has_src_dir: bool = False) -> tuple["TextFile", "TextFile"]:
        """Without a target's file, or if both name one table, the source's holds both."""
        is_one_file = not tgt or tgt == src or is_same_file(src, tgt)
        if is_one_file and (records := open_records(src, self, (0, 1), self.encoding, has_src_dir)):
            return TextFile(src, self, 0, True, records), TextFile(src, self, 1, True, records)
        if tgt and not (is_one_file and (self.tsv_columns or _TABLE_NAME.search(src) or self._has_tabs(src))):
            return self.side(src, 0, has_src_dir), self.side(tgt, 1)
        if is_stream(src):
            raise UserError(f"Tab-separated pairs are read twice, so {src} must be a file and not a pipe.")
        return TextFile(src, self, 0, is_shared=True), TextFile(src, self, 1, is_shared=True)

    def side(self, path: str, side: int, has_src_dir: bool = False) -> "TextFile":
        """The sources (0) or the targets (1): the whole lines, unless the file is known to be a table."""
        if records := open_records(path, self, (side,), self.encoding, has_src_dir):
            return TextFile(path, self, side, records=records)
        if _TABLE_NAME.search(path):
            return TextFile(path, self, side)
        if self._has_tabs(path):
            if self.tsv_columns:
                return TextFile(path, self, side)
            logger.warning(
                f"The lines of {path} hold tabs, but each is read as one {('source', 'target')[side]}. "
                "If they are pairs, end the file's name in .tsv, or give -tsv_columns 1 2."
            )
        return TextFile(path, self)

    def _has_tabs(self, path: str) -> bool:
        """Whether most of its first lines have text on both sides of one. A pipe cannot be looked into."""
        if is_stream(path):
            return False
        try:
            first = list(islice(read_lines(path, self.encoding), _LINES_LOOKED_AT))
        except UserError:  # whoever reads it says why, and may know a better cause, such as a recording
            return False
        lines = list(filter(None, map(str.strip, first)))
        return sum("\t" in line for line in lines) > _TABBED_SHARE * len(lines)


@dataclass(frozen=True)
class TextFile:
    path: str
    options: TextOptions
    side: int | None = None  # of a table: 0 for its sources and 1 for its targets
    is_shared: bool = False  # with the other side, so it cannot be a table of one column
    records: RecordFile | None = None  # if it has named fields; a "line" may then hold line breaks

    def __str__(self) -> str:
        return self.path

    @property
    def is_plain(self) -> bool:
        """Whether its bytes are its lines, in UTF-8."""
        return self.side is None and self.options.encoding == UTF_8

    @property
    def header_lines(self) -> int:
        """1 if the first line names a table's columns. It is read as blank, and is no example."""
        return int(self.side is not None and self.options.tsv_header and not self.records)

    def version(self) -> Any:
        """Something that changes when its lines do."""
        return self.records.version() if self.records else version_of(self.path)

    def lines(self) -> Iterator[str]:
        if self.records:
            return self.records.side(self.side or 0)
        lines = read_lines(self.path, self.options.encoding)
        return lines if self.side is None else self._column(lines, self.side)

    def line_numbers(self) -> Iterator[int]:
        """Where each of its `lines` starts in the file."""
        return (record.line for record in self.records.read()) if self.records else count(1)

    def _column(self, lines: Iterator[str], side: int) -> Iterator[str]:
        columns, width = self.options.tsv_columns, 0
        for number, line in enumerate(lines, 1):
            if not line.strip() or number <= self.header_lines:
                yield ""
                continue
            fields, filled = line.split("\t"), len(line.rstrip("\t").split("\t"))
            if not width and self.options.tsv_quoted is None and _are_all_quoted(fields):
                raise unsure_of_quotes(f"{self.path}:{number}")
            width = width or (len(fields) if columns or len(fields) == 1 else 2)
            if width == filled == 1 and not (self.is_shared or columns):
                yield self._unquoted(fields[0], number)
            elif problem := _misfit(len(fields), filled, width, columns):
                raise UserError(f"{self.path}:{number}: {problem}")
            else:
                yield self._unquoted(fields[columns[side] - 1 if columns else side], number)

    def _unquoted(self, field: str, number: int) -> str:
        return unquoted(field, self.options.tsv_quoted, f"{self.path}:{number}")


def _are_all_quoted(fields: list[str]) -> bool:
    return len(fields) > 1 and all(map(QUOTED.fullmatch, fields))


def idle_text_options(files: Iterable[TextFile]) -> set[str]:
    files = list(files)
    has_table = any(file.side is not None and (not file.records or file.records.is_table) for file in files)
    idle = set() if has_table else {"tsv_columns", "tsv_header", "tsv_quoted"}
    return idle if any(file.records for file in files) else idle | {"src_column", "tgt_column"}


def _misfit(fields: int, filled: int, width: int, columns: list[int]) -> str | None:
    """Why a row with so many fields, of which the last ones may be empty, is not one of the table's."""
    if fields == 1:
        return "there is no tab between a source and a target. For two files, name the target's as well."
    if fields < max(columns or [2]):
        return f"there are only {fields} columns, fewer than -tsv_columns needs."
    if filled > width:
        hint = "" if columns or width == 1 else " Choose the source's and the target's with -tsv_columns."
        return f"there are {filled} columns, and not {width}.{hint}"
    return None


def read_aligned(*files: TextFile) -> Iterator[tuple[str, ...]]:
    """The same line of each file. They must be equally long."""
    rows: Iterator[tuple[Any, ...]] = zip_longest(*(file.lines() for file in files))
    for matched, row in enumerate(rows):
        if None in row:
            counts, has_text = [matched] * len(files), False
            for rest in chain([row], rows):
                counts = [own + (line is not None) for own, line in zip(counts, rest, strict=True)]
                has_text |= any(line and line.strip() for line in rest)
            other = next(number for number, own in enumerate(counts) if own != counts[0])
            raise UserError(
                f"{files[0]} has {counts[0]} lines but {files[other]} has {counts[other]}; "
                f"the two files must match line by line.{'' if has_text else ' The extra lines are blank.'}"
            )
        yield row
