"""Intents from examples that are taken as keywords."""

import logging
from typing import Any

from pydantic import Field

from onmtlite.nlu import kinds
from onmtlite.nlu.component import Arrays, DataPart, Json
from onmtlite.nlu.components.patterns import Lookup, PatternOptions
from onmtlite.nlu.message import Message
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components

logger = logging.getLogger(__name__)


@nlu_components.register("KeywordIntentClassifier")
class KeywordIntentClassifier(kinds.IntentClassifier):
    class Options(kinds.IntentClassifier.Options):
        case_sensitive: bool = Field(True, description="Whether case must match.")

    def uses(self) -> set[DataPart]:
        return {"intents"}

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        examples = [example for example in training_data.intent_examples if example.text.strip()]
        self._use({example.text: example.get("intent") for example in examples})
        intents: dict[str, set[str]] = {}  # of the examples in which each keyword stands
        for example in examples:
            for keyword in self._keywords.entries_in(example.text):
                intents.setdefault(keyword, set()).add(example.get("intent"))
        kept = {}
        for example in examples:
            keyword = self._keywords.folded(example.text.strip())
            if others := sorted(intents[keyword] - {example.get("intent")}):
                place = f"{example.place}: " if example.place else ""
                logger.warning(
                    "%sThe keyword %r is dropped, as it also occurs in %s.", place, keyword, others[0]
                )
            else:
                kept[keyword] = example.get("intent")
        self._use(kept)

    def _use(self, intents: dict[str, str]) -> None:
        self._intents = intents
        self._ranks = {keyword: rank for rank, keyword in enumerate(intents)}
        self._keywords = Lookup("", intents, PatternOptions(case_sensitive=self.options.case_sensitive))

    def process(self, message: Message, **context: Any) -> None:
        if hits := self._keywords.entries_in(message.text):
            first = min(hits, key=self._ranks.__getitem__)
            message.set("intent", {"name": self._intents[first], "confidence": 1.0}, add_to_output=True)
        elif not message.get("intent"):
            message.set("intent", {"name": None, "confidence": 0.0}, add_to_output=True)

    def state(self) -> tuple[Json, Arrays]:
        return {"keywords": list(self._intents), "intents": list(self._intents.values())}, {}

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._use(dict(zip(state["keywords"], state["intents"], strict=True)))
