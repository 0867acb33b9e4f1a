"""gettext's PO files. Only the entries that get a translation are written anew."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import Any

from onmtlite import registry
from onmtlite.documents.formats.base import (
    DecodedText,
    Document,
    FileFormat,
    Segment,
    StoredPair,
    Translated,
    read_whole,
)
from onmtlite.errors import UserError, require_extra

logger = logging.getLogger(__name__)

_LINE = re.compile(r'\s*(?:#.*|(?:(msgctxt|msgid_plural|msgid|msgstr)(?:\[\d\])?\s+)?"(?:[^"\\]|\\.)*+"\s*|)')
_PLURALS = re.compile(r"nplurals\s*=\s*([1-9])\b")
_TWO_PLURALS = "nplurals=2; plural=(n != 1);"


@registry.formats.register("po")
class Po(FileFormat):
    suffixes = (".po", ".pot")

    def pairs(self, path: str) -> Iterator[StoredPair]:
        catalog = _PoCatalog(read_whole(path), path)
        for entry, lines in catalog.entries:
            forms = [entry.msgstr_plural[index] for index in sorted(entry.msgstr_plural)] or [entry.msgstr]
            # Later plural forms would give one source several targets.
            for source, target in zip(_sources(entry, len(forms))[:2], forms, strict=False):
                left_out = "untranslated" if not target.strip() else "fuzzy" * entry.fuzzy
                yield StoredPair(lines["msgid"] + 1, source, target, left_out)

    def parse(self, content: bytes, name: str) -> Document:
        catalog = _PoCatalog(content, name)
        segments, unfinished = [], []
        for entry, lines in catalog.entries:
            sources = _sources(entry, catalog.plurals or 2)
            old = [entry.msgstr_plural.get(index, entry.msgstr) for index in range(len(sources))]
            if not all(old):
                unfinished.append((entry, lines, old))
                segments += [
                    Segment(lines["msgid"] + 1, own) for own, has in zip(sources, old, strict=True) if not has
                ]

        def write(translations: Sequence[Translated]) -> bytes:
            remaining, edits = iter(translations), []
            for entry, lines, old in unfinished:
                new = list(islice(remaining, old.count("")))
                texts = (own.text for own in new)
                least_sure = min(new, key=lambda own: own.confidence or 0)
                edits += catalog.edits(entry, lines, [own or next(texts) for own in old], least_sure.note)
            if unfinished:
                edits[:0] = catalog.header_edits(any(entry.msgid_plural for entry, *_ in unfinished))
            return catalog.file.spliced(edits)

        return Document(segments, write, len(catalog.entries) - len(unfinished))


def _sources(entry: Any, forms: int) -> list[str]:
    """For each form of the translation. A language with one form uses it for any count."""
    if not entry.msgid_plural:
        return [entry.msgid]
    return [entry.msgid] * (forms > 1) + [entry.msgid_plural] * max(forms - 1, 1)


class _PoText(str):
    def splitlines(self, keepends: bool = False) -> list[str]:
        """polib calls this, and a string may hold U+2028, at which str's own would split."""
        return self.split("\n")


