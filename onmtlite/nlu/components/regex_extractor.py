"""Entities from regular expressions and lookup tables."""

import logging
from typing import Any

from pydantic import Field

from onmtlite.nlu import kinds
from onmtlite.nlu.component import Arrays, DataPart, Json
from onmtlite.nlu.components.patterns import PatternOptions, Patterns
from onmtlite.nlu.components.tagging import add_entities
from onmtlite.nlu.message import Message
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData, listed
from onmtlite.registry import nlu_components

logger = logging.getLogger(__name__)


@nlu_components.register("RegexEntityExtractor")
class RegexEntityExtractor(kinds.EntityExtractor):
    class Options(kinds.EntityExtractor.Options, PatternOptions):
        case_sensitive: bool = Field(False, description="Whether case must match.")

    def uses(self) -> set[DataPart]:
        return self.options.data_parts()

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        self._patterns = Patterns.of(training_data, self.options, names=training_data.entities)
        if not self._patterns.finders:
            logger.warning(
                "%s will find nothing: no regex or lookup table has the name of an annotated entity.",
                self.name,
            )
        elif unused := self._names_in(training_data) - training_data.entities.keys():
            logger.warning(
                "%s does not seek %s, as no example has such an entity.", self.name, listed(unused)
            )

    def _names_in(self, data: TrainingData) -> set[str]:
        patterns = {"regexes": data.regex_features, "lookups": data.lookup_tables}
        return {pattern["name"] for part in self.uses() for pattern in patterns[part]}

    def process(self, message: Message, **context: Any) -> None:
        text = message.text
        found = sorted(
            {(*span, finder.name) for finder, spans in self._patterns.find(text) for span in spans}
        )
        entities = (
            {"entity": name, "start": start, "end": end, "value": text[start:end]}
            for start, end, name in found
        )
        add_entities(message, entities, self.name)

    def state(self) -> tuple[Json, Arrays]:
        return {"patterns": self._patterns.to_json()}, {}

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._patterns = Patterns(state["patterns"], self.options)
