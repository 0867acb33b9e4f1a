"""Terms and the translations that they must get, from a TSV, CSV or TBX file."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from locale import locale_alias
from pathlib import PurePath

from onmtlite.documents.formats.xml_reading import XML_LANG, Element, local_name, stream_elements
from onmtlite.documents.sentences import WORD, Range
from onmtlite.errors import UserError
from onmtlite.io.files import csv_rows, read_lines
from onmtlite.io.storage import file_name

logger = logging.getLogger(__name__)

MAX_TERM_WORDS = 20
_SOURCE_HEADINGS = {"source", "src", "term", "source term", "source_term"}
_REGION = re.compile(r"[-_]\w{2,4}$| \(.*\)$")
_NOT_TO_USE = ("deprecated", "superseded", "forbidden", "notRecommended")

_composed = partial(unicodedata.normalize, "NFC")


class Glossary:
    """A term matches whole words in any case, unless it is written in capitals. The longest match wins."""

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self._targets: dict[tuple[str, ...], tuple[str, ...]] = {}
        for source, target in entries:
            words = tuple(map(_composed, WORD.findall(source if source.isupper() else source.lower())))
            self._targets[words] = tuple(dict.fromkeys([*self._targets.get(words, ()), _composed(target)]))
        self._longest = max(map(len, self._targets), default=0)
        self._was_found = False

    def __len__(self) -> int:
        return len(self._targets)

    def find(self, text: str) -> Iterator[tuple[Range, tuple[str, ...]]]:
        """Each term's place, and its translations, of which any will do."""
        matches = list(WORD.finditer(text))
        written = tuple(_composed(match[0]) for match in matches)
        lower, first = tuple(map(str.lower, written)), 0
        while first < len(matches):
            for last in range(min(first + self._longest, len(matches)), first, -1):
                if targets := self._targets.get(written[first:last]) or self._targets.get(lower[first:last]):
                    self._was_found = True
                    yield (matches[first].start(), matches[last - 1].end()), targets
                    break
            first = last

    def warn_if_unused(self, name: str) -> None:
        """After a file is translated. Swapped columns show only in this way."""
        if not self._was_found:
            logger.warning(
                f"No term of the glossary occurs in {name}. If its columns or languages are the other way "
                "round, see -glossary_langs."
            )


def read_glossary(path: str, languages: Sequence[str] = ()) -> Glossary:
    """`languages` names the source's and the target's language in a TBX file, or columns in a table."""
    suffixes = [suffix.lower() for suffix in PurePath(file_name(path)).suffixes]
    entries: list[tuple[str, str]] = []
    for line, source, target in _tbx(path, languages) if ".tbx" in suffixes else _table(path, languages):
        if not (source and target):
            raise UserError(
                f"{path}:{line}: expected a term and its translation, separated by a tab or a comma."
                + " Remove any title above the terms." * (not entries)
            )
        if len(WORD.findall(source)) > MAX_TERM_WORDS:
            raise UserError(f"{path}:{line}: a term can have at most {MAX_TERM_WORDS} words.")
        entries.append((source, target))
    if not entries:
        raise UserError(f"{path} holds no terms.")
    logger.info("%s has %d terms; the first is %r, to be translated as %r.", path, len(entries), *entries[0])
    return Glossary(entries)


def _table(path: str, languages: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    lines = list(read_lines(path))
    filled = [line for line in lines if line.strip()][:100]
    separator = max("\t;,", key=lambda own: sum(own in line for line in filled))
    rows = [
        (line, [" ".join(cell.split()) for cell in row]) for line, row in csv_rows(lines, path, separator)
    ]
    rows = [(line, row) for line, row in rows if any(row)]
    headings = [cell.lower() for cell in rows[0][1]] if rows else []
    columns = [0, 1]
    if languages:
        if absent := [name for name in languages if name.lower() not in headings]:
            raise UserError(f"{path} has no column {absent[0]}; its first row is {', '.join(headings)}.")
        columns = [headings.index(name.lower()) for name in languages]
    elif _SOURCE_HEADINGS.intersection(headings[1:]) and "target" in headings:
        columns = [
            next(at for at, own in enumerate(headings) if own in _SOURCE_HEADINGS),
            headings.index("target"),
        ]
    has_headings = languages or (headings[1:] and _are_headings(*(headings[own] for own in columns)))
    for line, row in rows[1:] if has_headings else rows:
        source, target = (row[column] if column < len(row) else "" for column in columns)
        yield line, source, target


def _are_headings(source: str, target: str) -> bool:
    """As `source, target`, or two languages, as `en, de-AT` and `English, German` are."""
    if source in _SOURCE_HEADINGS:
        return target.startswith(("target", "tgt", "translation"))
    locales = [locale_alias.get(_REGION.sub("", own), "").partition("_")[0] for own in (source, target)]
    return all(locales) and locales[0] != locales[1]


def _tbx(path: str, languages: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    concepts, declared = [], ""
    for entry in stream_elements(path, ["martif", "tbx"], ["termEntry", "conceptEntry"]):
        declared = entry.getroottree().getroot().get(XML_LANG, "").lower()
        sections = [own for own in entry if local_name(own) in ("langSet", "langSec")]
        concepts.append((entry.sourceline, {own.get(XML_LANG, "").lower(): _terms(own) for own in sections}))
    present = list(dict.fromkeys(language for _, terms in concepts for language in terms))

    def variants(language: str) -> list[str]:
        return [own for own in present if language.lower() in (own, own.partition("-")[0])]

    if languages:
        sources, targets = map(variants, languages)
    else:  # the file's own language is the source's
        sources = variants(declared.partition("-")[0])
        targets = [own for own in present if own not in sources] if len(present) == 2 else []
    if concepts and not (sources and targets):
        raise UserError(f"{path} has the languages {', '.join(present)}; choose two with -glossary_langs.")
    for line, terms in concepts:
        for source in (term for language in sources for term, _ in terms.get(language, ())):
            wanted = (
                term for language in targets for term, is_usable in terms.get(language, ()) if is_usable
            )
            yield from ((line, source, target) for target in wanted)


def _terms(section: Element) -> list[tuple[str, bool]]:
    """Each with whether it may be used."""
    terms = []
    for term in (own for own in section.iter() if local_name(own) == "term"):
        notes = [own.text or "" for own in term.getparent() if local_name(own) == "termNote"]
        if text := " ".join("".join(term.itertext()).split()):
            terms.append((text, not any(note.startswith(_NOT_TO_USE) for note in notes)))
    return terms
