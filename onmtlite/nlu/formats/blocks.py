"""Training data as the named blocks of lines that YAML and Markdown are written in."""

import json
from dataclasses import dataclass, field
from typing import Any

from onmtlite.nlu.formats import annotations
from onmtlite.nlu.training_data import TrainingData


@dataclass
class DataBlock:
    kind: str
    name: str
    metadata: Any = None
    items: list[str] = field(default_factory=list)
    item_metadata: dict[int, Any] = field(default_factory=dict)  # by position


def blocks_of(data: TrainingData) -> list[DataBlock]:
    blocks: dict[tuple[str, str, str], DataBlock] = {}

    def block(kind: str, name: str, metadata: Any = None) -> DataBlock:
        key = (kind, name, json.dumps(metadata) if metadata else "")
        return blocks.setdefault(key, DataBlock(kind, name, metadata))

    for example in data.intent_examples:
        metadata = example.get("metadata", {})
        own = block("intent", example.full_intent or "", metadata.get("intent"))
        if metadata.get("example"):
            own.item_metadata[len(own.items)] = metadata["example"]
        own.items.append(annotations.write(example.text, example.get("entities", [])))
    for text, value in data.declared_synonyms.items():
        block("synonym", value).items.append(text)
    for regex in data.regex_features:
        block("regex", regex["name"]).items.append(regex["pattern"])
    for table in data.lookup_tables:
        block("lookup", table["name"]).items.extend(table["elements"])
    return list(blocks.values())
