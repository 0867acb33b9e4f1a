"""Examples as the rows of a CSV file or an Excel workbook, under a header that names two columns."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, time
from itertools import islice
from typing import Any

from onmtlite.errors import UserError, require_extra
from onmtlite.io.files import csv_rows
from onmtlite.nlu.formats import annotations
from onmtlite.nlu.formats.collector import Collector
from onmtlite.nlu.formats.text import open_zip
from onmtlite.nlu.training_data import TrainingData

Row = tuple[str, Sequence[str]]  # its place and its cells

_TEXT_COLUMNS = ("text", "utterance", "example", "sentence", "phrase", "query", "question", "message")
_INTENT_COLUMNS = ("intent", "intent name", "label", "category", "class")
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 10  # may stand above the header
_FORMULA_ERROR = re.compile(r"#(?:N/A|(?:REF|VALUE|NUM|NULL|DIV/0|SPILL)!|NAME\?)")
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")  # as Excel stores a carriage return
_NO_HEADER = "as no row at its top names the columns `text` and `intent`."

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_DATE_WORD = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}+|[ap]m|e"
_NOT_TEXT = re.compile(
    rf"'*+\s*+(?:[=+\-@＝＋－＠]|(?:true|false)$|(?=\D*+\d)(?:[\W\d]|{_DATE_WORD})++$)", re.IGNORECASE
)


def separator_of(text: str) -> str | None:
    """The one with which a header is found."""
    top = text[:10_000].split("\n")[:_TITLE_ROWS]
    return next((own for own in _SEPARATORS if any(map(_columns, csv.reader(top, delimiter=own)))), None)


def read(text: str, file: str, collector: Collector) -> None:
    text = text.replace("\n\ufeff", "\n")  # each of several joined files has its byte-order mark
    separator = separator_of(text)
    if not separator or not _read_rows(_csv_rows(text, file, separator), collector, may_spill=True):
        collector.warn(f"{file}:1", f"the file is skipped, {_NO_HEADER}")


def _csv_rows(text: str, file: str, separator: str) -> Iterator[Row]:
    for line, cells in csv_rows(text.removesuffix("\n").split("\n"), file, separator):
        yield f"{file}:{line}", [cell[1:] if _is_protected(cell) else cell for cell in cells]


def _is_protected(cell: str) -> bool:
    return cell.startswith("'") and bool(_NOT_TEXT.match(cell))


def read_workbook(file: str, collector: Collector) -> None:
    for name, rows in _sheets(file).items():
        cells = ((f"{file}[{name}]:{line}", list(map(_cell_text, row))) for line, row in enumerate(rows, 1))
        if any(any(row) for row in rows) and not _read_rows(cells, collector, may_spill=False):
            collector.warn(f"{file}[{name}]", f"the sheet is skipped, {_NO_HEADER}")


def _sheets(file: str) -> dict[str, list[tuple[Any, ...]]]:
    """The values in the visible ones. A formula gives the result that was saved with it."""
    require_extra("openpyxl", "xlsx")
    from openpyxl import load_workbook

    # It warns of styles and other parts that it does not keep.
    with open_zip(file) as archive, warnings.catch_warnings(action="ignore"):
        try:
            book = load_workbook(archive.fp, read_only=True, data_only=True, keep_links=False)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs state wrong ones
            return {sheet.title: list(sheet.values) for sheet in sheets}
        except Exception as error:  # those of XML and of each part of the format
            raise UserError(f"{file} is damaged or not an Excel workbook ({error}).") from None


def _cell_text(value: Any) -> str:
    if isinstance(value, date | time):
        return _Date(value)
    text = "" if value is None else str(value)
    return _ESCAPED_CONTROL.sub(lambda found: chr(int(found[1], 16)), text).replace("\r\n", "\n")


class _Date(str):
    """What was typed into such a cell is lost."""


def _columns(cells: Sequence[str]) -> tuple[int, int] | None:
    """Those of the text and the intent, if this is a header."""
    names = [cell.strip().lower().replace("_", " ") for cell in cells]
    text, intent = (
        next((names.index(own) for name in known for own in (name, f"{name}s") if own in names), None)
        for known in (_TEXT_COLUMNS, _INTENT_COLUMNS)
    )
    return None if text is None or intent is None else (text, intent)


def _read_rows(given: Iterable[Row], collector: Collector, may_spill: bool) -> bool:
    """False if they have no header. With `may_spill`, a separator in a text may have made two cells of it."""
    rows = iter(given)
    header = next((cells for _, cells in islice(rows, _TITLE_ROWS) if _columns(cells)), [])
    if not (columns := _columns(header)):
        return False
    for place, cells in rows:
        text, intent = (cells[column] if column < len(cells) else "" for column in columns)
        if may_spill and any(cell.strip() for cell in cells[len(header) :]):
            collector.slip(place, "the row has more cells than the header; put the text in quotes.")
        elif isinstance(text, _Date) or isinstance(intent, _Date):
            collector.slip(place, "the spreadsheet has made a date of a cell; format the column as text.")
        elif error := _FORMULA_ERROR.fullmatch(text) or _FORMULA_ERROR.fullmatch(intent):
            collector.slip(place, f"a cell holds the spreadsheet's error {error[0]}.")
        elif intent.strip() or annotations.is_annotated(text):
            if cells != header:  # files that were joined repeat the header
                collector.add_item(place, "intent", intent.strip(), text)
        elif text.strip():
            collector.slip(
                place, "the row has no intent; each row needs its own, in a cell that is not merged."
            )
    return True


def write(data: TrainingData) -> str:
    """With the byte-order mark by which Excel knows UTF-8. A `'` keeps a cell from being read as a value."""
    rows = [
        (annotations.write(example.text, example.get("entities", [])), example.full_intent or "")
        for example in data.training_examples
    ]
    output = io.StringIO()
    csv.writer(output, quoting=csv.QUOTE_ALL).writerows(
        [f"'{cell}" if _NOT_TEXT.match(cell) else cell for cell in row] for row in [("text", "intent"), *rows]
    )
    return f"\ufeff{output.getvalue()}"
