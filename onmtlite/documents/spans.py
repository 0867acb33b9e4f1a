"""What a translation must keep: placeholders, addresses, inline tags, emoji and numbers."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import regex

# A placeholder or an address stands for a word. A tag or an emoji only stands between words.
SpanKind = Literal["placeholder", "address", "tag", "emoji"]

_CONVERSION = r"[-+\#0]*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh?|ll?|[Lqjzt])?[diouxXeEfFgGcspr@]"
_BRACES = r"\{(?:[^{}\n]|\{(?:[^{}\n]|\{[^{}\n]{0,200}+\}){0,200}+\}){0,400}+\}"
_PICTURE = r"(?:\p{Emoji_Presentation}|(?![©®™])\p{Extended_Pictographic}|[\d\#*]\ufe0f?\u20e3)"
_SPAN = regex.compile(
    rf"""
    (?P<address>
        \b(?:[a-z]{{2,10}}://|www\.|mailto:) (?:[^\s<>"()\u3000-\u303f\uff00-\uffef]|\([^\s<>"()]*+\))+
            (?<![.,;:!?'’”»\]])
        | (?<![\w.+-]) [a-zA-Z0-9][\w.+-]{{0,63}}+ @ [\w-]++ (?:\.[\w-]++)+
    )
    | (?P<placeholder>
        %% | %[A-Za-z_]{{3,40}}% | %(?:\d+\$|\(\w+\)){_CONVERSION}
        | (?<!\d)%{_CONVERSION} | %{_CONVERSION}(?!\w)  # but not 5%ige
        | (?<!\d)%\d\d?(?!\d) | [$%]?{_BRACES} | (?<!\w)\$[A-Za-z_]\w*\$?
        | `[^`\n]{{1,200}}+` | &(?:[A-Za-z]{{2,10}}|\#\d{{1,7}}|\#x[0-9A-Fa-f]{{1,6}});
        | <ph\ id="\d+"/> | (?<![^\s"'(“„«]) <x\ [^<>]{{0,200}}/> (?![\w<])
    )
    | (?P<tag>
        </?[A-Za-z][\w:.-]*+ (?:\s(?:[^<>"]|"[^"]{{0,2000}}+"){{0,500}}+)? /?> | </?\d{{1,2}}/?>
        | \[/?(?:[bius]|code|url|color|center|hint|img|font|size|quote|kbd)(?:=[^\[\]]{{0,200}}+)?\]
        | \{{\\[^{{}}]{{1,100}}+\}} | \\[nt](?![a-z])
    )
    | (?P<emoji> (?:{_PICTURE}[\ufe0f\u200d\U000e0020-\U000e007f]*)+ )
    """,
    regex.VERBOSE,
)
_MAY_HOLD_SPAN = regex.compile(r"[%{$`&<\[\\@:\u203c-\u2580\u2582-\U0010ffff]|www\.")  # not the subword mark
_POSITIONAL = regex.compile(rf"%{_CONVERSION}|\{{(?:[:!][^{{}}]*)?\}}")
_TAG_NAME = regex.compile(r"([<\[])(/?)([\w:.-]+)")

_THOUSANDS = r"[.,'’ \u00a0\u2009\u202f]"
_NUMBER = regex.compile(rf"(?>\d{{1,3}}(?:{_THOUSANDS}\d{{3}}(?!\d))+|\d+)(?:[.,]\d+)*+")
IDENTIFIER = regex.compile(
    r"(?<![\p{Latin}\d_])[A-Za-z][A-Za-z_]*+[0-9][A-Za-z0-9_]*+(?:\.[0-9]+)*+(?!\p{Latin})"
)
_ORDINAL = regex.compile(r"(?:st|nd|rd|th)\b", regex.IGNORECASE)  # often written as a word
_GROUPING = regex.compile(rf"{_THOUSANDS}(?=\d{{3}}(?!\d))")
_OTHER_DIGIT = regex.compile(r"(?![0-9])\d")


class Span(NamedTuple):
    start: int
    end: int
    text: str
    kind: SpanKind


def find_spans(text: str) -> list[Span]:
    if not _MAY_HOLD_SPAN.search(text):
        return []
    return [Span(match.start(), match.end(), match[0], match.lastgroup) for match in _SPAN.finditer(text)]


def blanked(text: str, spans: Sequence[Span], filler: str = "\0") -> str:
    """With every character of the spans replaced, so that positions stay."""
    parts, done = [], 0
    for span in spans:
        parts += [text[done : span.start], filler * (span.end - span.start)]
        done = span.end
    return "".join(parts) + text[done:]


def placeholders(text: str) -> list[str]:
    """With addresses and tags, sorted. A faithful translation has the same."""
    return sorted(span.text for span in find_spans(text) if span.kind != "emoji")


def is_positional(placeholder: str) -> bool:
    """Whether it takes its value by its place among the others, as %s and {} do."""
    return bool(_POSITIONAL.fullmatch(placeholder))


def pair_tags(tags: Sequence[str]) -> dict[int, int]:
    """For each tag that opens a well-nested pair, the index of the one that closes it."""
    pairs: dict[int, int] = {}
    unclosed: list[tuple[str, int]] = []
    for index, tag in enumerate(tags):
        if not (match := _TAG_NAME.match(tag)) or tag.endswith("/>"):
            continue
        name = match[1] + match[3].lower()
        if not match[2]:
            unclosed.append((name, index))
        elif any(own == name for own, _ in unclosed):
            while (opened := unclosed.pop())[0] != name:  # such as <br>, which nothing closes
                pass
            pairs[opened[1]] = index
    return pairs


def find_numbers(text: str) -> Iterator[regex.Match]:
    """In text whose spans are blanked."""
    return (match for match in _NUMBER.finditer(text) if not _ORDINAL.match(text, match.end()))


def number_value(number: str) -> str:
    """The same for 1,234.5 and 1 234,5, and for the digits of any script."""
    return _GROUPING.sub("", with_ascii_digits(number)).replace(",", ".")


def numbers(text: str) -> list[str]:
    """The values of those outside spans, sorted. A faithful translation has the same."""
    return sorted(number_value(match[0]) for match in find_numbers(blanked(text, find_spans(text))))


def with_ascii_digits(text: str) -> str:
    return _OTHER_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0], 0)), text)
