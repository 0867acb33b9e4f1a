"""Entities marked in a line of text: `[Oslo](city)`, `[NYC](city:New York)`, and JSON in braces."""

import json
import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from onmtlite.errors import BadLine, suggestion
from onmtlite.nlu.formats.json_tree import StrictDecoder
from onmtlite.nlu.message import Entity

_KEYS = ("entity", "role", "group", "value")
_SPAN = re.compile(r"\[([^\[\]]+)\](?=[(\[{])")
_SHORT_LABEL = re.compile(r"\(([^():\[]*)(?::([^)]*))?\)")
_SHORT_NAME = re.compile(r"[^():\[]+")
_NEAR_MISS = re.compile(r'\]\s*+[({（]|\{\s*+"entity"|\[[^\[\]]*[)}][({]|】[(（]')
_DECODER = StrictDecoder()


def parse(line: str) -> tuple[str, list[Entity]]:
    """The text without its markup, and the entities in it."""
    parts: list[str] = []
    entities: list[Entity] = []
    length = position = 0
    while span := _SPAN.search(line, position):
        parts += [line[position : span.start()], span[1]]
        start = length + span.start() - position
        length = start + len(span[1])
        labels, position = _short_label(span) if line[span.end()] == "(" else _json_labels(span)
        entities += [{"start": start, "end": length, "value": span[1], **label} for label in labels]
    return "".join(parts) + line[position:], entities


def is_annotated(line: str) -> bool:
    return bool(_SPAN.search(line))


def near_miss(text: str) -> str | None:
    """What is left in parsed text of something that was probably meant as an annotation."""
    found = _NEAR_MISS.search(text)
    return text[max(0, found.start() - 15) : found.end() + 15] if found else None


def _short_label(span: re.Match[str]) -> tuple[list[dict[str, Any]], int]:
    label = _SHORT_LABEL.match(span.string, span.end())
    if not label:
        raise BadLine(f"the annotation of {span[0]} opens with ( but does not close with ).")
    return [{"entity": label[1], **({"value": label[2]} if label[2] else {})}], label.end()


def _json_labels(span: re.Match[str]) -> tuple[list[dict[str, Any]], int]:
    try:
        value, end = _DECODER.raw_decode(span.string, span.end())
    except (ValueError, RecursionError) as error:
        raise BadLine(
            f"the annotation of {span[0]} is not valid JSON ({getattr(error, 'msg', error)}). "
            f'Write {span[0]}{{"entity": "NAME"}}, or put a space after ] if this is plain text.'
        ) from None
    labels = value if isinstance(value, list) and value else [value]
    for label in labels:
        if not isinstance(label, dict) or "entity" not in label:
            raise BadLine(f'the annotation of {span[0]} needs "entity": "NAME".')
        for key in label.keys() - _KEYS:
            raise BadLine(f'the annotation of {span[0]} has the unknown key "{key}".{suggestion(key, _KEYS)}')
    return labels, end


def write(text: str, entities: Iterable[Entity]) -> str:
    """The entities are in order of their spans, and different spans do not overlap."""
    parts, position = [], 0
    for (start, end), same_span in groupby(entities, lambda entity: (entity["start"], entity["end"])):
        covered = text[start:end]
        labels = [
            {key: entity[key] for key in _KEYS if key in entity and (key, entity[key]) != ("value", covered)}
            for entity in same_span
        ]
        parts += [text[position:start], f"[{covered}]", _markup(labels)]
        position = end
    return "".join(parts) + text[position:]


def _markup(labels: list[dict[str, Any]]) -> str:
    if len(labels) == len(labels[0]) == 1 and _SHORT_NAME.fullmatch(labels[0]["entity"]):
        return f"({labels[0]['entity']})"
    return json.dumps(labels if len(labels) > 1 else labels[0], ensure_ascii=False)
