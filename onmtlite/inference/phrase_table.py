"""The table that `-replace_unk` looks source words up in."""

from onmtlite.errors import UserError
from onmtlite.io.files import read_lines


def read_phrase_table(path: str, encoding: str | None) -> dict[str, str]:
    """Lines of `source|||target`. The first entry of a word counts."""
    table: dict[str, str] = {}
    for number, line in enumerate(read_lines(path, encoding), 1):
        fields = [field.split() for field in line.split("|||")]
        if fields == [[]]:
            continue
        if len(fields) != 2 or len(fields[0]) != 1:
            raise UserError(f"{path}:{number}: expected one source token, then |||, then its translation.")
        table.setdefault(fields[0][0], " ".join(fields[1]))
    return table
