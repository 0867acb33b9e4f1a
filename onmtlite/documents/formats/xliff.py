"""XLIFF 1.2 and 2."""

import codecs
import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

from lxml import etree

from onmtlite import registry
from onmtlite.documents.formats.base import Document, FileFormat, Segment, StoredPair, Translated
from onmtlite.documents.formats.inline import InlineText
from onmtlite.documents.formats.xml_reading import Element, children, local_name, parse_xml, stream_elements
from onmtlite.errors import UserError

_UNITS = ("trans-unit", "unit")
_PAIRED = ("g", "pc", "mrk", "hi")  # what these hold is text; what others hold is code
_UNFINISHED = re.compile(r"new|initial|needs-.*")
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_DECLARATION = re.compile(rb"(?:\xef\xbb\xbf)?(?:<\?xml[^>]*>\s*)?")
_FOR_REVIEW = "onmtlite:needs-review"


class _Inline(NamedTuple):
    element: Element
    step: int  # into the element (1), past it (0), or out of it (-1)


@registry.formats.register("xliff")
class Xliff(FileFormat):
    suffixes = (".xlf", ".xliff")

    def pairs(self, path: str) -> Iterator[StoredPair]:
        for unit in stream_elements(path, ["xliff"], _UNITS):
            for holder, source, target in _entries(unit, path):
                text = "" if target is None else segment_text(target, path)
                left_out = "untranslated" if not text.strip() else "fuzzy" * _is_unfinished(holder, target)
                yield StoredPair(source.sourceline, segment_text(source, path), text, left_out)

    def parse(self, content: bytes, name: str) -> Document:
        root = parse_xml(content, name, ["xliff"])
        units = [element for element in root.iter() if local_name(element) in _UNITS]
        entries = [entry for unit in units for entry in _entries(unit, name)]
        holders = [holder for holder, source, target in entries if _is_untranslated(holder, source, target)]
        sources = [_source_of(holder) for holder in holders]
        inlines = [_inline_text(source, name) for source in sources]

        def write(translations: Sequence[Translated]) -> bytes:
            for holder, inline, translation in zip(holders, inlines, translations, strict=True):
                _mark_for_review(holder, _new_target(holder, inline, translation.text), translation)
            return _serialised(root, content)

        segments = [
            Segment(own.sourceline, inline.text) for own, inline in zip(sources, inlines, strict=True)
        ]
        return Document(segments, write, len(entries) - len(holders))


def segment_text(element: Element, name: str) -> str:
    """Of an element with the inline markup of XLIFF or TMX."""
    return _inline_text(element, name).text


def _inline_text(element: Element, name: str) -> InlineText[_Inline]:
    inline: InlineText[_Inline] = InlineText(f"{name}:{element.sourceline}")

    def add_content(parent: Element) -> None:
        inline.add_text(parent.text or "")
        for child in parent:
            kind = local_name(child)
            if kind in _PAIRED and child.get("translate") != "no" and child.get("mtype") != "protected":
                inline.open(_Inline(child, 1))
                add_content(child)
                inline.close(_Inline(child, -1))
            else:
                inline.add_alone(
                    _Inline(child, 0), "ph" if kind in _PAIRED else "x" if kind in ("x", "ph") else "bx"
                )
            inline.add_text(child.tail or "")

    add_content(element)
    return inline


def _entries(unit: Element, name: str) -> Iterator[tuple[Element, Element, Element | None]]:
    """What holds a source, the source, and its target."""
    switches = (own.get("translate") for own in (unit, *unit.iterancestors()))
    if next(filter(None, switches), "yes") == "no":
        return
    for holder in children(unit, "segment") if local_name(unit) == "unit" else [unit]:
        if not (sources := children(holder, "source")):
            raise UserError(f"{name}:{holder.sourceline}: <{local_name(holder)}> has no <source>.")
        if _has_content(sources[0]):
            yield holder, sources[0], next(iter(children(holder, "target")), None)


def _source_of(holder: Element) -> Element:
    """A target follows the segments of <seg-source>, where there is one."""
    return (children(holder, "seg-source") or children(holder, "source"))[0]


def _has_content(element: Element | None) -> bool:
    return element is not None and bool("".join(element.itertext()).strip() or len(element))


def _is_unfinished(holder: Element, target: Element) -> bool:
    state = target.get("state") or holder.get("state") or ""
    return bool(_UNFINISHED.fullmatch(state)) or holder.get("subState") == _FOR_REVIEW


def _is_untranslated(holder: Element, source: Element, target: Element | None) -> bool:
    """Tools often fill a new target with a copy of its source."""
    if target is None or not _has_content(target):
        return True
    text = "".join(target.itertext())
    is_new = (target.get("state") or holder.get("state")) in ("new", "needs-translation", "initial")
    return not text.strip() or (is_new and text == "".join(source.itertext()))


def _new_target(holder: Element, inline: InlineText[_Inline], text: str) -> Element:
    target = next(iter(children(holder, "target")), None)
    if target is None:
        target = _add_after(_source_of(holder), "target")
    target.text, target[:] = None, []
    parent = target
    for part in inline.parts_of(_NOT_XML.sub("", text)):
        if isinstance(part, str) and len(parent):
            parent[-1].tail = (parent[-1].tail or "") + part
        elif isinstance(part, str):
            parent.text = (parent.text or "") + part
        elif part.step == 0:
            parent.append(deepcopy(part.element))
            parent[-1].tail = None
        elif part.step == 1:
            parent = etree.SubElement(parent, part.element.tag, part.element.attrib)
        else:
            parent = parent.getparent()
    return target


def _mark_for_review(holder: Element, target: Element, translation: Translated) -> None:
    if local_name(holder) == "trans-unit":
        target.attrib.update({"state": "needs-review-translation", "state-qualifier": "mt-suggestion"})
        note = _add_after(target, "note")
        note.set("from", "onmtlite")
    else:
        holder.attrib.update({"state": "translated", "subState": _FOR_REVIEW})
        unit = holder.getparent()
        if not children(unit, "notes"):
            first = next(own for own in unit if local_name(own) in ("originalData", "segment", "ignorable"))
            first.addprevious(unit.makeelement(_beside(unit, "notes")))
            first.getprevious().tail = _indentation(first.getprevious())
        note = etree.SubElement(children(unit, "notes")[0], _beside(unit, "note"), category="onmtlite")
    note.text = translation.note


def _add_after(sibling: Element, name: str) -> Element:
    """On a line of its own, if its sibling is."""
    element = sibling.makeelement(_beside(sibling, name))
    tail, sibling.tail = sibling.tail, None
    sibling.addnext(element)
    sibling.tail, element.tail = _indentation(sibling), tail
    return element


def _indentation(element: Element) -> str | None:
    previous = element.getprevious()
    return element.getparent().text if previous is None else previous.tail


def _beside(element: Element, name: str) -> str:
    """The name in the element's namespace."""
    return element.tag.removesuffix(local_name(element)) + name


def _serialised(root: Element, original: bytes) -> bytes:
    """In the original's encoding, and with its declaration and line ends."""
    tree = root.getroottree()
    if original.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return etree.tostring(tree, encoding="UTF-16", xml_declaration=True)
    body = etree.tostring(tree, encoding=tree.docinfo.encoding, xml_declaration=False)
    declaration = _DECLARATION.match(original)
    assert declaration
    body = body.replace(b"\n", b"\r\n") if b"\r\n" in original else body
    return declaration[0] + body + original[len(original.rstrip()) :]
