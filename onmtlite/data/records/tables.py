"""Rows of comma- or tab-separated values, one at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onmtlite.documents.formats import Record
from onmtlite.errors import UserError
from onmtlite.io.files import csv_rows, read_lines

QUOTED = re.compile(r'"[^"]*(""[^"]*)*"')
_SEPARATORS = ",;\t|"


def unquoted(field: str, is_quoted: bool | None, place: str) -> str:
    """A field of a tab-separated file, in which quotes are text unless `is_quoted`."""
    if is_quoted is False or not field.startswith('"'):
        return field
    if not QUOTED.fullmatch(field):
        if is_quoted:
            raise UserError(f"{place}: a quoted field does not end before the next tab or line.")
        return field
    if is_quoted is None and '""' in field[1:-1]:
        raise unsure_of_quotes(place)
    return field[1:-1].replace('""', '"') if is_quoted else field


def unsure_of_quotes(place: str) -> UserError:
    return UserError(
        f"{place}: the quotes look like a spreadsheet's. If so, add -tsv_quoted; "
        "if they are part of the text, -tsv_quoted false."
    )


@dataclass(frozen=True)
class Table:
    """A file of separated values. Called, it gives its records."""

    path: str
    encoding: str
    separator: str
    is_quoted: bool | None = True
    names: Sequence[str] = ()  # if no row gives them
    skips_first_row: bool = True

    def __call__(self) -> Iterator[Record]:
        rows = self.rows()
        line, names = next(rows, (0, [])) if self.skips_first_row else (0, [])
        names = list(self.names) or [name.strip() for name in names]
        if twice := [name for name in names if name and names.count(name) > 1]:
            raise UserError(f"{self.path}:{line}: two columns are called {twice[0]}.")
        while names and not names[-1]:  # a spreadsheet's unused columns
            names.pop()
        for line, row in rows:
            if len(row) < len(names) or any(map(str.strip, row[len(names) :])):
                raise UserError(
                    f"{self.path}:{line}: there are {len(row)} columns, but the first row has {len(names)}."
                    + " Remove any title above the columns' names." * (len(names) == 1)
                )
            yield Record(line, {name: value for name, value in zip(names, row, strict=False) if name})

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Those that are not blank, each with the line on which it starts."""
        return ((line, row) for line, row in self._all_rows() if "".join(row).strip() and not _is_hint(row))

    def _all_rows(self) -> Iterator[tuple[int, list[str]]]:
        lines = read_lines(self.path, self.encoding)
        if not self.is_quoted:
            for number, text in enumerate(lines, 1):
                place = f"{self.path}:{number}"
                yield number, [unquoted(field, self.is_quoted, place) for field in text.split(self.separator)]
            return
        yield from csv_rows(lines, self.path, self.separator)


def _is_hint(row: list[str]) -> bool:
    """Excel's `sep=;`."""
    return row[0].lower() == "sep=" and not "".join(row[1:])


def separator_of(path: str, encoding: str) -> str:
    """The commonest in the first row, outside quotes. A tab is never part of the text."""
    first = QUOTED.sub("", next(filter(str.strip, read_lines(path, encoding)), ""))
    return "\t" if "\t" in first.strip() else max(_SEPARATORS, key=first.count)
