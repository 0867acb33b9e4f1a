"""Plain text, in which each line is a segment."""

from collections.abc import Sequence

from onmtlite import registry
from onmtlite.documents.formats.base import DecodedText, Document, FileFormat, Segment, Translated


@registry.formats.register("text")
class PlainText(FileFormat):
    suffixes = (".txt",)

    def parse(self, content: bytes, name: str) -> Document:
        file = DecodedText.of(content, name)
        lines = file.text.split("\n")
        segments = [Segment(number, line) for number, line in enumerate(lines, 1) if line.strip()]

        def write(translations: Sequence[Translated]) -> bytes:
            for segment, translation in zip(segments, translations, strict=True):
                lines[segment.line - 1] = translation.text
            return file.encode("\n".join(lines))

        return Document(segments, write)
