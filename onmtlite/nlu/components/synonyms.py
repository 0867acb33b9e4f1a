"""Replacing an entity's value with the one that its synonyms stand for."""

import logging
from collections import ChainMap
from typing import Any

from onmtlite.nlu.component import Arrays, Component, DataPart, Json
from onmtlite.nlu.message import Message
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components

logger = logging.getLogger(__name__)

Values = dict[str, Any]  # by text in lower case


@nlu_components.register("EntitySynonymMapper")
class EntitySynonymMapper(Component):
    """A synonym block holds for every entity type. What an annotation says holds for its own type."""

    def uses(self) -> set[DataPart]:
        return {"synonyms"}

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        self._shared: Values = {}
        self._by_type: dict[str, Values] = {}
        for text, value in training_data.declared_synonyms.items():
            _add(self._shared, text, value)
        for value in training_data.declared_synonyms.values():  # `new york` becomes `New York`, as `nyc` does
            self._shared.setdefault(str(value).lower(), value)

        spellings = []
        for example in training_data.entity_examples:
            for entity in example.get("entities"):
                values = self._by_type.setdefault(entity["entity"], {})
                covered = example.text[entity["start"] : entity["end"]]
                if (value := entity.get("value", covered)) != covered:
                    _add(values, covered, value)
                spellings.append((value == covered, values, value))
        # `oslo` becomes the `Oslo` of an example. A value that was spelt out wins over a mere text.
        for _, values, value in sorted(spellings, key=lambda spelling: spelling[0]):
            if (key := str(value).lower()) not in self._shared:
                values.setdefault(key, value)

    def process(self, message: Message, **context: Any) -> None:
        for entity in message.get("entities") or ():
            values = ChainMap(self._by_type.get(entity.get("entity"), {}), self._shared)
            if (key := str(entity.get("value")).lower()) in values:
                entity["value"] = values[key]
                entity["processors"] = [*entity.get("processors", ()), self.name]

    def state(self) -> tuple[Json, Arrays]:
        return {"values": self._shared, "by_type": self._by_type}, {}

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._shared, self._by_type = dict(state["values"]), dict(state.get("by_type", {}))


def _add(values: Values, text: str, value: Any) -> None:
    if (earlier := values.get(text.lower(), value)) != value:
        logger.warning("%r is a synonym of both %r and %r; the latter is used.", text, earlier, value)
    values[text.lower()] = value
