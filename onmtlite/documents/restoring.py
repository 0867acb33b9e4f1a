"""From a model's output for a masked sentence to a translation that has all that it must have.

Which output words answer a part of the source is found by erasing that part: their probability falls.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import regex

from onmtlite.documents.masking import Mark, MaskedSentence, Required
from onmtlite.documents.sentences import UNSPACED, WORD, Range
from onmtlite.documents.spans import (
    IDENTIFIER,
    blanked,
    find_numbers,
    find_spans,
    is_positional,
    number_value,
    pair_tags,
    with_ascii_digits,
)

# Falls in a word's log-probability, chosen with t5-small on markup-en-de/dev-glossary and dev-eurlex.
_REPLACED_ABOVE = 2.0  # with less, no word answers the part, and it is inserted
_INSIDE_ABOVE = 2.5  # the word belongs between a pair of tags
_DISTANCE_COST = 2.0  # for lying at the other end of the sentence
_LENGTH_COST = 4.0  # for a pair that holds e times more or fewer words than is to be expected
_WIDTH_COST = 4.0  # the same for characters, which tell a noun from its article
_EDGE_COST = 3.0  # for punctuation at its edge where the source has a word, or the reverse
_ITEM_GAIN = 3.0  # for a number, placeholder or term that is inside the pair, as in the source
_CERTAIN = 100.0

_ALPHANUMERIC = regex.compile(r"[\p{L}\p{N}]")
_SPACED = regex.compile(rf"[^\W{UNSPACED}]")
_HYPHENATED = regex.compile(rf"\b[^\W{UNSPACED}]++(?:-[^\W{UNSPACED}]++)++")
_REMAINS = regex.compile(r"[%{}][\w$%{}]*")
_EMPTY_QUOTES = regex.compile(r"""\"\"|''|„“|“”|‚‘|‘’|«»|»«|\(\)""")
_LAST_WORD = regex.compile(rf"(?r)(?:[^\W{UNSPACED}]+|\w)\W*$")
_FIRST_WORD = regex.compile(rf"\W*(?:[^\W{UNSPACED}]+|\w)")


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


@dataclass
class _Node:
    """A mark, or a pair of them with what lies between."""

    mark: Mark
    closing: Mark | None = None
    children: list["_Node"] = field(default_factory=list)


