"""A sentence as a model is shown it, with a record of what its translation must get back."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

import regex

from onmtlite.documents.glossary import Glossary
from onmtlite.documents.sentences import LETTER, UNSPACED, Range
from onmtlite.documents.spans import IDENTIFIER, Span, blanked, find_numbers, find_spans

INVISIBLE = regex.compile(r"[\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
# Only between words: a model may have learnt those of 1 000 and of French punctuation.
_ODD_SPACE = regex.compile(
    r"(?<!«)[\xa0\u2000-\u200a\u202f](?=\p{L})|(?<=\p{L})[\xa0\u2000-\u200a\u202f](?=\d)"
)
_PLAINER = {
    **dict.fromkeys("‘’‚‛′`´", "'"),
    **dict.fromkeys("“”„‟«»″", '"'),
    **dict.fromkeys("‐‑‒–—―−", "-"),
    **dict.fromkeys("\u200c\u200d\ufe0e\ufe0f", ""),
}
_STAND_INS = "XYZQWVKJ"  # models take a capital letter for a name, and copy it
_PLAIN = regex.compile(r"[A-Za-z][A-Za-z ,'-]*+(?<! )[.!?]?")
_CASED_WORD = regex.compile(r"\p{L}+(?:['’]\p{L}+)?")
_SPACED_WORD = regex.compile(rf"[^\W{UNSPACED}]+|\S")
_CODES = regex.compile(r"\W*+(?:\p{Lu}{2,3}[,;/] ?)++\p{Lu}{2,3}\W*")  # DK, AT: no words in capitals
_SAVING_OF_TITLES = 0.75  # a title is put in ordinary case if it then has at most this share of its tokens


class Spelling:
    """What a model's tokenizer can read. `tokens` gives a text's tokens, with None for an unknown one."""

    def __init__(
        self,
        tokens: Callable[[str], Sequence[str | None]],
        placeholders: Sequence[str] = (),
        alphabet: str = "",
    ) -> None:
        self.placeholders = placeholders  # that the model has learnt to copy
        self._tokens = tokens
        self._known = {" ", *alphabet}  # a character may be known only as a part of longer tokens
        self._lacking: set[str] = set()
        self.cost = lru_cache(1 << 16)(self._cost)

    def lacking(self, text: str) -> set[str]:
        """Those of its characters that the model has never seen."""
        unsure = set(text) - self._known
        for character in unsure - self._lacking:
            is_known = character.isspace() or None not in self._tokens(character)
            (self._known if is_known else self._lacking).add(character)
        return unsure & self._lacking

    def _cost(self, text: str) -> int:
        """The fewer its tokens, the more often the model has seen a text."""
        tokens = self._tokens(text)
        return len(tokens) + 10 * tokens.count(None)


class Required(NamedTuple):
    """A part of the shown sentence that the output must answer."""

    place: Range
    kind: Literal["placeholder", "number", "identifier", "term"]
    expected: tuple[str, ...]  # the model is to write one of these
    original: str = ""  # if the model is shown a stand-in: it replaces what the model writes


class Mark(NamedTuple):
    """A tag, an emoji or an unknown symbol. The model is not shown it."""

    offset: int  # in the shown sentence
    text: str
    space: str  # that stood before it, and left with it


@dataclass
class MaskedSentence:
    original: str
    shown: str = ""
    required: list[Required] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    in_capitals: bool = False
    has_words: bool = True  # if not, it is its own translation
    has_unknown_characters: bool = False

    def without(self, place: Range) -> str:
        return " ".join((self.shown[: place[0]] + self.shown[place[1] :]).split())


class _Part(NamedTuple):
    start: int
    end: int
    kind: Literal["placeholder", "number", "identifier", "term", "mark"]
    targets: tuple[str, ...] = ()


def mask(sentence: str, spelling: Spelling | None, glossary: Glossary | None = None) -> MaskedSentence:
    """Without a `spelling`, only the glossary's terms are required."""
    if not spelling:
        terms = glossary.find(sentence) if glossary else ()
        return MaskedSentence(sentence, sentence, [Required(own, "term", targets) for own, targets in terms])
    masked = MaskedSentence(sentence)
    text = _outside_spans(sentence, lambda part: _in_plain_characters(part, spelling))
    spans = find_spans(text)
    bare = blanked(text, spans)
    masked.has_words = bool(LETTER.search(bare))
    if not masked.has_words:
        return masked
    recased, masked.in_capitals = _in_ordinary_case(bare, spelling)
    if recased != bare:
        text = "".join(own if new == "\0" else new for own, new in zip(text, recased, strict=True))
    parts = [
        _Part(own.start, own.end, "mark" if own.kind in ("tag", "emoji") else "placeholder") for own in spans
    ]
    if glossary:
        parts += [_Part(*place, "term", targets) for place, targets in glossary.find(recased)]
    for word in IDENTIFIER.finditer(_blanked(recased, parts)):  # the digits of x86_64 are no numbers
        parts.append(
            _Part(word.start(), word.end(), "placeholder" if spelling.lacking(word[0]) else "identifier")
        )
    for number in find_numbers(_blanked(recased, parts)):
        is_legible = any(own.isdigit() and not spelling.lacking(own) for own in number[0])
        parts.append(_Part(number.start(), number.end(), "number" if is_legible else "placeholder"))
    unknown = list(_unknown_parts(_blanked(recased, parts), spelling))
    masked.has_unknown_characters = bool(unknown)
    parts += unknown
    _fill(masked, text, sorted(parts), spelling)
    return masked


