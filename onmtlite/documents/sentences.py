"""Where a segment's sentences and words lie."""

from collections.abc import Iterator

import regex
import sentencex

from onmtlite.documents.spans import blanked, find_spans, pair_tags

Range = tuple[int, int]

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# In a script without spaces, each character counts as a word. So does each punctuation mark.
WORD = regex.compile(rf"[^\W{UNSPACED}]+|\S\p{{M}}*")
LETTER = regex.compile(r"\p{L}")

_LINE = regex.compile(r"[^\n\r\t\v\f\x85\u2028\u2029]+")
_MAY_END_EARLY = regex.compile(r"[\p{Sentence_Terminal}…].*\p{L}")
_QUOTE = regex.compile(r"[\"“”„«»「」]|(?<!\w)['‘’]|['‘’](?!\w)")
_GLUED = regex.compile(r"[!-~]{2}")  # as in .NET and Node.Name
_OPENING = regex.compile(r"(?r)(?<!\S)[\"“„«»'‘]+$|[「“]$")


def sentence_ranges(text: str, language: str = "en", splits: bool = True) -> list[Range]:
    """Of its sentences, or else of the whole. White space, and tags or emoji at their edges, lie outside."""
    spans = find_spans(text)
    plain = text
    if spans:
        marks = [span for span in spans if span.kind in ("tag", "emoji")]
        plain = blanked(blanked(text, spans, "X"), marks, " ")
    ranges = [
        (start + len(part) - len(part.lstrip()), start + len(part.rstrip()))
        for start, end in (_split(plain, language) if splits else [(0, len(text))])
        if (part := plain[start:end]).strip()
    ]
    tags = [span for span in spans if span.kind == "tag"]
    pairs = [(tags[first], tags[last]) for first, last in pair_tags([tag.text for tag in tags]).items()]
    # A pair that is only half inside may have to move, so the sentence takes the other half too.
    for index, (start, end) in enumerate(ranges if pairs else ()):
        lowest, highest = (
            ranges[index - 1][1] if index else 0,
            [*ranges[index + 1 : index + 2], (len(text), 0)][0][0],
        )
        for opening, closing in pairs:
            is_near = lowest <= opening.start and closing.end <= highest
            if is_near and (start <= opening.start < end or start <= closing.start < end):
                ranges[index] = min(ranges[index][0], opening.start), max(ranges[index][1], closing.end)
    return ranges


def _split(text: str, language: str) -> Iterator[Range]:
    for line in _LINE.finditer(text):
        start = line.start()
        if _MAY_END_EARLY.search(line[0]):
            # sentencex keeps a quotation whole, however many sentences it has.
            for boundary in sentencex.get_sentence_boundaries(language, _QUOTE.sub(" ", line[0]))[:-1]:
                end = line.start() + boundary["end_index"]
                if opening := _OPENING.search(text, start, end):
                    end = opening.start()
                rest = LETTER.search(text, end, line.end())
                is_in_word = _GLUED.match(text, end - 1)
                if rest and not (rest[0].islower() or is_in_word) and LETTER.search(text, start, end):
                    yield start, end
                    start = end
        yield start, line.end()