class Draft:
    """One output for a sentence. The caller fills in `falls` for the source ranges that it asks about."""

    def __init__(self, sentence: MaskedSentence, text: str) -> None:
        self.sentence, self.text = sentence, text
        self.falls: dict[Range, np.ndarray] = {}  # for each of `words`
        self._spans = [span for span in find_spans(text) if not span.text.startswith(("&", "<unk>"))]
        self._bare = with_ascii_digits(blanked(text, self._spans))
        self._places: dict[Required, Range] = {}
        for item in sorted(sentence.required, key=lambda own: -len(own.expected[0])):
            if place := next(filter(self._is_free, self._occurrences(item)), None):
                self._places[item] = place
        self._garbled = self._find_garbled()
        self.missing = [
            own for own in sentence.required if own not in self._places and own not in self._garbled
        ]

    @cached_property
    def words(self) -> list[Range]:
        """What must stay whole counts as one."""
        whole = sorted([*self._places.values(), *self._garbled.values(), *self._surplus()])
        loose = [word.span() for word in WORD.finditer(_without(self.text, whole))]
        return sorted(whole + loose)

    def doubts(self, of_marks: bool) -> list[Range]:
        """The ranges of the source whose `falls` are still needed."""
        places = [item.place for item in self.missing]
        if of_marks:
            anchors = filter(None, map(self._anchor, _flattened(self._tree)))
            places += [place for place in anchors if self._copy_of(place) is None]
        return [place for place in dict.fromkeys(places) if place not in self.falls and self.words]

    def forced_start(self) -> str:
        """The output up to the first missing item, and then that item, for the model to continue."""
        item, (start, _) = min(self._sites().items(), key=lambda each: each[1])
        return self.text[:start] + self._padded(item.expected[0], item, start, start).rstrip()

    def continued(self, text: str) -> "Draft":
        """From an output with the `forced_start`. A model may write the forced term and then its own word."""
        item, site = min(self._sites().items(), key=lambda each: each[1])
        start, replaced = self.forced_start(), self.text[slice(*site)]
        if item.kind == "term" and replaced and text.startswith(start):
            text = start + regex.sub(rf"^(?:[ -]{regex.escape(replaced)}(?!\w))+", "", text[len(start) :])
        return Draft(self.sentence, text)

    @property
    def is_patched(self) -> bool:
        """Whether something that the model did not write has to be put in."""
        return bool(self.missing or self._garbled)

    def finished(self) -> str:
        places = self._places | self._garbled | self._sites()
        order = sorted(self.sentence.required, key=lambda item: places[item])
        # printf's arguments come in a fixed order, whatever the language's is.
        positional = iter(filter(_has_positional, self.sentence.required))
        edits = [_Edit(*self._with_surroundings(place), "") for place in self._surplus()]
        for item in order:
            if item.original or item not in self._places:
                new = (next(positional) if _has_positional(item) else item).original or item.expected[0]
                is_written = item in self._places
                edits.append(
                    _Edit(*places[item], new if is_written else self._padded(new, item, *places[item]))
                )
        tags = list(self._placed(self._tree, 0, len(self.words)))
        # The sort is stable, so tags at one place keep their nesting.
        text, done, needs_space = "", 0, False
        ending = _Edit(len(self.text), len(self.text), "")
        for edit in [*sorted(tags + edits, key=lambda edit: edit[:2]), ending]:
            between = self._cased(self.text[done : edit.start])
            is_new = edit in edits and edit.text != self.text[edit.start : edit.end]
            for part, is_put_in in ((between, False), (edit.text, is_new)):
                touches = (needs_space or is_put_in) and _SPACED.match(text[-1:]) and _SPACED.match(part)
                text += " " * bool(touches) + part
                needs_space = is_put_in or (needs_space and not part)
            done = max(done, edit.end)
        return text.strip(" ")

    def _occurrences(self, item: Required) -> Iterator[Range]:
        expected = item.expected[0]
        if item.kind == "placeholder" and not expected.isalpha():
            yield from (span[:2] for span in self._spans if span.text == expected)
            return
        if item.kind == "number":
            start, end = item.place
            around = self.sentence.shown[max(start - 1, 0) : start] + self.sentence.shown[end : end + 1]
            pattern = _number_pattern(expected, is_in_date=any(own in around for own in ":/-"))
        elif item.kind == "identifier":
            yield from (own.span() for own in IDENTIFIER.finditer(self._bare) if own[0] == expected)
            return
        else:
            pattern = "|".join(map(_word_pattern, item.expected))
        yield from (match.span() for match in regex.finditer(pattern, self._bare, regex.IGNORECASE))

    def _is_free(self, place: Range, *others: Range) -> bool:
        return not any(_overlap(place, own) for own in (*self._places.values(), *others))

    @cached_property
    def _strays(self) -> list[Range]:
        """Placeholders and tags that the source lacks, and what is left of garbled ones."""
        strays = [span[:2] for span in self._spans if span.text not in self._unprotected]
        if any(item.original for item in self.sentence.required):
            strays += [
                own.span() for own in _REMAINS.finditer(self._bare) if own[0][0] not in self._unprotected
            ]
        return list(filter(self._is_free, strays))

    @cached_property
    def _unprotected(self) -> str:
        return _without(self.sentence.shown, [item.place for item in self.sentence.required if item.original])

    def _surplus(self) -> list[Range]:
        return [place for place in self._strays if place not in self._garbled.values()]

    def _find_garbled(self) -> dict[Required, Range]:
        """A wrong number, identifier or placeholder shows where the right one belongs."""
        garbled: dict[Required, Range] = {}
        for item in self.sentence.required:
            if item not in self._places and item.kind != "term":
                if item.kind == "placeholder":
                    alike, taken = self._strays, [*garbled.values()]
                else:
                    find = find_numbers if item.kind == "number" else IDENTIFIER.finditer
                    alike, taken = (
                        [own.span() for own in find(self._bare)],
                        [*garbled.values(), *self._strays],
                    )
                if spare := [own for own in alike if self._is_free(own, *taken)]:
                    garbled[item] = min(spare, key=lambda own: self._distance(item.place, own))
        return garbled

    def _distance(self, source: Range, output: Range) -> float:
        return abs(sum(source) / len(self.sentence.shown) - sum(output) / len(self.text)) / 2

    def _evidence(self, place: Range) -> np.ndarray:
        """For each word, how likely it is to answer this range of the source."""
        if copy := self._copy_of(place):
            return np.array([_CERTAIN if _overlap(copy, word) else -_CERTAIN for word in self.words])
        distances = np.array([self._distance(place, word) for word in self.words])
        reach = (place[1] - place[0]) / len(self.sentence.shown) / 2
        return self.falls.get(place, 0) - _DISTANCE_COST * (distances - reach).clip(min=0)

    def _copy_of(self, place: Range) -> Range | None:
        """Where the output has this range of the source, if that is plain to see."""
        shown = self.sentence.shown
        for item, own in (self._places | self._garbled).items():
            if item.place == place:
                return own
        if not _ALPHANUMERIC.search(shown[: place[0]] + shown[place[1] :]):
            return 0, len(self.text)
        any_case = "(?i)" * (place[1] - place[0] > 3)  # shorter words are often alike by chance
        pattern = regex.compile(rf"{any_case}(?<!\w){regex.escape(shown[place[0] : place[1]])}(?!\w)")
        copies = list(pattern.finditer(self.text))
        return copies[0].span() if len(copies) == 1 and len(pattern.findall(shown)) <= 1 else None

    def _sites(self) -> dict[Required, Range]:
        """For each missing item, the words that it replaces, or an empty range where it is inserted."""
        sites: dict[Required, Range] = {}
        for item in self.missing:
            if not self.words:
                sites[item] = 0, 0
                continue
            taken = [*sites.values(), *self._garbled.values(), *self._strays]
            is_open = [
                bool(_ALPHANUMERIC.match(self.text, own[0])) and self._is_free(own, *taken)
                for own in self.words
            ]
            gains = np.where(is_open, self._evidence(item.place) - _REPLACED_ABOVE, -np.inf)
            longest = len(WORD.findall(item.expected[0])) if item.kind == "term" else 1
            first, last = _best_run(gains, longest)
            if gains[first] > 0:
                sites[item] = self.words[first][0], self.words[last - 1][1]
            else:
                sites[item] = (self._gap_for(item.place, taken),) * 2
        return sites

    def _gap_for(self, place: Range, taken: Sequence[Range]) -> int:
        """As far into the output as the range is into the source."""
        shown = self.sentence.shown
        if not _ALPHANUMERIC.search(shown, place[1]):
            return self._end_of_words(shown[place[1] :])
        gaps = [0] + [start for start, _ in self.words if not _SPACED.match(self.text, max(start - 1, 0))]
        whole = [*taken, *(own.span() for own in _HYPHENATED.finditer(self.text))]
        gaps = [gap for gap in gaps if not any(start < gap < end for start, end in whole)]
        return min(gaps, key=lambda gap: abs(gap / len(self.text) - place[0] / len(shown)))

    def _end_of_words(self, punctuation: str) -> int:
        """The output's end, before as many punctuation marks as end the source."""
        kept = len(self.words)
        for _ in punctuation.replace(" ", ""):
            start, end = self.words[kept - 1]
            kept -= kept > 1 and end - start == 1 and not self.text[start].isalnum()
        return self.words[kept - 1][1]

    def _padded(self, new: str, item: Required, start: int, end: int) -> str:
        """With the spaces that set it off from its neighbours."""
        if item.kind == "term":
            starts_sentence = start == 0 and self.text[:1].isupper() and new.islower()
            new = self._cased(new[0].upper() + new[1:] if starts_sentence else new)
        before, after = self.text[max(start - 1, 0) : start], self.text[end : end + 1]
        is_inserted = start == end
        needs_before = _SPACED.match(before) or (is_inserted and before.strip() and before not in "([\"'„“«")
        needs_after = _SPACED.match(after) or (
            is_inserted and after.strip() and after not in ".,:;!?)]\"'“”»"
        )
        return " " * bool(needs_before) + new + " " * bool(needs_after or not self.text.strip())

    def _with_surroundings(self, place: Range) -> Range:
        """With the quotes and the space that removing it would leave over."""
        start, end = place
        if start and _EMPTY_QUOTES.fullmatch(self.text[start - 1] + self.text[end : end + 1]):
            start, end = start - 1, end + 1
        is_spare = self.text[start - 1 : start] == " " and not self.text[end : end + 1].isalnum()
        return start - is_spare, end

    def _cased(self, text: str) -> str:
        return text.upper() if self.sentence.in_capitals else text

    @cached_property
    def _tree(self) -> list[_Node]:
        marks = self.sentence.marks
        pairs = pair_tags([mark.text for mark in marks])
        stack = [(_Node(Mark(0, "", "")), len(marks))]
        for index, mark in enumerate(marks):
            if index == stack[-1][1]:
                stack.pop()
                continue
            stack[-1][0].children.append(node := _Node(mark))
            if index in pairs:
                node.closing = marks[pairs[index]]
                stack.append((node, pairs[index]))
        return stack[0][0].children

    def _anchor(self, node: _Node) -> Range | None:
        """What a pair holds, or the word that a mark clings to. None at the sentence's edges."""
        shown, offset = self.sentence.shown, node.mark.offset
        if node.closing and (content := shown[offset : node.closing.offset]).strip():
            return offset + len(content) - len(content.lstrip()), offset + len(content.rstrip())
        if not shown[:offset].strip() or not _ALPHANUMERIC.search(shown, offset):
            return None
        word = (
            _FIRST_WORD.match(shown, offset)
            if self._leads(node.mark)
            else _LAST_WORD.search(shown, 0, offset)
        )
        return word.span() if word else None

    def _leads(self, mark: Mark) -> bool:
        """Whether it clings to the word after it."""
        return not mark.offset or self.sentence.shown[mark.offset - 1].isspace()

    def _placed(self, nodes: Sequence[_Node], low: int, high: int) -> Iterator[_Edit]:
        """In order, among the words from `low` to `high`. Pairs never overlap, so they stay well nested."""
        runs: dict[int, Range] = {}
        anchors = {
            index: anchor
            for index, node in enumerate(nodes)
            if node.closing
            and low < high
            and (anchor := self._anchor(node))
            and anchor[0] >= node.mark.offset
        }
        is_open = np.zeros(len(self.words), bool)
        is_open[low:high] = True
        for index in sorted(anchors, key=lambda own: -self._evidence(anchors[own])[low:high].max()):
            if is_open.any():
                runs[index] = self._words_inside(anchors[index], is_open)
                is_open[slice(*runs[index])] = False
        placed, gap = [], low
        for index, node in enumerate(nodes):
            if index not in runs:  # marks that stand alone keep their order, as <bx/> and <ex/> must
                gap = min(max(gap, self._gap_of(node)), high)
                gap = next((last for first, last in runs.values() if first < gap < last), gap)
            placed.append((runs.get(index, (gap, gap)), index))
        start, end = (self.words[low][0], self.words[high - 1][1]) if low < high else (self._after(low),) * 2
        for (first, last), index in sorted(placed):
            node = nodes[index]
            if index in runs:
                start = opening = max(start, self.words[first][0])
                yield _Edit(opening, opening, node.mark.text)
                yield from self._placed(node.children, first, last)
                start = self.words[last - 1][1]
                yield _Edit(start, start, node.closing.text if node.closing else "")
            else:
                leads = self._leads(node.mark) and first < high
                start = min(max(start, self.words[first][0] if leads else self._after(first)), end)
                yield _Edit(start, start, "".join(mark.space + mark.text for mark in _marks_of(node)))

    def _words_inside(self, content: Range, is_open: np.ndarray) -> Range:
        """The run of open words that best answers what a pair of tags holds."""
        shown, (starts, ends) = self.sentence.shown, np.array(self.words).T
        gains = self._evidence(content) - _INSIDE_ABOVE
        if content[1] == len(shown.rstrip()) and not shown[content[1] - 1].isalnum():
            gains[-1] = _CERTAIN  # the pair holds the sentence's full stop
        for item, place in self._places.items():
            gains[starts == place[0]] += _ITEM_GAIN if _overlap(item.place, content) else -_ITEM_GAIN
        totals, closed = gains.cumsum(), (~is_open).cumsum()
        scores = totals - (totals - gains)[:, None]  # [first, last]
        lengths = (np.arange(len(starts)) + 1 - np.arange(len(starts))[:, None]).clip(min=1)
        expected = len(WORD.findall(shown, *content)) * len(starts) / len(WORD.findall(shown))
        scores -= _LENGTH_COST * np.abs(np.log(lengths / expected))
        widths = (ends - starts[:, None]).clip(min=1)
        expected = (content[1] - content[0]) * len(self.text) / len(shown)
        scores -= _WIDTH_COST * np.abs(np.log(widths / expected))
        is_word = np.array([self.text[start].isalnum() for start in starts])
        scores -= _EDGE_COST * (is_word != shown[content[0]].isalnum())[:, None]
        scores -= _EDGE_COST * (is_word != shown[content[1] - 1].isalnum())
        is_run = np.triu(is_open[:, None] & (closed == closed[:, None]))
        first, last = divmod(int(np.where(is_run, scores, -np.inf).argmax()), len(starts))
        return first, last + 1

    def _after(self, count: int) -> int:
        return self.words[count - 1][1] if count else 0

    def _gap_of(self, node: _Node) -> int:
        """How many words go before a mark."""
        shown, offset = self.sentence.shown, node.mark.offset
        if not self.words or not shown[:offset].strip():
            return 0
        if not (anchor := self._anchor(node)):
            end = self._end_of_words(shown[offset:]) if not _ALPHANUMERIC.search(shown, offset) else 0
            return sum(own <= end for _, own in self.words)
        first, last = _best_run(self._evidence(anchor) - _INSIDE_ABOVE, len(WORD.findall(shown, *anchor)))
        return first if self._leads(node.mark) else last


