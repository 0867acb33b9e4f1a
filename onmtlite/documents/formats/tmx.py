"""TMX, in which translation tools exchange their memories."""

from collections.abc import Iterator

from onmtlite import registry
from onmtlite.documents.formats.base import FileFormat, Record
from onmtlite.documents.formats.xliff import segment_text
from onmtlite.documents.formats.xml_reading import XML_LANG, children, local_name, stream_elements
from onmtlite.errors import UserError


@registry.formats.register("tmx")
class Tmx(FileFormat):
    suffixes = (".tmx",)
    has_languages = True

    def records(self, path: str, encoding: str) -> Iterator[Record]:
        source_language = ""
        spellings: dict[str, str] = {}  # tools disagree on the case of a language's code
        for element in stream_elements(path, ["tmx"], ["header", "tu"]):
            if local_name(element) == "header":
                source_language = element.get("srclang", "")
                continue
            texts: dict[str, str] = {}
            for variant in children(element, "tuv"):
                language, segments = variant.get(XML_LANG) or variant.get("lang"), children(variant, "seg")
                if not (language and segments):
                    raise UserError(f"{path}:{variant.sourceline}: <tuv> needs an xml:lang and a <seg>.")
                texts.setdefault(
                    spellings.setdefault(language.lower(), language), segment_text(segments[0], path)
                )
            first = spellings.get(element.get("srclang", source_language).lower())
            yield Record(element.sourceline, dict(sorted(texts.items(), key=lambda own: own[0] != first)))
