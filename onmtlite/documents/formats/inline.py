"""Inline markup of any format as the tags of a segment, and back."""

import re
from collections.abc import Iterator
from typing import Generic, TypeVar

from onmtlite.documents.formats.base import MAX_NESTING
from onmtlite.errors import UserError

Markup = TypeVar("Markup")

_TAG = re.compile(r'(<g id="\d+">|</g>|<(?:x|bx|ph) id="\d+"/>)')


class InlineText(Generic[Markup]):
    """Builds a segment in which <g> is a pair, <ph/> stands for a word, and <bx/> and <x/> stand alone."""

    def __init__(self, place: str) -> None:
        self._place = place
        self._parts: list[str] = []
        self._markup: dict[str, Markup | str] = {}  # by tag
        self._closing: dict[str, Markup] = {}  # by the opening tag
        self._unclosed: list[int] = []  # places in `_parts`

    def add_text(self, text: str) -> None:
        for number, part in enumerate(_TAG.split(text)):
            if number % 2:  # text that spells one of our tags
                self.add_alone(part, "ph")
            else:
                self._parts.append(part)

    def add_alone(self, markup: Markup | str, name: str = "bx") -> None:
        self._add(f'<{name} id="{len(self._markup) + 1}"/>', markup)

    def open(self, markup: Markup) -> None:
        if len(self._unclosed) == MAX_NESTING:
            raise UserError(f"{self._place}: markup is nested more than {MAX_NESTING} deep.")
        self._unclosed.append(len(self._parts))
        self._add(f'<g id="{len(self._markup) + 1}">', markup)

    def close(self, markup: Markup) -> None:
        self._closing[self._parts[self._unclosed.pop()]] = markup
        self._parts.append("</g>")

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def parts_of(self, translation: str) -> Iterator[Markup | str]:
        """Its text, and the markup that each of its tags stands for."""
        unclosed, unused = list[str](), dict(self._markup)
        for number, part in enumerate(_TAG.split(translation)):
            if number % 2 == 0:
                yield part
            elif part == "</g>" and unclosed:
                yield self._closing[unclosed.pop()]
            elif part in unused:
                unclosed += [part] * (part in self._closing)
                yield unused.pop(part)
            else:
                raise UserError(f"{self._place}: the translation has a tag too many, {part}.")
        if unused or unclosed:
            raise UserError(f"{self._place}: the translation lacks some of the segment's tags.")

    def _add(self, tag: str, markup: Markup | str) -> None:
        self._markup[tag] = markup
        self._parts.append(tag)
