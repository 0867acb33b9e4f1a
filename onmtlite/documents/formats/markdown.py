"""CommonMark with tables. A translated paragraph becomes one line; all else stays byte for byte."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate, islice
from typing import Any, NamedTuple

from onmtlite import registry
from onmtlite.documents.formats.base import (
    MAX_NESTING,
    DecodedText,
    Document,
    FileFormat,
    Segment,
    Translated,
)
from onmtlite.documents.formats.html import HtmlText
from onmtlite.documents.formats.inline import InlineText
from onmtlite.errors import UserError, require_extra

_FRONT_MATTER = re.compile(r"(---|\+\+\+) *\n(?=\S).*?\n\1 *(?:\n|$)", re.DOTALL)
_EXTENSION = re.compile(r"(\[[\^!][\w-]+\]:?|^\[[ xX]\](?= ))")  # footnotes, alerts and task lists
# An alert's label and each footnote need a line of their own, though CommonMark sees one paragraph.
_OWN_LINE = re.compile(r"^(\[!\w+\]) *\n|\n(?=\[\^[\w-]+\]:)")
_SYNTAX = re.compile(r"[\\`*_\[\]<|~]")
_STARTS_BLOCK = re.compile(r"^(\d{0,9})((?<=\d)[.)](?= )|(?<!\d)(?:>|[-+#](?=[ #])))")
_WORDS = ("code_inline", "autolink")


class _Source(NamedTuple):
    """Markup as it was written."""

    raw: str


class _Block(NamedTuple):
    start: int
    end: int
    segments: Sequence[Segment]
    rewritten: Callable[[Sequence[Translated]], str]


@registry.formats.register("markdown")
class Markdown(FileFormat):
    suffixes = (".md", ".markdown")

    def parse(self, content: bytes, name: str) -> Document:
        require_extra("markdown_it", "documents")
        file = DecodedText.of(content, name)
        blocks = list(_blocks(file.text, name))

        def write(translations: Sequence[Translated]) -> bytes:
            remaining = iter(translations)
            return file.spliced(
                (block.start, block.end, block.rewritten(list(islice(remaining, len(block.segments)))))
                for block in blocks
            )

        return Document([segment for block in blocks for segment in block.segments], write)


@cache
def _parser() -> Any:
    """Its inline tokens do not say where they lie, so those of no fixed width record their end."""
    from markdown_it import MarkdownIt, rules_inline

    def recording(rule: Callable[[Any, bool], bool]) -> Callable[[Any, bool], bool]:
        def recorded(state: Any, silent: bool) -> bool:
            count = len(state.tokens)
            if (matches := rule(state, silent)) and len(state.tokens) > count:
                state.tokens[-1].meta["end"] = state.pos
            return matches

        return recorded

    parser = MarkdownIt("commonmark", {"maxNesting": MAX_NESTING + 2}).enable(["table", "strikethrough"])
    for name in ("newline", "escape", "backticks", "link", "image", "autolink", "html_inline", "entity"):
        parser.inline.ruler.at(name, recording(getattr(rules_inline, name.removesuffix("s"))))
    return parser.disable(["text_join"])


def _blocks(text: str, name: str) -> Iterator[_Block]:
    starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    front = match[0] if (match := _FRONT_MATTER.match(text)) else ""
    references: dict[str, Any] = {}
    tokens: list[Any] = []
    _parser().block.parse("\n" * front.count("\n") + text[len(front) :], _parser(), references, tokens)
    done, line = 0, 0
    for before, token in zip([None, *tokens], tokens, strict=False):
        line = token.map[0] if token.map else line
        if token.level >= MAX_NESTING:
            raise UserError(f"{name}:{line + 1}: blocks are nested more than {MAX_NESTING} deep.")
        if (
            token.type == "html_block"
            and (start := text.find(token.content, starts[line], starts[token.map[1]])) >= 0
        ):
            with suppress(UserError):  # a blank line may cut an element in two
                page = HtmlText(token.content, name, line + 1)
                yield _Block(start, start + len(token.content), page.segments, page.rewritten)
        elif token.type == "inline" and token.content:
            is_cell = before is not None and before.tag in ("td", "th")
            content = token.content.replace("|", "\\|") if is_cell else token.content
            for part in filter(None, _OWN_LINE.split(content)):
                own = _Paragraph(text, part, max(done, starts[line]), f"{name}:{line + 1}", references)
                done, number = own.end, bisect_right(starts, own.start)
                yield _Block(own.start, done, [Segment(number, own.inline.text)], own.rewritten)


class _Paragraph:
    def __init__(
        self, text: str, content: str, earliest: int, place: str, references: dict[str, Any]
    ) -> None:
        """`content` lies in the text from `earliest` on, perhaps with a prefix before each line."""
        self._text, lines = text, [line.lstrip(" \t") for line in content.split("\n")]
        self._own_starts, self._starts = [0, *accumulate(len(line) + 1 for line in lines[:-1])], []
        for line in lines:
            self._starts.append(text.index(line, earliest))
            earliest = self._starts[-1] + len(line)
        self.start, self.end = self._starts[0], earliest
        self.inline: InlineText[_Source] = InlineText(place)
        self._plain = ""
        self._read(_parser().parseInline("\n".join(lines), references)[0].children)

    def rewritten(self, translations: Sequence[Translated]) -> str:
        if (new := translations[0].text) == self.inline.text:
            return self._text[self.start : self.end]
        parts = (self._escaped(own) if isinstance(own, str) else own.raw for own in self.inline.parts_of(new))
        return (
            _STARTS_BLOCK.sub(r"\1\\\2", "".join(parts))
            if not _STARTS_BLOCK.match(self._plain)
            else "".join(parts)
        )

    def _escaped(self, text: str) -> str:
        """What the source's text holds unescaped, such as the _ of a name, was no markup there."""
        return _SYNTAX.sub(lambda own: own[0] if own[0] in self._plain else "\\" + own[0], text)

    def _read(self, tokens: Sequence[Any]) -> None:
        done, labels = 0, []
        for index, token in enumerate(tokens):
            if (
                "auto" in (token.info, tokens[index - 1].info * (tokens[index - 1].nesting == 1))
                and token.nesting >= 0
            ):
                continue  # an autolink is taken whole, at its end
            width = len(token.content) if token.type == "text" else len(token.markup) or 1
            end = token.meta.get("end", done + width)
            source = _Source(self._text[self._in_text(done) : self._in_text(end)])
            if token.type == "text":
                self._add_text(token.content)
            elif token.type == "softbreak":
                self._add_text(" ")
            elif token.type in _WORDS or token.markup in _WORDS:
                self.inline.add_alone(source, "ph")
            elif token.nesting == 1:
                labels.append(end)
                self.inline.open(source)
            elif token.nesting == -1:
                label = self._text[self._in_text(labels.pop()) : self._in_text(done)]
                # A link whose text is its reference needs that reference spelt out.
                self.inline.close(_Source(f"][{label}]") if source.raw in ("]", "][]") else source)
            else:
                self.inline.add_alone(source)
            done = end

    def _add_text(self, text: str) -> None:
        for number, part in enumerate(_EXTENSION.split(text)):
            if number % 2:
                self.inline.add_alone(_Source(part))
            else:
                self.inline.add_text(part)
                self._plain += part

    def _in_text(self, offset: int) -> int:
        line = bisect_right(self._own_starts, offset) - 1
        return self._starts[line] + offset - self._own_starts[line]
