"""Telling scripts that put spaces between words from those that do not."""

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


@lru_cache(maxsize=1 << 16)
def kind_of(character: str) -> Kind:
    return next((kind for kind, pattern in _KINDS.items() if pattern.match(character)), "symbol")