def _flattened(nodes: Sequence[_Node]) -> Iterator[_Node]:
    for node in nodes:
        yield node
        yield from _flattened(node.children)


def _marks_of(node: _Node) -> Iterator[Mark]:
    yield node.mark
    for child in node.children:
        yield from _marks_of(child)
    if node.closing:
        yield node.closing


def _best_run(gains: np.ndarray, longest: int) -> Range:
    """Of at most so many neighbours, and at least one, with the largest sum."""
    best, best_sum = (0, 1), -np.inf
    for first in range(len(gains)):
        sums = gains[first : first + longest].cumsum()
        if sums.max() > best_sum:
            best, best_sum = (first, first + int(sums.argmax()) + 1), sums.max()
    return best


def _overlap(one: Range, other: Range) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def _without(text: str, places: Sequence[Range]) -> str:
    """With spaces in these places."""
    for start, end in places:
        text = text[:start] + " " * (end - start) + text[end:]
    return text


def _has_positional(item: Required) -> bool:
    return any(is_positional(span.text) for span in find_spans(item.original))


def _word_pattern(word: str) -> str:
    """A longer term may be inflected, or part of a compound."""
    before = r"(?<![\p{Latin}\p{Cyrillic}\p{Greek}\d])" * (len(word) < 5)
    after = r"(?![\p{Latin}\p{Cyrillic}\p{Greek}\d])" * (len(word) < 4)
    return before + regex.escape(word) + after


def _number_pattern(number: str, is_in_date: bool) -> str:
    """With any separators. In a date or a time, they may join it to the next number."""
    groups = [
        regex.sub(r"(?<=\d)(?=(\d{3})+$)", r"[.,'’\\s]?", own) for own in number_value(number).split(".")
    ]
    joint = "" if is_in_date else "[.,]?"
    return rf"(?<!\d{joint}){'[.,:/] ?'.join(groups)}(?!{joint}\d)"