class _PoCatalog:
    """polib's entries, each with the indices of its lines."""

    def __init__(self, content: bytes, name: str) -> None:
        require_extra("polib", "documents")
        import polib

        self.file, self._name, self._escape = DecodedText.of(content, name), name, polib.escape
        self._lines = self.file.text.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines)]
        places = self._places()
        try:
            parsed = polib.pofile(_PoText(self.file.text + "\n"), encoding="utf-8")
        except OSError as error:
            line = "".join(re.findall(r"\(line (\d+)\)", str(error)))
            raise UserError(f"{name}:{line}: this line is out of place in a PO entry.") from None
        entries = [entry for entry in parsed if not entry.obsolete and entry.msgid]
        self._metadata = parsed.metadata
        self._header = next((own for own in places if self._is_empty(own) and "msgctxt" not in own), None)
        self.entries = list(zip(entries, (own for own in places if not self._is_empty(own)), strict=True))
        plurals = _PLURALS.search(parsed.metadata.get("Plural-Forms", ""))
        self.plurals = int(plurals[1]) if plurals else None

    def edits(
        self, entry: Any, lines: dict[str, int], forms: Sequence[str], note: str
    ) -> list[tuple[int, int, str]]:
        keywords = [f"msgstr[{index}]" for index in range(len(forms))] if entry.msgid_plural else ["msgstr"]
        strings = "\n".join(map(self._field, keywords, forms))
        comments = self._lines[lines["start"] : lines.get("msgctxt", lines["msgid"])]
        flags = ", ".join(dict.fromkeys(["fuzzy", *entry.flags]))
        comments = [
            *(own for own in comments if not own.lstrip().startswith("#,")),
            f"# {note}",
            f"#, {flags}",
        ]
        comments.sort(key=lambda own: ".:,|".find(own.strip()[1:2] or " "))  # gettext's order
        return [
            self._edit(lines["start"], lines.get("msgctxt", lines["msgid"]), "\n".join(comments)),
            self._edit(lines["msgstr"], lines["end"], strings),
        ]

    def header_edits(self, has_plurals: bool) -> list[tuple[int, int, str]]:
        """A template names neither its encoding nor its plural forms."""
        changes = {}
        if not self._metadata.get("Content-Type", "").lower().endswith("utf-8"):
            changes["Content-Type"] = "text/plain; charset=UTF-8"
        if has_plurals and not self.plurals:
            changes["Plural-Forms"] = _TWO_PLURALS
            logger.warning(
                "%s names no plural forms, so it gets English's two. msginit sets others.", self._name
            )
        if not changes:
            return []
        fields = "".join(f"{key}: {value}\n" for key, value in (self._metadata | changes).items())
        if not self._header:
            return [(0, 0, f'msgid ""\n{self._field("msgstr", fields)}\n\n')]
        return [self._edit(self._header["msgstr"], self._header["end"], self._field("msgstr", fields))]

    def _edit(self, first: int, end: int, text: str) -> tuple[int, int, str]:
        return self._starts[first], self._starts[end], text + "\n"

    def _field(self, keyword: str, text: str) -> str:
        lines = [f'"{self._escape(line)}"' for line in re.findall(r".*\n|.+", text)] or ['""']
        return f"{keyword} " + "\n".join(['""'] * (len(lines) > 1) + lines)

    def _is_empty(self, lines: dict[str, int]) -> bool:
        strings = self._lines[lines["msgid"] : lines.get("msgid_plural", lines["msgstr"])]
        return all(own[own.index('"') :].strip() == '""' for own in strings if '"' in own)

    def _places(self) -> list[dict[str, int]]:
        """For each entry, the first line of each keyword, and its "start" and "end".

        It also refuses what polib lets pass: a string without its closing quote, and an unfinished entry.
        """
        places: list[dict[str, int]] = []
        comments = 0  # where the run of comments above this line starts
        for index, line in enumerate(self._lines):
            if not (match := _LINE.fullmatch(line)):
                raise UserError(
                    f"{self._name}:{index + 1}: expected a comment, or a keyword and a quoted string."
                )
            if line.lstrip().startswith("#") and not line.lstrip().startswith("#~"):
                continue
            if match[1] in ("msgctxt", "msgid") and (not places or "msgid" in places[-1]):
                places.append({"start": comments})
            if places and (match[1] or line.lstrip().startswith('"')):
                places[-1].setdefault(match[1] or "start", index)
                places[-1]["end"] = index + 1
            if line.strip() or comments == index:
                comments = index + 1
        for lines in places:
            if not {"msgid", "msgstr"} <= lines.keys():
                raise UserError(f"{self._name}:{lines['end']}: the entry ends without its msgid and msgstr.")
        return places
