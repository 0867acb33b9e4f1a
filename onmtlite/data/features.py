"""Word features, written `word￨f1￨f2`. A token keeps them attached until it becomes ids."""

from collections import Counter
from collections.abc import Sequence

from onmtlite.data.aligned import TextFile
from onmtlite.errors import BadLine, UserError
from onmtlite.io.files import is_stream

SEPARATOR = "￨"  # U+FFE8, as in OpenNMT


def split_token(token: str, features: int) -> list[str]:
    """The word, then its features. For a plain model the separator is text like any other."""
    return token.split(SEPARATOR) if features else [token]


def first_words(text: TextFile) -> list[str]:
    """Of the first line that has any. A pipe cannot be looked into without using it up."""
    return [] if is_stream(text.path) else next(filter(None, map(str.split, text.lines())), [])


def refuse_target_features(targets: TextFile) -> None:
    if (words := first_words(targets)) and all(SEPARATOR in word.strip(SEPARATOR) for word in words):
        raise UserError(
            f"{targets} starts with {words[0]}, but target features are not supported. "
            f"Remove them, or give -n_src_feats 0 to read {SEPARATOR} as text."
        )


def count_fields(tokens: Counter[str], features: int) -> list[Counter[str]]:
    """The counts of words, then of each feature's values."""
    counts: list[Counter[str]] = [Counter() for _ in range(1 + features)]
    for token, times in tokens.items():
        for counter, field in zip(counts, split_token(token, features), strict=True):
            counter[field] += times
    return counts


def attach_features(line: str, features: Sequence[str]) -> str:
    """From a line of words, and the same line of each feature's own file."""
    if not features:
        return line
    columns = [line.split(), *map(str.split, features)]
    if other := [len(column) for column in columns if len(column) != len(columns[0])]:
        raise BadLine(
            f"the line has {len(columns[0])} words, but a feature's file has {other[0]} values for it."
        )
    return " ".join(map(SEPARATOR.join, zip(*columns, strict=True)))


def checked_fields(token: str, features: int) -> list[str]:
    fields = token.split(SEPARATOR)
    if len(fields) == features + 1 and all(fields):
        return fields
    if "|" in token and SEPARATOR not in token:
        raise BadLine(
            f"the token {token} has the ASCII bar, but features are joined by {SEPARATOR} (U+FFE8)."
        )
    raise BadLine(
        f"the token {token} should be a word and {features} feature{'s' * (features > 1)}, joined by "
        f"{SEPARATOR}. For text without features, give preprocess -n_src_feats 0."
    )
