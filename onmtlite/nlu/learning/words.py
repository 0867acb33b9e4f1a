"""What the classifier reads from the pieces themselves, whatever the featurizers give it."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from onmtlite.nlu.learning.pieces import Piece
from onmtlite.nlu.learning.scripts import kind_of

_FARTHEST_PAIR = 3


def word(piece: Piece) -> str:
    return "0" if piece.text.isdecimal() else piece.text.lower()


def pairs(pieces: Sequence[Piece]) -> Iterator[str]:
    """Each word, each with its neighbour, and each with those a little further on."""
    words = [word(piece) for piece in pieces]
    yield from (f"<{words[0]}", f"{words[-1]}>")
    for number, first in enumerate(words):
        yield first
        for second in words[number + 1 : number + 1 + _FARTHEST_PAIR]:
            yield f"{first} {second}"


def descriptions(pieces: Sequence[Piece]) -> Iterator[list[str]]:
    """Of each piece: its word and shape, and where it stands in its token."""
    for number, piece in enumerate(pieces):
        before, after = pieces[max(number - 1, 0) : number], pieces[number + 1 : number + 2]
        joins = [bool(side) and side[0].token == piece.token for side in (before, after)]
        names = [f"word {word(piece)}", f"shape {_shape(piece.text)}", f"joins {joins[0]:d}{joins[1]:d}"]
        if kind_of(piece.text[:1] or " ") == "unspaced":  # one character says too little
            names += (f"after {other.text}{piece.text}" for other in before)
            names += (f"before {piece.text}{other.text}" for other in after)
        yield names


def contexts(pieces: Sequence[Piece], intent: int) -> Iterator[list[str]]:
    """Of each piece: the words around it, alone, in pairs and with the sentence's intent."""
    words = ["<", "<", *map(word, pieces), ">", ">"]
    for first in range(len(pieces)):
        far_left, left, own, right, far_right = words[first : first + 5]
        yield [
            "bias",
            *(f"-2 {far_left}", f"-1 {left}", f"0 {own}", f"+1 {right}", f"+2 {far_right}"),
            *(f"starts {own[:3]}", f"ends {own[-3:]}", f"last {own[-2:]}"),
            *(f"left {left} {own}", f"right {own} {right}"),
            *(f"in {intent}", f"in {intent} 0 {own}", f"in {intent} -1 {left}"),
        ]


@lru_cache(maxsize=1 << 14)
def _shape(text: str) -> str:
    if text.isdecimal():
        return f"digits {min(len(text), 8)}"
    kinds = dict.fromkeys("upper" if character.isupper() else kind_of(character) for character in text[:20])
    return " ".join(kinds)
