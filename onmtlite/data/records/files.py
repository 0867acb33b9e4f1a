"""Opening a file of records: its format, its source and target fields, and where its media lie."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from onmtlite.data.records import media
from onmtlite.data.records.columns import Columns, is_language, matching
from onmtlite.data.records.tables import Table, separator_of
from onmtlite.documents.formats import FileFormat, Record, format_of
from onmtlite.errors import UserError
from onmtlite.io.container import checksum
from onmtlite.io.files import MAX_LINE_BYTES, UTF_8, is_compressed, is_stream
from onmtlite.io.storage import file_name, is_url, plain_path, version_of
from onmtlite.options import Options

Reader = Callable[[], Iterator[Record]]

_REASONS = {"untranslated": "no translation", "fuzzy": "a fuzzy translation"}
_RECORDS_LOOKED_AT = 1000  # for the names of their fields
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class ColumnOptions(Options):
    """Text files."""

    src_column: str | None = Field(
        None, description="The name of the source's column or language, in a table, manifest or TMX file."
    )
    tgt_column: str | None = Field(None, description="The same for the target.")
    tsv_columns: list[Annotated[int, Field(gt=0)]] = Field(
        [], description="Instead, their numbers from 1, in a tab- or comma-separated file."
    )
    tsv_header: bool = Field(False, description="The first row names the columns.")
    tsv_quoted: bool | None = Field(
        None, description="Tab-separated fields may be in double quotes, as spreadsheets write them."
    )

    @model_validator(mode="after")
    def _two_columns(self) -> Self:
        if len(self.tsv_columns) not in (0, 2):
            raise ValueError("-tsv_columns takes two numbers, the source's and the target's, from 1")
        if self.tsv_columns and (self.src_column or self.tgt_column):
            raise ValueError("Choose columns either with -tsv_columns or with -src_column and -tgt_column")
        return self


@dataclass(frozen=True)
class RecordFile:
    path: str
    read: Reader
    columns: Columns
    src: str = ""  # the names of the fields; empty for a side that is not wanted
    tgt: str = ""
    data_type: str = "text"
    folder: str = ""  # where the paths of its media start
    media_suffix: str = ""  # which they lack

    @property
    def is_table(self) -> bool:
        return isinstance(self.read, Table)

    @property
    def lists_a_folder(self) -> bool:
        """Whether it is a folder with no manifest, so that no file gives the order of its examples."""
        return os.path.isdir(self.path)

    def pairs(self) -> Iterator[tuple[int, tuple[str, str] | str]]:
        """Each one's line, and its two texts or the reason to leave it out."""
        is_translation = self.columns.noun == "language"
        for record in self.read():
            src, tgt = self._source(record), self._text(record, self.tgt)
            reason = "untranslated" if is_translation and not (src and tgt) else record.left_out
            yield record.line, _REASONS.get(reason, reason) or (src, tgt)

    def side(self, side: int) -> Iterator[str]:
        return (self._text(own, self.tgt) if side else self._source(own) for own in self.read())

    def column(self, flag: str, name: str) -> Iterator[str]:
        field = self.columns.named(flag, name)
        return (self._text(record, field) for record in self.read())

    def version(self) -> Any:
        """Something that changes when its pairs do."""
        if self.lists_a_folder:
            return checksum(*(checksum(ascii(pair).encode()).encode() for pair in self.pairs()))
        return version_of(self.path)

    def _source(self, record: Record) -> str:
        text = self._text(record, self.src)
        if self.data_type == "text" or not text.strip():
            return text
        if record.fields.get("offset") not in (None, 0, "0", "0.0", ""):
            raise UserError(
                f"{self.path}:{record.line}: a part of a recording, by its offset, cannot be read; "
                "cut it into a file of its own."
            )
        return os.path.join(self.folder, text.strip() + self.media_suffix)

    def _text(self, record: Record, field: str) -> str:
        value, place = record.fields.get(field), f"{self.path}:{record.line}"
        if value is None or isinstance(value, int | float):
            return "" if value is None else str(value)
        if not isinstance(value, str):
            raise UserError(f"{place}: {field} holds {type(value).__name__} data, and not text.")
        if _NOT_TEXT.search(value):
            raise UserError(f"{place}: {field} holds a NUL character or half a surrogate pair.")
        if len(value) > MAX_LINE_BYTES:
            raise UserError(f"{place}: {field} is longer than {MAX_LINE_BYTES} characters.")
        return value


