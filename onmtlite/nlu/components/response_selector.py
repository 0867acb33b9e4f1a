"""Choosing the answer to a retrieval intent."""

from copy import deepcopy
from typing import Any, ClassVar

from pydantic import Field

from onmtlite.nlu.component import Arrays, DataPart, Json
from onmtlite.nlu.components.neural import NeuralComponent
from onmtlite.nlu.components.ranking import ranked
from onmtlite.nlu.learning.joint import Task
from onmtlite.nlu.message import Message
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components


@nlu_components.register("ResponseSelector")
class ResponseSelector(NeuralComponent):
    class Options(NeuralComponent.Options):
        retrieval_intent: str | None = Field(None, description="The one to answer; None is all of them.")

    ignored_parameters: ClassVar = (
        *NeuralComponent.ignored_parameters,
        *("use_text_as_label", "intent_classification", "entity_recognition", "BILOU_flag"),
    )

    def uses(self) -> set[DataPart]:
        return {"responses"}

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        wanted = self.options.retrieval_intent
        examples = [own for own in training_data.response_examples if wanted in (None, own.get("intent"))]
        keys = [example.get("intent_response_key") for example in examples]
        self._retrieval_intents = sorted(training_data.retrieval_intents)
        # A key without a response answers with its own name, so that the gap can be seen.
        self._responses = {
            key: training_data.responses.get(f"utter_{key}") or [{"text": key}] for key in keys
        }
        if len(self._responses) > 1:
            self.fit(Task(examples, keys, False, False, self.options.featurizers), context.get("num_threads"))

    def process(self, message: Message, **context: Any) -> None:
        options, ranking = self.options, [(key, 1.0) for key in self._responses]  # one key needs no model
        if self.model:
            confidences, _ = self.model.predict(message, options.featurizers)
            ranking = ranked(
                self.model.labels, confidences, options.ranking_length, options.renormalize_confidences
            )
        key, confidence = ranking[0] if ranking else (None, 0.0)
        selection = {
            "response": {
                "responses": deepcopy(self._responses.get(key)),
                "confidence": confidence,
                "intent_response_key": key,
                "utter_action": f"utter_{key}",
            },
            "ranking": [{"confidence": own, "intent_response_key": name} for name, own in ranking],
        }
        selections = {
            "all_retrieval_intents": list(self._retrieval_intents),
            **message.get("response_selector", {}),
        }
        selections[options.retrieval_intent or "default"] = selection
        message.set("response_selector", selections, add_to_output=True)

    def state(self) -> tuple[Json, Arrays]:
        state, arrays = super().state()
        return state | {"retrieval_intents": self._retrieval_intents, "responses": self._responses}, arrays

    def restore(self, state: Json, arrays: Arrays) -> None:
        super().restore(state, arrays)
        self._retrieval_intents, self._responses = list(state["retrieval_intents"]), dict(state["responses"])
