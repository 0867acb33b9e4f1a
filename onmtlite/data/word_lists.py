"""Files that list tokens, one a line, with or without counts."""

import re
from collections.abc import Iterator, Mapping, Sequence

from onmtlite.errors import UserError
from onmtlite.io.files import atomic_path, read_lines
from onmtlite.vocab import UNKNOWN_TOKEN

_BYTE_ORDER_MARK = "\ufeff"
_NUMBER = re.compile(r"-?\d[\d.,e+-]*")
_IN_QUOTES = re.compile('".+"')
_WITH_COUNT = re.compile(r".+[,;]\d+")


def read_word_list(path: str, floor: int = 0, encoding: str | None = None) -> list[str]:
    """The first field of each line. With a `floor`, only where the last field is a count that reaches it."""
    words, has_scores = [], False
    rows = list(_rows(path, encoding))
    _refuse_spreadsheet(path, rows)
    for number, (word, *rest) in rows:
        has_scores |= word == UNKNOWN_TOKEN and rest == ["0"]
        if floor and not (rest and rest[-1].isdecimal()):
            hint = " A SentencePiece .vocab file has scores, not counts." * has_scores
            raise UserError(f"{path}:{number}: a least frequency needs a count after each token.{hint}")
        if not floor or float(rest[-1]) >= floor:
            words.append(word)
    if not words:
        raise UserError(f"{path} lists no token{f' with a count of {floor} or more' if floor else 's'}.")
    return words


def write_word_list(path: str, counts: Mapping[str, int]) -> None:
    """A space keeps a token's leading U+FEFF from being read as a byte-order mark."""
    lines = (f"{' ' * word.startswith(_BYTE_ORDER_MARK)}{word}\t{count}\n" for word, count in counts.items())
    with atomic_path(path) as temporary:
        temporary.write_text("".join(lines), "utf-8")


def _refuse_spreadsheet(path: str, rows: Sequence[tuple[int, list[str]]]) -> None:
    """Its title, commas or quotes would pass for tokens."""
    if len(rows) < 3:
        return
    (number, first), *others = rows
    if all(_IN_QUOTES.fullmatch(fields[0]) for _, fields in others):
        raise UserError(f"{path}:{others[0][0]}: every token is in quotes; save the file without them.")
    if all(len(fields) == 1 and _WITH_COUNT.fullmatch(fields[0]) for _, fields in others):
        raise UserError(
            f"{path}:{others[0][0]}: put a tab between a token and its count, not a comma or semicolon."
        )
    if not _NUMBER.fullmatch(first[-1]) and all(
        fields[1:] and _NUMBER.fullmatch(fields[-1]) for _, fields in others
    ):
        raise UserError(f"{path}:{number}: only this line has no count; if it is a title, remove it.")


def _rows(path: str, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    """Tabs part the fields, or else ASCII spaces, as other programs' tokens may hold other spaces."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        separator = "\t" if "\t" in line.rstrip(" \t") else " "
        first, *rest = (field.strip(" \t") for field in line.split(separator))
        fields = list(filter(None, [first, *rest]))
        counts_a_blank = separator == "\t" and not first and len(fields) == 1 and _NUMBER.fullmatch(fields[0])
        if fields and not counts_a_blank:
            yield number, fields
