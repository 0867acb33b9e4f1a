"""Subtokens and their features. Taggers label these, so that an entity need not line up with the tokens."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Self

from onmtlite.nlu.learning.scripts import kind_of, number_signs
from onmtlite.nlu.message import Message, Token

Signs = dict[int, int]  # for each offset in the sign of a number, that of its first digit

_FARTHEST_PAIR = 3
_JOINS = ("joins 00", "joins 01"), ("joins 10", "joins 11")


class Subtoken(NamedTuple):
    text: str  # without the sign of a number, so that a model that has seen 18 also tags -18
    start: int
    end: int
    token: int  # the number of the token that it lies in, or -1 for a symbol that the tokenizer dropped


@dataclass
class SubtokenSplitter:
    """Scripts without spaces are cut into characters, and other tokens as the annotations have cut them."""

    boundaries: set[str] = field(default_factory=set)  # `digit letter` after seeing `[5](hour)pm`
    words: dict[str, list[int]] = field(default_factory=dict)  # `pizzas`: [5] after `[pizza](food)s`
    symbols: set[str] = field(default_factory=set)  # `+` after `[c++](language)`
    keeps_signs: bool = True  # False in models of format 1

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
        if edge in (token.start, token.end) or self._is_cut(text, edge, signs := self._signs(text)):
            return
        if kind_of(text[edge - 1]) == kind_of(text[edge]) != "symbol":
            word = text[token.start : token.end].lower()
            self.words[word] = sorted({*self.words.get(word, ()), edge - token.start})
        else:
            self.boundaries.add(_boundary(text, edge, signs))

    def split(self, message: Message) -> list[Subtoken]:
        """At least one."""
        text, subtokens, done = message.text, list[Subtoken](), 0
        signs = self._signs(text)
        for number, token in enumerate(message.tokens):
            if self.symbols:
                subtokens += self._dropped_symbols(text, done, token.start)
            _, start, done = token
            whole = text[start:done]
            if whole.isascii() and whole.isalpha() and whole.lower() not in self.words:  # as most are
                subtokens.append(Subtoken(whole, start, done, number))
                continue
            for end in (*self._cuts(text, token, signs), done):
                unsigned = text[signs.get(start, start) : end] or text[start:end]
                subtokens.append(Subtoken(unsigned, start, end, number))
                start = end
        subtokens += self._dropped_symbols(text, done, len(text))
        return [own for own in subtokens if own.text.strip()] or [Subtoken(text, 0, len(text), -1)]

    def _signs(self, text: str) -> Signs:
        signs = number_signs(text).items() if self.keeps_signs else ()
        return {at: end for start, end in signs for at in range(start, end)}

    def _cuts(self, text: str, token: Token, signs: Signs) -> list[int]:
        known = self.words.get(text[token.start : token.end].lower(), ())
        inner = range(token.start + 1, token.end)
        return [at for at in inner if at - token.start in known or self._is_cut(text, at, signs)]

    def _is_cut(self, text: str, at: int, signs: Signs) -> bool:
        is_unspaced = "unspaced" in (kind_of(text[at - 1]), kind_of(text[at]))
        return is_unspaced or _boundary(text, at, signs) in self.boundaries

    def _dropped_symbols(self, text: str, start: int, end: int) -> Iterator[Subtoken]:
        return (Subtoken(text[at], at, at + 1, -1) for at in range(start, end) if text[at] in self.symbols)

    def to_json(self) -> dict[str, Any]:
        learned = {
            "seams": sorted(self.boundaries),
            "words": dict(self.words),
            "symbols": sorted(self.symbols),
        }
        return learned | {"keeps_signs": self.keeps_signs}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        keeps_signs = stored.get("keeps_signs", False)
        return cls(set(stored["seams"]), dict(stored["words"]), set(stored["symbols"]), keeps_signs)


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """A span without the white space at its edges."""
    covered = text[start:end]
    return end - len(covered.lstrip()), start + len(covered.rstrip())


def _boundary(text: str, at: int, signs: Signs) -> str:
    """What meets there. A sign is told apart, or `[3](low)-[5](high)` would teach to cut the sign off -5."""
    sides = (side if kind_of(side) == "symbol" else kind_of(side) for side in text[at - 1 : at + 1])
    return ("sign " if at - 1 in signs else "") + " ".join(sides)


def word(subtoken: Subtoken) -> str:
    return "0" if subtoken.text.isdecimal() else subtoken.text.lower()


def word_pairs(subtokens: Sequence[Subtoken]) -> list[str]:
    """Each word, each with its neighbour, and each with those a little further on."""
    words = list(map(word, subtokens))
    names = [f"<{words[0]}", f"{words[-1]}>", *words]
    for distance in range(1, _FARTHEST_PAIR + 1):
        names += map(" ".join, zip(words, words[distance:], strict=False))
    return names


def own_features(subtokens: Sequence[Subtoken]) -> Iterator[list[str]]:
    """Of each subtoken: its word and shape, and where it stands in its token."""
    for before, subtoken, after in zip([None, *subtokens], subtokens, [*subtokens[1:], None], strict=False):
        text, token = subtoken.text, subtoken.token
        joins = _JOINS[before is not None and before.token == token][
            after is not None and after.token == token
        ]
        names = [f"word {word(subtoken)}", f"shape {shape(text)}", joins]
        if not text.isascii() and kind_of(text[0]) == "unspaced":  # one character says too little
            names += [f"after {before.text}{text}"] if before else []
            names += [f"before {text}{after.text}"] if after else []
        yield names


def context_features(subtokens: Sequence[Subtoken], intent: int) -> Iterator[list[str]]:
    """Of each subtoken: the words around it, alone, in pairs and with the sentence's intent."""
    words = ["<", "<", *map(word, subtokens), ">", ">"]
    for first in range(len(subtokens)):
        far_left, left, own, right, far_right = words[first : first + 5]
        yield [
            "bias",
            *(f"-2 {far_left}", f"-1 {left}", f"0 {own}", f"+1 {right}", f"+2 {far_right}"),
            *(f"starts {own[:3]}", f"ends {own[-3:]}", f"last {own[-2:]}"),
            *(f"left {left} {own}", f"right {own} {right}"),
            *(f"in {intent}", f"in {intent} 0 {own}", f"in {intent} -1 {left}"),
        ]


@lru_cache(maxsize=1 << 14)
def shape(text: str) -> str:
    if text.isdecimal():
        return f"digits {min(len(text), 8)}"
    kinds = dict.fromkeys("upper" if character.isupper() else kind_of(character) for character in text[:20])
    return " ".join(kinds)
