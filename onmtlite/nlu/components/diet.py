"""The classifier of intents and entities."""

import logging
from typing import Any

from pydantic import Field

from onmtlite.nlu import kinds
from onmtlite.nlu.component import DataPart
from onmtlite.nlu.components.neural import NeuralComponent
from onmtlite.nlu.components.ranking import ranked, set_intent
from onmtlite.nlu.components.tagging import TaggingOptions, add_entities
from onmtlite.nlu.learning.joint import Task
from onmtlite.nlu.message import Message
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components

logger = logging.getLogger(__name__)


@nlu_components.register("DIETClassifier")
class DIETClassifier(NeuralComponent, kinds.IntentClassifier, kinds.EntityExtractor):
    class Options(NeuralComponent.Options, TaggingOptions):
        intent_classification: bool = Field(True, description="Learn intents.")
        entity_recognition: bool = Field(True, description="Learn entities, with their roles and groups.")

    def uses(self) -> set[DataPart]:
        parts: set[DataPart] = {"entities", "roles"} if self.options.entity_recognition else set()
        return parts | {"intents"} if self.options.intent_classification else parts

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        options = self.options
        finds_entities = options.entity_recognition and bool(training_data.entity_examples)
        finds_intents = options.intent_classification and len(training_data.intents) > 1
        if options.intent_classification and not finds_intents:
            logger.error("%s learns no intents, as it needs at least 2 to choose from.", self.name)
        if finds_entities or finds_intents:
            examples = training_data.training_examples if finds_entities else training_data.intent_examples
            labels = [example.get("intent") if finds_intents else None for example in examples]
            task = Task(examples, labels, finds_entities, options.BILOU_flag, options.featurizers)
            self.fit(task, context.get("num_threads"))

    def process(self, message: Message, **context: Any) -> None:
        options, ranking = self.options, []
        if self.model:
            confidences, entities = self.model.predict(
                message, options.featurizers, options.split_entities_by_comma
            )
            ranking = ranked(
                self.model.labels, confidences, options.ranking_length, options.renormalize_confidences
            )
            add_entities(message, entities, self.name)
        if options.intent_classification:
            set_intent(message, ranking)
