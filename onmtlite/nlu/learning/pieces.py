"""Cutting tokens into the pieces that are tagged, so that an entity need not line up with the tokens."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, Self

from onmtlite.nlu.learning.scripts import kind_of
from onmtlite.nlu.message import Message, Token


class Piece(NamedTuple):
    text: str
    start: int
    end: int
    token: int  # the number of the token that it lies in, or -1 for a symbol that the tokenizer dropped


@dataclass
class Cutter:
    """Scripts without spaces are cut into characters, and other tokens as the annotations have cut them."""

    seams: set[str] = field(default_factory=set)  # `digit letter` after seeing `[5](hour)pm`
    words: dict[str, list[int]] = field(default_factory=dict)  # `pizzas`: [5] after `[pizza](food)s`
    symbols: set[str] = field(default_factory=set)  # `+` after `[c++](language)`

    def learn(self, examples: Iterable[Message]) -> None:
        for example in examples:
            starts = [token.start for token in example.tokens]
            for entity in example.get("entities") or ():
                start, end = trimmed(example.text, entity["start"], entity["end"])
                for edge, inside in ((start, start), (end, end - 1)) if start < end else ():
                    number = bisect_right(starts, inside) - 1
                    if number < 0 or inside >= example.tokens[number].end:
                        self.symbols.add(example.text[inside])
                    else:
                        self._learn_cut(example.text, example.tokens[number], edge)

    def _learn_cut(self, text: str, token: Token, edge: int) -> None:
        if edge in (token.start, token.end) or self._is_seam(text[edge - 1], text[edge]):
            return
        if kind_of(text[edge - 1]) == kind_of(text[edge]) != "symbol":
            word = text[token.start : token.end].lower()
            self.words[word] = sorted({*self.words.get(word, ()), edge - token.start})
        else:
            self.seams.add(_seam(text[edge - 1], text[edge]))

    def cut(self, message: Message) -> list[Piece]:
        """At least one."""
        text, pieces, done = message.text, list[Piece](), 0
        for number, token in enumerate(message.tokens):
            pieces += self._dropped_symbols(text, done, token.start)
            edges = [token.start, *self._cuts(text, token), token.end]
            pieces += (Piece(text[start:end], start, end, number) for start, end in pairwise(edges))
            done = token.end
        pieces += self._dropped_symbols(text, done, len(text))
        return [piece for piece in pieces if piece.text.strip()] or [Piece(text, 0, len(text), -1)]

    def _cuts(self, text: str, token: Token) -> list[int]:
        word = text[token.start : token.end]
        known = self.words.get(word.lower(), ())
        if not known and word.isascii() and word.isalpha():
            return []
        inner = range(1, len(word))
        return [token.start + at for at in inner if at in known or self._is_seam(word[at - 1], word[at])]

    def _is_seam(self, left: str, right: str) -> bool:
        return "unspaced" in (kind_of(left), kind_of(right)) or _seam(left, right) in self.seams

    def _dropped_symbols(self, text: str, start: int, end: int) -> Iterator[Piece]:
        return (Piece(text[at], at, at + 1, -1) for at in range(start, end) if text[at] in self.symbols)

    def to_json(self) -> dict[str, Any]:
        return {"seams": sorted(self.seams), "words": dict(self.words), "symbols": sorted(self.symbols)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(set(stored["seams"]), dict(stored["words"]), set(stored["symbols"]))


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """A span without the white space at its edges."""
    covered = text[start:end]
    return end - len(covered.lstrip()), start + len(covered.rstrip())


def _seam(left: str, right: str) -> str:
    return " ".join(side if kind_of(side) == "symbol" else kind_of(side) for side in (left, right))
