"""File formats. One gives pairs to train on, or a document to translate, or both."""

from onmtlite.documents.formats.base import (
    Document,
    FileFormat,
    Record,
    Segment,
    StoredPair,
    Translated,
    format_of,
    translate_document,
)

__all__ = [
    "Document",
    "FileFormat",
    "Record",
    "Segment",
    "StoredPair",
    "Translated",
    "format_of",
    "translate_document",
]
