"""XML for every format that is made of it. Nothing is fetched and no entity is expanded."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from lxml import etree

from onmtlite.errors import UserError
from onmtlite.io.files import read_bytes

Element = Any  # lxml has no types of its own

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


def local_name(element: Element) -> str:
    """Without its namespace; empty for a comment."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def children(element: Element, name: str) -> list[Element]:
    return [child for child in element if local_name(child) == name]


def parse_xml(content: bytes, name: str, roots: Collection[str]) -> Element:
    """The root, whose name is one of `roots`."""
    *_, root = _ended([content], name, roots)
    return root


def stream_elements(path: str, roots: Collection[str], names: Collection[str]) -> Iterator[Element]:
    """Those with one of these names. Each is dropped after use, so that memory stays flat."""
    for element in _ended(read_bytes(path, 1 << 16), path, roots):
        if local_name(element) in names:
            yield element
            element.clear()
            while element.getprevious() is not None:
                del element.getparent()[0]


def _ended(parts: Iterable[bytes], name: str, roots: Collection[str]) -> Iterator[Element]:
    # Without huge_tree, libxml2 refuses more than 256 levels, and 10 MB of text in one place.
    parser = etree.XMLPullParser(
        resolve_entities=False, no_network=True, load_dtd=False, huge_tree=False, strip_cdata=False
    )
    is_checked = False
    try:
        for part in parts:
            for start in range(0, len(part), 1 << 16):
                parser.feed(part[start : start + (1 << 16)])
                for error in parser.feed_error_log:
                    if error.type_name.endswith("UNDECLARED_ENTITY"):
                        raise UserError(f"{name}:{error.line}: {error.message}; write the character itself.")
                for _, element in parser.read_events():
                    if not is_checked:
                        _check_start(element.getroottree(), name, roots)
                        is_checked = True
                    yield element
        parser.close()
    except etree.XMLSyntaxError as error:
        problem = error.msg.split(", line ")[0].split(", use XML_PARSE_HUGE")[0].strip()
        raise UserError(f"{name}:{error.lineno or 1}: not well-formed XML: {problem}.") from None


def _check_start(tree: Any, name: str, roots: Collection[str]) -> None:
    root, declarations = tree.getroot(), tree.docinfo.internalDTD
    if declarations is not None and any(True for _ in declarations.iterentities()):
        raise UserError(f"{name}:1: declares entities, which are never expanded; write out their text.")
    if local_name(root) not in roots:
        expected = " or ".join(f"<{own}>" for own in roots)
        raise UserError(f"{name}:{root.sourceline}: starts with <{local_name(root)}>, and not {expected}.")