def is_plain(text: str, spelling: Spelling | None) -> bool:
    """Quickly, whether it is one sentence that `mask` would leave as it is. It may miss some."""
    if not _PLAIN.fullmatch(text) or text.isupper() or text.istitle():
        return False
    return not (spelling and spelling.lacking(text))


def is_in_capitals(text: str) -> bool:
    return text.isupper() and sum(len(word) > 1 for word in _CASED_WORD.findall(text)) > 1


def _outside_spans(text: str, change: Callable[[str], str]) -> str:
    parts, done = [], 0
    for span in find_spans(text):
        parts += [change(text[done : span.start]), span.text]
        done = span.end
    return "".join(parts) + change(text[done:])


def _blanked(text: str, parts: Sequence[_Part]) -> str:
    return blanked(text, [Span(own.start, own.end, "", "tag") for own in sorted(parts)]) if parts else text


def _in_plain_characters(text: str, spelling: Spelling) -> str:
    if text.isascii():
        return text
    text = _ODD_SPACE.sub(" ", INVISIBLE.sub("", text))
    if spelling.lacking(text):
        text = unicodedata.normalize("NFC", text)
    for character in spelling.lacking(text):
        plainer = _PLAINER.get(character, "..." if character == "…" else character)
        if not spelling.lacking(plainer):
            text = text.replace(character, plainer)
    return text


def _in_ordinary_case(text: str, spelling: Spelling) -> tuple[str, bool]:
    """Each word in the case in which the model knows it best, and whether the text was in capitals."""
    is_upper = text.isupper()
    if _CODES.fullmatch(text) or not (is_upper or (text.istitle() and text.count(" ") > 2)):
        return text, False
    first = LETTER.search(text).start()

    def best_known(word: regex.Match) -> str:
        lower, title = word[0].lower(), word[0].capitalize()
        forms = [title, word[0]] if word.start() == first else [lower, title, word[0]]
        is_in_identifier = any(map(str.isdigit, text[max(word.start() - 1, 0) : word.end() + 1]))
        if is_in_identifier or word[0] == "I" or len(lower) != len(word[0]) or len(title) != len(word[0]):
            return word[0]
        return min(forms, key=spelling.cost)

    recased = _CASED_WORD.sub(best_known, text)
    before, after = (sum(map(spelling.cost, _CASED_WORD.findall(own))) for own in (text, recased))
    if is_upper:
        return (
            (recased, True) if after < before or (recased != text and is_in_capitals(text)) else (text, False)
        )
    return recased if after <= _SAVING_OF_TITLES * before else text, False


