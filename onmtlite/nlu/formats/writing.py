"""Writing data files that are known to read back."""

import json
import logging
from collections.abc import Callable
from pathlib import Path

from onmtlite.errors import UserError
from onmtlite.nlu.formats import json_format, markdown_format, tables, yaml_format
from onmtlite.nlu.formats.collector import Collector
from onmtlite.nlu.formats.reading import READERS, PathLike, suffix_format
from onmtlite.nlu.formats.text import decode, write_text
from onmtlite.nlu.training_data import TrainingData

logger = logging.getLogger(__name__)

SUFFIXES = {"yaml": ".yml", "json": ".json", "md": ".md", "csv": ".csv"}
_WRITERS: dict[str, Callable[[TrainingData], str]] = {
    "yaml": yaml_format.write,
    "json": json_format.write,
    "md": markdown_format.write,
    "csv": tables.write,
}


def write_data(data: TrainingData, path: PathLike, format: str | None = None) -> None:
    """`format` is `yaml`, `json`, `md` or `csv`, by default after the suffix."""
    format = format or suffix_format(path) or "yaml"
    if format not in _WRITERS or Path(path).suffix.lower() in (".tsv", ".xlsx", ".zip"):
        raise UserError(f"Cannot write {path}: the formats are {', '.join(SUFFIXES.values())}.")
    write_text(str(path), render(data, format))
    if data.responses and format != "yaml":
        logger.warning("%s lacks the responses, which only YAML holds.", path)
    if format in ("md", "csv") and any(example.get("metadata") for example in data.training_examples):
        logger.warning("%s lacks the metadata, which only YAML and JSON hold.", path)
    if format == "csv" and (data.declared_synonyms or data.regex_features or data.lookup_tables):
        logger.warning("%s lacks the synonyms, regexes and lookup tables, as CSV holds only examples.", path)


def render(data: TrainingData, format: str) -> str:
    text = _WRITERS[format](data)
    if format == "json":
        return text
    # Annotations have no escapes and cannot overlap, so some examples have no spelling.
    collector = Collector(strict=True, opens_files=False, quiet=True)
    advice = f"cannot be written in the format {format}; JSON can hold it"
    try:
        READERS[format](decode([text.encode()], "line"), "line", collector)
    except UserError as error:
        raise UserError(f"Some of the data {advice}. It would fail at {error}") from None
    kept = _contents(collector.data())
    for content, place in _contents(
        TrainingData(data.training_examples) if format == "csv" else data
    ).items():
        if content not in kept:
            raise UserError(f"{place}{': ' if place else ''}{' '.join(content)} {advice}.")
    return text


def _contents(data: TrainingData) -> dict[tuple[str, ...], str]:
    """Each thing in the data, with its place if that is known."""
    found: dict[tuple[str, ...], str] = {}
    for example in data.training_examples:
        fields = json_format.example_as_json(example)
        fields.pop("metadata", None)
        found["the example", json.dumps(fields, ensure_ascii=False, sort_keys=True)] = example.place
    found |= {("the synonym", text, "of", value): "" for text, value in data.declared_synonyms.items()}
    found |= {("the regex", regex["pattern"], "of", regex["name"]): "" for regex in data.regex_features}
    for table in data.lookup_tables:
        found |= {("the entry", entry, "of", table["name"]): "" for entry in table["elements"]}
    return found