def suffix_of(path: str) -> str:
    """Before that of any compression."""
    name = PurePath(file_name(path).lower())
    return (name.with_suffix("") if is_compressed(path) else name).suffix


def has_languages(path: str) -> bool:
    """Whether it is a translation memory, whose fields are named for their languages."""
    return bool((found := format_of(path, "records")) and found.has_languages)


def open_records(
    path: str,
    options: ColumnOptions,
    sides: tuple[int, ...] = (0, 1),
    encoding: str = UTF_8,
    has_src_dir: bool = False,
) -> RecordFile | None:
    """With the sources (0), the targets (1) or both. None for a file that is to be read as lines."""
    if is_stream(path):
        return None
    if os.path.isdir(folder := plain_path(path)):
        if not (manifest := media.manifest_in(folder)):
            return _folder(folder, encoding if 1 in sides else None)
        path = manifest
    elif media.is_media_file(path):
        if 1 in sides:
            raise UserError(f"{path} is a media file, and holds no text. Name a manifest, or a folder.")
        only, columns = partial(media.one_file, plain_path(path)), Columns(path, ["path"])
        return RecordFile(path, only, columns, "path", data_type=media.data_type_of(path) or "")
    if not (read := _reader(path, options, encoding, len(sides) == 2)):
        return None
    if isinstance(read, Table) and read.names:
        return _without_header(read, options, has_src_dir)
    columns = _columns(path, read, options)
    first = next(read()).fields
    src, tgt = _chosen(columns, options, sides, first, isinstance(read, Table))
    return _located(RecordFile(path, read, columns, src, tgt), first, has_src_dir)


def _folder(folder: str, encoding: str | None) -> RecordFile:
    read = partial(media.folder_files, folder, encoding)
    data_type = media.data_type_of(next(read()).fields["path"]) or ""
    return RecordFile(folder, read, Columns(folder, ["path", "folder"]), "path", "text", data_type, folder)


def _reader(path: str, options: ColumnOptions, encoding: str, holds_pairs: bool) -> Reader | None:
    """A text file stays one example a line, unless it must hold pairs, names its columns or lists media."""
    suffix, is_named = suffix_of(path), bool(options.src_column or options.tgt_column)
    read: Reader
    if found := format_of(path, "records"):
        read = partial(found.records, path, encoding)
        if not found.has_record_a_line:
            return read
    elif found := format_of(path, "pairs"):
        return partial(_as_records, found, path)
    elif suffix not in (".csv", ".tsv"):
        return None
    else:
        separator = "\t" if suffix == ".tsv" else separator_of(path, encoding)
        read = table = Table(path, encoding, separator, options.tsv_quoted if separator == "\t" else True)
        if _is_ljspeech(table):
            table = replace(table, separator="|", is_quoted=False, skips_first_row=False)
            return replace(table, names=media.LJSPEECH_COLUMNS[: len(next(table.rows())[1])])
        if options.tsv_columns and separator != "\t":
            width = max(len(next(table.rows(), (0, []))[1]), *options.tsv_columns)
            names = [str(number) for number in range(1, width + 1)]
            return replace(table, names=names, skips_first_row=options.tsv_header)
        if separator == "\t":
            header = Columns(path, next(replace(table, is_quoted=False).rows(), (0, []))[1])
            if options.tsv_columns or (options.tsv_header and not is_named and len(header.names) <= 2):
                return None
            # Otherwise they are read by the number of their column, and the first row is a pair.
            is_named |= bool(
                header.first_of(media.PATH_COLUMNS) and header.first_of(media.TRANSCRIPT_COLUMNS)
            )
            holds_pairs &= bool(header.usual_pair()) and (suffix == ".csv" or len(header.names) > 2)
    if is_named or holds_pairs:
        return read
    with suppress(UserError, StopIteration):
        if _is_manifest(path, read):
            return read
    return None


def _as_records(file_format: FileFormat, path: str) -> Iterator[Record]:
    for line, source, target, left_out in file_format.pairs(path):
        yield Record(line, {"source": source, "target": target}, left_out)


