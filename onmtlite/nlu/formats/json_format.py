"""Rasa's JSON: lists under `rasa_nlu_data`."""

import json
from typing import Any

from onmtlite.errors import suggestion
from onmtlite.nlu.formats import json_tree
from onmtlite.nlu.formats.collector import Collector
from onmtlite.nlu.formats.json_tree import JsonObject
from onmtlite.nlu.message import Message
from onmtlite.nlu.training_data import TrainingData

_ROOT = "rasa_nlu_data"
_EXAMPLES = ("common_examples", "intent_examples", "entity_examples")  # the last two are Rasa 0.x's
_LISTS = (*_EXAMPLES, "entity_synonyms", "regex_features", "lookup_tables")


def mentions_root(text: str) -> bool:
    return f'"{_ROOT}"' in text


def read(text: str, file: str, collector: Collector) -> None:
    # Other programs' files are not parsed at all, as they may be JSON lines.
    root = json_tree.parse(text, file) if mentions_root(text) else None
    if not isinstance(root, JsonObject) or _ROOT not in root:
        collector.warn(f"{file}:1", f'the file is skipped, as it has no "{_ROOT}".')
        return
    lists: JsonObject = root.field(_ROOT, dict)
    for key in lists.keys() - _LISTS:
        raise lists.error(f'"{_ROOT}" has no list "{key}".{suggestion(key, _LISTS)}')
    for key in _EXAMPLES:
        for example in lists.each(key, dict):
            _read_example(example, collector)
    for synonym in lists.each("entity_synonyms", dict):
        for spelling in filter(None, map(str.strip, synonym.each("synonyms", str))):
            collector.add_synonym(synonym.place, spelling, _name(synonym, "value"))
    for regex in lists.each("regex_features", dict):
        collector.add_regex(regex.place, _name(regex, "name"), regex.field("pattern", str))
    for table in lists.each("lookup_tables", dict):
        if isinstance(path := table.get("elements"), str):
            collector.add_lookup_file(table.place, _name(table, "name"), path)
        else:
            collector.add_lookup(table.place, _name(table, "name"), table.each("elements", str))


def _name(record: JsonObject, key: str) -> str:
    if not (name := record.field(key, str).strip()):
        raise record.error(f'"{key}" is empty.')
    return name


def _read_example(example: JsonObject, collector: Collector) -> None:
    entities = [
        entity | {"start": entity.field("start", int), "end": entity.field("end", int)}
        for entity in example.each("entities", dict)
    ]
    metadata = json.loads(json.dumps(example.field("metadata", dict, {})))  # as plain dicts
    if metadata.keys() - {"intent", "example"}:
        metadata = {"example": metadata}
    metadata = {level: value for level, value in metadata.items() if value}
    intent = example.field("intent", str, "").strip()
    collector.add_example(example.place, example.field("text", str), intent, entities, metadata)


def example_as_json(example: Message) -> dict[str, Any]:
    fields = {"intent": example.full_intent} | {key: example.get(key) for key in ("entities", "metadata")}
    return {"text": example.text} | {key: value for key, value in fields.items() if value}


def as_json(data: TrainingData) -> dict[str, list[Any]]:
    """All but the responses, which the format has no place for."""
    spellings: dict[str, list[str]] = {}
    for text, value in data.declared_synonyms.items():
        spellings.setdefault(value, []).append(text)
    return {
        "common_examples": [example_as_json(example) for example in data.training_examples],
        "entity_synonyms": [{"value": value, "synonyms": texts} for value, texts in spellings.items()],
        "regex_features": data.regex_features,
        "lookup_tables": data.lookup_tables,
    }


def write(data: TrainingData) -> str:
    return json.dumps({_ROOT: as_json(data)}, ensure_ascii=False, indent=2) + "\n"
