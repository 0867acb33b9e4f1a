"""Replacing an entity's value with the one that its synonyms stand for."""

import logging
from typing import Any

from onmtlite.nlu.component import Arrays, Component, DataPart, Json
from onmtlite.nlu.message import Message
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components

logger = logging.getLogger(__name__)


@nlu_components.register("EntitySynonymMapper")
class EntitySynonymMapper(Component):
    def uses(self) -> set[DataPart]:
        return {"synonyms"}

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        pairs: list[tuple[str, Any]] = list(training_data.entity_synonyms.items())
        for example in training_data.entity_examples:
            for entity in example.get("entities"):
                covered = example.text[entity["start"] : entity["end"]]
                if entity.get("value", covered) != covered and covered not in training_data.entity_synonyms:
                    pairs.append((covered, entity["value"]))
        self._values: dict[str, Any] = {}
        for text, value in pairs:
            if (earlier := self._values.get(text.lower(), value)) != value:
                logger.warning("%r is a synonym of both %r and %r; the latter is used.", text, earlier, value)
            self._values[text.lower()] = value
        annotated = [own.get("value") for one in training_data.entity_examples for own in one.get("entities")]
        # So that `new york` becomes `New York`, as `nyc` does, and `oslo` the `Oslo` of an example.
        for value in (*(value for _, value in pairs), *(own for own in annotated if isinstance(own, str))):
            self._values.setdefault(str(value).lower(), value)

    def process(self, message: Message, **context: Any) -> None:
        for entity in message.get("entities") or ():
            if (key := str(entity.get("value")).lower()) in self._values:
                entity["value"] = self._values[key]
                entity["processors"] = [*entity.get("processors", ()), self.name]

    def state(self) -> tuple[Json, Arrays]:
        return {"values": self._values}, {}

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._values = dict(state["values"])
