"""Kinds of character: scripts with and without spaces between words, and the signs of numbers."""

from functools import lru_cache
from typing import Literal

import regex

# The inside of a character class, for the `regex` package.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"

Kind = Literal["unspaced", "digit", "letter", "space", "symbol"]

_KINDS: dict[Kind, regex.Pattern] = {
    "unspaced": regex.compile(f"[{UNSPACED}]"),
    "digit": regex.compile(r"\p{N}"),
    "letter": regex.compile(r"[\p{L}\p{M}]"),
    "space": regex.compile(r"\s"),
}
# After a word, a bracket or an amount, a dash is a hyphen, as in `COVID-19`, `5%-10%` or `3点-5点`.
_AFTER_WORD = rf"[[\w\p{{Pe}}%°.+\-]--[{UNSPACED}]]|\d[{UNSPACED}]"
_SIGN = regex.compile(rf"(?<!{_AFTER_WORD})(?:[+\-±−–＋－]\p{{Sc}}?[.．]?|[.．])(?=\d)", regex.V1)
_DIGIT = regex.compile(r"\d")  # far quicker to rule out


@lru_cache(maxsize=1 << 16)
def kind_of(character: str) -> Kind:
    return next((kind for kind, pattern in _KINDS.items() if pattern.match(character)), "symbol")


def number_signs(text: str) -> dict[int, int]:
    """The start and end of what belongs to a number before its first digit: `-18`, `+3`, `.5`, `-$2`."""
    return dict(match.span() for match in _SIGN.finditer(text)) if _DIGIT.search(text) else {}