def _is_manifest(path: str, read: Reader) -> bool:
    """A list of paths and transcripts with no header is not, though its first row would pass for one."""
    first = next(replace(read, is_quoted=read.is_quoted or False)() if isinstance(read, Table) else read())
    return not any(map(media.data_type_of, first.fields)) and bool(media.path_column(path, first.fields))


def _is_ljspeech(table: Table) -> bool:
    """Rows of `id|text|normalised text` with no header, beside a folder `wavs`."""
    if table.separator == "\t" or not os.path.isdir(os.path.join(os.path.dirname(table.path), "wavs")):
        return False
    _, first = next(replace(table, separator="|", is_quoted=False).rows(), (0, []))
    return len(first) in (2, 3) and first[0].strip().lower() not in (*media.PATH_COLUMNS, "id")


def _without_header(table: Table, options: ColumnOptions, has_src_dir: bool) -> RecordFile:
    columns = Columns(table.path, table.names)
    if table.names[0].isdigit():
        first = next(table(), Record(0, {})).fields
        src, tgt = map(str, options.tsv_columns)
        return _located(RecordFile(table.path, table, columns, src, tgt), first, has_src_dir)
    tgt = columns.named("-tgt_column", options.tgt_column) if options.tgt_column else table.names[-1]
    folder = "" if has_src_dir else os.path.join(os.path.dirname(table.path), "wavs")
    suffix = "" if media.data_type_of(next(table()).fields["id"]) else ".wav"
    return RecordFile(table.path, table, columns, "id", tgt, "audio", folder, suffix)


def _columns(path: str, read: Reader, options: ColumnOptions) -> Columns:
    """Those of the first records; more are read while a wanted one has not come up."""
    names: dict[str, None] = {}
    wanted = list(filter(None, [options.src_column, options.tgt_column]))
    for count, record in enumerate(read(), 1):
        names |= dict.fromkeys(record.fields)
        if count % _RECORDS_LOOKED_AT == 0 and all(matching(name, names) for name in wanted):
            break
    if not names:
        raise UserError(f"{path} holds no examples.")
    hint = " If its first row is an example, give -tsv_columns 1 2." * isinstance(read, Table)
    return Columns(path, list(names), "language" if has_languages(path) else "column", hint)


def _chosen(
    columns: Columns, options: ColumnOptions, sides: tuple[int, ...], first: Any, is_table: bool
) -> tuple[str, str]:
    src = options.src_column and columns.named("-src_column", options.src_column)
    tgt = options.tgt_column and columns.named("-tgt_column", options.tgt_column)
    names = columns.names
    if (usual := columns.usual_pair()) and src != usual[1] and tgt != usual[0]:
        src, tgt = src or usual[0], tgt or usual[1]
    src = src or media.path_column(columns.path, first)
    if src and not tgt and media.data_type_of(first.get(src)):
        tgt = columns.first_of(media.TRANSCRIPT_COLUMNS)
    # A memory's source language comes first. The order of other formats' fields says nothing.
    is_ordered = columns.noun == "language" or (is_table and len(names) == 2 and all(map(is_language, names)))
    if not src and is_ordered and tgt != names[0]:
        src = names[0]
    src, tgt = src or (tgt and columns.other_than(tgt)), tgt or (src and columns.other_than(src))
    if flags := [("-src_column", "-tgt_column")[side] for side in sides if not (src, tgt)[side]]:
        raise columns.unclear(flags)
    if src == tgt and len(sides) == 2:
        raise UserError(f"{columns.path}: -src_column and -tgt_column both name {src}.")
    return src or "", tgt or ""


def _located(file: RecordFile, first: Any, has_src_dir: bool) -> RecordFile:
    """As a manifest, if its sources are media files."""
    if not media.path_column(file.path, {file.src: first.get(file.src)}):
        return file
    if first.get(f"{file.src.rpartition('.')[0]}.bytes"):
        raise UserError(f"{file.path} holds the media themselves; save them as files, and list their paths.")
    path, folder = first[file.src].strip(), ""
    if not (has_src_dir or is_url(file.path)):
        found = media.media_folder(plain_path(file.path), path)
        folder = os.path.dirname(plain_path(file.path)) if found is None else found
    return replace(file, data_type=media.data_type_of(path) or "", folder=folder)
