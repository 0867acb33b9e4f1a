"""DIETClassifier and ResponseSelector, which both train a `JointModel`."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from onmtlite.errors import UserError
from onmtlite.nlu import kinds
from onmtlite.nlu.component import Arrays, Component, DataPart, Json
from onmtlite.nlu.kinds import TaggingOptions, add_entities, ranked, set_intent
from onmtlite.nlu.learning.encoders import NetworkConfig
from onmtlite.nlu.learning.joint import JointModel, JointTask
from onmtlite.nlu.learning.training import FitSettings
from onmtlite.nlu.message import Message, name_as_text
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components

_USUAL_RATE = 0.001
_INPUT_SIZE = 128
_LSTM_WIDTH, _OTHER_WIDTH = 128, 256

_PREDICTORS = kinds.IntentClassifier, kinds.EntityExtractor
_TRANSFORMER_PARAMETERS = {"number_of_transformer_layers", "transformer_size", "number_of_attention_heads"}


class NeuralComponent(kinds.BatchComponent):
    class Options(Component.Options):
        featurizers: list[str] = Field([], description="Aliases of the featurizers to read; empty is all.")
        epochs: int = Field(300, gt=0, description="At most; training stops when the data has had enough.")
        learning_rate: float = Field(_USUAL_RATE, gt=0, description="The schedule peaks at a multiple of it.")
        drop_rate: float = Field(0.2, ge=0, lt=1, description="Dropout around the encoder.")
        random_seed: int | None = Field(None, ge=0, lt=1 << 63, description="None is 0.")
        ranking_length: int = Field(10, ge=0, description="Labels in the ranking; 0 is all.")
        renormalize_confidences: bool = Field(False, description="Make the ranking sum to 1.")
        encoder_type: str = Field("brnn", description="Any of the toolkit's text encoders.")
        encoder_options: dict[str, Any] = Field({}, description="That encoder's options, such as enc_layers.")
        number_of_transformer_layers: int = Field(2, ge=0, description="For encoder_type transformer.")
        transformer_size: int | None = Field(256, gt=0, description="For encoder_type transformer.")
        number_of_attention_heads: int = Field(4, gt=0, description="For encoder_type transformer.")

        def idle(self) -> set[str]:
            return set() if self.encoder_type == "transformer" else set(_TRANSFORMER_PARAMETERS)

        def network_config(self) -> NetworkConfig:
            defaults: dict[str, Any] = {
                "enc_layers": 1,
                "enc_hid_size": _LSTM_WIDTH if self.encoder_type == "brnn" else _OTHER_WIDTH,
                "dropout": self.drop_rate,
            }
            if self.encoder_type == "transformer":
                width = self.transformer_size or _OTHER_WIDTH
                defaults |= {
                    "enc_layers": max(self.number_of_transformer_layers, 1),
                    "enc_hid_size": width,
                    "transformer_ff": 4 * width,
                    "heads": self.number_of_attention_heads,
                    "max_relative_positions": -1,  # rotary, as the input has no positions
                }
            return NetworkConfig(
                self.encoder_type, defaults | self.encoder_options, _INPUT_SIZE, self.drop_rate
            )

    ignored_parameters: ClassVar[tuple[str, ...]] = (
        "batch_size", "batch_strategy", "checkpoint_model", "concat_dimension", "connection_density",
        "constrain_similarities", "dense_dimension", "drop_rate_attention", "drop_small_last_batch",
        "embedding_dimension", "evaluate_every_number_of_epochs", "evaluate_on_number_of_examples",
        "hidden_layers_sizes", "loss_type", "max_relative_position", "maximum_negative_similarity",
        "maximum_positive_similarity", "model_confidence", "negative_margin_scale",
        "number_of_negative_examples", "regularization_constant", "run_eagerly", "scale_loss",
        "share_hidden_layers", "similarity_type", "tensorboard_log_directory", "tensorboard_log_level",
        "unidirectional_encoder", "use_dense_input_dropout", "use_key_relative_attention",
        "use_masked_language_model", "use_maximum_negative_similarity", "use_sparse_input_dropout",
        "use_value_relative_attention", "weight_sparsity",
    )  # fmt: skip

    model: JointModel | None = None

    @classmethod
    def required_components(cls) -> list[type[Component]]:
        return [kinds.Featurizer]

    def fit(self, task: JointTask, context: Mapping[str, Any]) -> None:
        options, threads = self.options, context.get("num_threads")
        task = replace(task, has_tuned_vectors=context.get("has_tuned_vectors", False))
        rate_factor, seed = options.learning_rate / _USUAL_RATE, options.random_seed or 0
        settings = FitSettings(self.name, options.epochs, self.epoch_fraction, rate_factor, seed, threads)
        previous = self.previous.model if self.previous else None
        try:
            self.model = JointModel.fit(task, options.network_config(), settings, previous)
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from None

    def ranked(self, confidences: np.ndarray) -> list[list[tuple[str, float]]]:
        assert self.model
        options = self.options
        return ranked(self.model.labels, confidences, options.ranking_length, options.renormalize_confidences)

    def state(self) -> tuple[Json, Arrays]:
        state, arrays = self.model.state() if self.model else (None, {})
        return {"model": state}, arrays

    def restore(self, state: Json, arrays: Arrays) -> None:
        self.model = JointModel.restore(state["model"], arrays) if state["model"] else None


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
        finds_intents = options.intent_classification and bool(training_data.intents)
        if finds_entities or finds_intents:
            examples = training_data.training_examples if finds_entities else training_data.intent_examples
            labels = [example.get("intent") if finds_intents else None for example in examples]
            names = self._featurized_names(training_data) if finds_intents else {}
            task = JointTask(examples, labels, finds_entities, options.BILOU_flag, options.featurizers, names)
            self.fit(task, context)

    def _featurized_names(self, data: TrainingData) -> dict[str, Message]:
        """An intent's name often has its key words. It gives way to an example with the same text."""
        taken = {example.text.lower() for example in data.intent_examples}
        texts = {name: name_as_text(name) for name in sorted(data.intents)}
        names = {name: Message({"text": own}) for name, own in texts.items() if own and own not in taken}
        last = max(
            (at for at, own in enumerate(self._earlier) if isinstance(own, kinds.Featurizer)), default=-1
        )
        for component in self._earlier[: last + 1] if names else ():
            # Those that only predict are left out, as one may ask a server.
            if isinstance(component, kinds.Featurizer) or not isinstance(component, _PREDICTORS):
                component.process_batch(list(names.values()), **self._earlier_context)
        return names

    def process_together(self, messages: Sequence[Message]) -> None:
        options = self.options
        rankings: list[list[tuple[str, float]]] = [[] for _ in messages]
        if self.model:
            confidences, found = self.model.predict(
                messages, options.featurizers, options.split_entities_by_comma
            )
            rankings = self.ranked(confidences)
            for message, entities in zip(messages, found, strict=True):
                add_entities(message, entities, self.name)
        if options.intent_classification:
            for message, ranking in zip(messages, rankings, strict=True):
                set_intent(message, ranking)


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
            task = JointTask(examples, keys, False, False, self.options.featurizers)
            self.fit(task, context)

    def process_together(self, messages: Sequence[Message]) -> None:
        rankings = [[(key, 1.0) for key in self._responses]] * len(messages)  # one key needs no model
        if self.model:
            rankings = self.ranked(self.model.predict(messages, self.options.featurizers)[0])
        for message, ranking in zip(messages, rankings, strict=True):
            self._select(message, ranking)

    def _select(self, message: Message, ranking: list[tuple[str, float]]) -> None:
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
        selections[self.options.retrieval_intent or "default"] = selection
        message.set("response_selector", selections, add_to_output=True)

    def state(self) -> tuple[Json, Arrays]:
        state, arrays = super().state()
        return state | {"retrieval_intents": self._retrieval_intents, "responses": self._responses}, arrays

    def restore(self, state: Json, arrays: Arrays) -> None:
        super().restore(state, arrays)
        self._retrieval_intents, self._responses = list(state["retrieval_intents"]), dict(state["responses"])
