"""HTML. Whatever lies outside the translated text stays byte for byte."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html.parser import HTMLParser
from itertools import accumulate, groupby, pairwise

from onmtlite import registry
from onmtlite.documents.formats.base import DecodedText, Document, FileFormat, Segment, Translated
from onmtlite.documents.formats.inline import InlineText
from onmtlite.documents.spans import pair_tags
from onmtlite.errors import UserError

_INLINE = {
    "a", "abbr", "b", "bdi", "bdo", "big", "br", "cite", "code", "data", "del", "dfn", "em", "font", "i",
    "img", "ins", "kbd", "mark", "math", "q", "s", "samp", "small", "span", "strike", "strong", "sub", "sup",
    "svg", "time", "tt", "u", "var", "wbr",
}  # fmt: skip
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
_NOT_TEXT = {"code", "kbd", "math", "pre", "samp", "script", "style", "svg", "textarea", "tt", "var"}
_TEXT_ATTRIBUTES = {"alt", "aria-label", "placeholder", "title"}
_ATTRIBUTE = re.compile(r"""\s([^\s=]+)\s*=\s*("[^"]*"|'[^']*'|[^\s>]+)""")
_SPACE = re.compile(r"[ \t\n\f]+")
_OTHER_CHARSET = re.compile(r"""<meta[^<>]*charset\s*=\s*+["']?+(?!utf-?8)""", re.IGNORECASE)


@registry.formats.register("html")
class Html(FileFormat):
    suffixes = (".html", ".htm", ".xhtml")

    def parse(self, content: bytes, name: str) -> Document:
        file = DecodedText.of(content, name)
        page = HtmlText(file.text, name)
        return Document(page.segments, lambda translations: file.encode(page.rewritten(translations)))


@dataclass(eq=False)
class _Token:
    kind: str  # "text", "tag", "kept" for an element that is not translated, or "other"
    name: str
    line: int
    start: int
    raw: str = ""


class HtmlText:
    """A page, or a part of one that starts at this line."""

    def __init__(self, text: str, name: str, first_line: int = 1) -> None:
        self._name, self._tokens = name, _Tokenizer(text, name, first_line).tokens
        self._encoding = "ascii" if _OTHER_CHARSET.search(text) else "utf-8"
        self._attributes = [
            (token, match)
            for token in self._tokens
            for match in _ATTRIBUTE.finditer(token.raw if token.kind == "tag" else "")
            if match[1].lower() in _TEXT_ATTRIBUTES and _value(match).strip()
        ]
        self._runs = [(run, self._inline_text(run)) for run in _runs(self._tokens)]
        self.segments = [Segment(token.line, _value(match)) for token, match in self._attributes]
        self.segments += [Segment(run[0].line, inline.text) for run, inline in self._runs]

    def rewritten(self, translations: Sequence[Translated]) -> str:
        raws, count = {token: token.raw for token in self._tokens}, len(self._attributes)
        for (token, match), new in reversed(list(zip(self._attributes, translations, strict=False))):
            if new.text != _value(match):
                value = self._escaped(new.text).replace('"', "&quot;")
                raws[token] = f'{raws[token][: match.start(2)]}"{value}"{raws[token][match.end(2) :]}'
        for (run, inline), new in zip(self._runs, translations[count:], strict=True):
            if new.text != inline.text:
                parts = (
                    self._escaped(own) if isinstance(own, str) else raws[own]
                    for own in inline.parts_of(new.text)
                )
                before, after = _margins("".join(token.raw for token in run))
                text = before + "".join(parts).strip(" ") + after
                raws.update(dict.fromkeys(run, "") | {run[0]: text})
        return "".join(raws.values())

    def _escaped(self, text: str) -> str:
        return html.escape(text, quote=False).encode(self._encoding, "xmlcharrefreplace").decode()

    def _inline_text(self, run: Sequence[_Token]) -> InlineText[_Token]:
        inline: InlineText[_Token] = InlineText(f"{self._name}:{run[0].line}")
        pairs = pair_tags([token.raw if token.kind == "tag" else "" for token in run])
        closing = set(pairs.values())
        for index, token in enumerate(run):
            if token.kind == "text":
                inline.add_text(_SPACE.sub(" ", html.unescape(token.raw)))
            elif index in pairs:
                inline.open(token)
            elif index in closing:
                inline.close(token)
            else:
                inline.add_alone(token, "ph" if token.kind == "kept" else "bx")
        return inline


def _value(attribute: re.Match[str]) -> str:
    quoted = attribute[2]
    return _SPACE.sub(" ", html.unescape(quoted[1:-1] if quoted[0] in "\"'" else quoted))


def _margins(text: str) -> tuple[str, str]:
    return text[: len(text) - len(text.lstrip(" \t\n"))], text[len(text.rstrip(" \t\n")) :]


def _runs(tokens: Sequence[_Token]) -> Iterator[list[_Token]]:
    """Of text and inline elements. Outside any pair of tags, a line break or a row of links is cut apart."""
    for is_inline, group in groupby(tokens, lambda own: own.kind == "text" or own.name in _INLINE):
        run = list(group) if is_inline else []
        pairs = pair_tags([token.raw if token.kind == "tag" else "" for token in run])
        has_prose, cuts, index = False, [0], 0
        links = []
        while index < len(run):
            token, index = run[index], pairs.get(index, index) + 1
            has_prose |= token.kind == "text" and any(map(str.isalpha, html.unescape(token.raw)))
            cuts += [index] * (token.name == "br")
            links += [index] * (token.name == "a")
        cuts = sorted([*cuts, *([] if has_prose else links), len(run)])
        for start, end in pairwise(cuts):
            if any(token.kind == "text" and token.raw.strip() for token in run[start:end]):
                yield run[start:end]


class _Tokenizer(HTMLParser):
    def __init__(self, text: str, name: str, first_line: int) -> None:
        super().__init__()
        self.tokens = [_Token("other", "", first_line, 0)]
        self._lines_before = first_line - 1
        self._starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self._depth = 0  # of the element that is not translated
        try:
            self.feed(text)
            if self.rawdata.startswith("<") and not self._depth:
                raise AssertionError("a tag or a comment starts here and never ends")
            self.close()
        except AssertionError as error:  # html.parser's own way to refuse
            raise UserError(f"{name}:{self._lines_before + self.getpos()[0]}: {error}.") from None
        if self._depth:
            raise UserError(f"{name}:{self.tokens[-1].line}: <{self.tokens[-1].name}> is never closed.")
        for token, end in zip(self.tokens, [*(own.start for own in self.tokens[1:]), len(text)], strict=True):
            token.raw = text[token.start : end]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._depth:
            self._depth += tag == self.tokens[-1].name
            return
        values = dict(attrs)
        is_kept = (
            tag in _NOT_TEXT
            or values.get("translate") == "no"
            or "notranslate" in (values.get("class") or "").split()
        )
        is_kept = is_kept and tag != "html"  # there it only tells browsers not to offer a translation
        self._add("kept" if is_kept else "tag", tag)
        self._depth = int(is_kept and tag not in _VOID)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add("tag", tag)

    def handle_endtag(self, tag: str) -> None:
        if self._depth:
            self._depth -= tag == self.tokens[-1].name
        else:
            self._add("tag", tag)

    def handle_data(self, data: str) -> None:
        if self.tokens[-1].kind != "text":
            self._add("text")

    def handle_comment(self, data: str) -> None:
        self._add("other")

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

    def _add(self, kind: str, name: str = "") -> None:
        if not self._depth:
            line, column = self.getpos()
            self.tokens.append(_Token(kind, name, self._lines_before + line, self._starts[line - 1] + column))