def _unknown_parts(text: str, spelling: Spelling) -> Iterator[_Part]:
    """A word with an unknown letter is carried over whole."""
    if lacking := spelling.lacking(text) - {"\0"}:
        for word in _SPACED_WORD.finditer(text):
            if not lacking.isdisjoint(word[0]):
                yield _Part(word.start(), word.end(), "placeholder" if word[0][0].isalnum() else "mark")


def _fill(masked: MaskedSentence, text: str, parts: Sequence[_Part], spelling: Spelling) -> None:
    stand_ins: dict[str, str] = {}
    shown, done = "", 0
    for start, end, kind, targets in _joined(text, parts, spelling):
        shown, own, done = shown + text[done:start], text[start:end], end
        if kind == "mark":
            following = text[end : end + 1]
            is_left_dangling = not following.isalnum() and not _is_tag(own)
            space = shown[len(shown.rstrip()) :] if is_left_dangling or following.isspace() else ""
            beyond = len(masked.marks)  # the marks from here on stand in that space, or after it
            while beyond and masked.marks[beyond - 1].offset > len(shown) - len(space):
                beyond -= 1
            is_bullet = not shown or beyond < len(masked.marks)
            if is_bullet and following == " " and not _is_tag(own):
                own, done, space, beyond = own + " ", end + 1, "", len(masked.marks)
            shown = shown.removesuffix(space)
            masked.marks[beyond:] = [
                Mark(len(shown), mark.text, mark.space + space * (not index))
                for index, mark in enumerate([*masked.marks[beyond:], Mark(0, own, "")])
            ]
            if shown[-1:].isalpha() and following.isalpha() and not _is_half_of_pair(own):
                shown += " "  # as for <br>
            continue
        if kind == "placeholder":
            stand_in = stand_ins.setdefault(own, _stand_in(own, text, len(stand_ins), spelling))
            masked.required.append(Required((len(shown), len(shown + stand_in)), kind, (stand_in,), own))
            shown += stand_in
        elif kind == "number" and (lacking := spelling.lacking(own)):
            digits = "".join(digit for digit in own if digit.isdigit() and digit not in lacking)
            masked.required.append(Required((len(shown), len(shown + digits)), kind, (digits,), own))
            shown += digits
        else:
            masked.required.append(Required((len(shown), len(shown + own)), kind, targets or (own,)))
            shown += own
    masked.shown = shown + text[done:]


def _is_tag(mark: str) -> bool:
    return len(mark) > 2 and mark[0] in "<[{"


def _is_half_of_pair(mark: str) -> bool:
    return _is_tag(mark) and not mark.endswith("/>") and mark.lower() != "<br>"


def _joined(text: str, parts: Sequence[_Part], spelling: Spelling) -> list[_Part]:
    """A stand-in must be a word of its own, so it also stands for what touches it."""
    joined: list[_Part] = []
    for index, part in enumerate(parts):
        start, end = part.start, part.end
        follows_one = bool(joined) and joined[-1][1:3] == (start, "placeholder")
        if part.kind == "placeholder" and (follows_one or text[start:end] not in spelling.placeholders):
            lowest = joined[-1].end if joined else 0
            highest = parts[index + 1].start if index + 1 < len(parts) else len(text)
            while start > lowest and text[start - 1].isascii() and text[start - 1].isalnum():
                start -= 1
            while end < highest and text[end].isascii() and text[end].isalnum():
                end += 1
            if (
                joined
                and joined[-1].end == start
                and joined[-1].kind in ("placeholder", "number", "identifier")
            ):
                start = joined.pop().start
        elif part.kind in ("number", "identifier") and follows_one:
            start, part = joined.pop().start, part._replace(kind="placeholder")
        joined.append(part._replace(start=start, end=end))
    return joined


def _stand_in(original: str, sentence: str, earlier: int, spelling: Spelling) -> str:
    if spelling.placeholders:
        return original if original in spelling.placeholders else spelling.placeholders[0]
    words = set(_SPACED_WORD.findall(sentence.upper()))
    free = [own for own in _STAND_INS if own not in words and not spelling.lacking(own)] or ["X"]
    return free[earlier % len(free)]
