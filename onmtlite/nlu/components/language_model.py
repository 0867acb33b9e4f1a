"""Vectors from a pretrained encoder, through Hugging Face's `transformers`."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.linalg import norm
from pydantic import Field, model_validator

from onmtlite.errors import UserError
from onmtlite.nlu import kinds
from onmtlite.nlu.component import Arrays, Component, Json, prefixed, unprefixed
from onmtlite.nlu.message import Features, Message, Token, name_as_text
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components

if TYPE_CHECKING:
    from onmtlite.nlu.learning.pretrained import PretrainedEncoder

logger = logging.getLogger(__name__)

USUAL_WEIGHTS = {
    "bert": "rasa/LaBSE",
    "camembert": "camembert-base",
    "distilbert": "distilbert-base-uncased",
    "gpt": "openai-gpt",
    "gpt2": "gpt2",
    "roberta": "roberta-base",
    "xlnet": "xlnet-base-cased",
}
_PROBE = Message({"text": "the same weights", "text_tokens": [Token("the", 0, 3)]})
_ROUNDING = 0.01  # far more than processors differ by, and far less than models do


@nlu_components.register("LanguageModelFeaturizer")
class LanguageModelFeaturizer(kinds.BatchComponent, kinds.DenseFeaturizer):
    class Options(kinds.DenseFeaturizer.Options):
        model_name: str = Field("bert", description="The family, which only chooses the default weights.")
        model_weights: str | None = Field(None, description="A name on the Hugging Face hub, or a folder.")
        cache_dir: str | None = Field(None, description="Where downloads are kept.")
        finetune_seconds: float = Field(
            0, ge=0, allow_inf_nan=False, description="At most, to fine-tune on the intents; 0 is not at all."
        )
        compute_type: Literal["float32", "int8"] = Field("float32", description="int8 is faster.")

        @model_validator(mode="after")
        def _has_weights(self) -> Self:
            if not self.model_weights and self.model_name not in USUAL_WEIGHTS:
                raise ValueError(f"give model_weights, or one of {', '.join(USUAL_WEIGHTS)} as model_name")
            return self

        @property
        def source(self) -> str:
            return self.model_weights or USUAL_WEIGHTS[self.model_name]

    extra: ClassVar = "transformers"

    _probe: np.ndarray | None = None  # the vector that the training's weights gave a fixed sentence
    _was_folder = False
    _inner_tokens = True  # False in older models
    _changes: Arrays | None = None  # what fine-tuning added to the weights; None until trained or restored

    @classmethod
    def required_components(cls) -> list[type[Component]]:
        return [kinds.WordTokenizer]

    @classmethod
    def required_packages(cls) -> list[str]:
        return ["transformers"]

    def outside_files(self) -> list[Path]:
        return [folder] if (folder := Path(self.options.source)).is_dir() else []

    @cached_property
    def _encoder(self) -> "PretrainedEncoder":
        from onmtlite.nlu.learning.pretrained import PretrainedEncoder

        if self._was_folder and not self.outside_files():  # or its path would be taken for a name on the hub
            raise UserError(
                f"The model needs the weights in the folder {self.options.source}, which is not here. "
                "Run from where it was trained, or copy the folder."
            )
        return PretrainedEncoder(self.options.source, self.options.cache_dir, self._inner_tokens)

    def provide_context(self) -> None:
        """Runs before training and after loading, so that missing weights are noticed before any work."""
        vars(self).pop("_encoder", None)  # the probe needs the weights without the changes
        ((_, _, probe),) = self._encoder.encode([_PROBE], shows_progress=False)
        if self._probe is None:
            self._probe = probe
        elif probe.shape != self._probe.shape or norm(probe - self._probe) > _ROUNDING * norm(probe):
            raise UserError(
                f"The weights at {self.options.source} are not those of the training. "
                "Put the old ones back, or train again."
            )
        if self._changes is not None:
            self._encoder.freeze(self._changes, self.options.compute_type)

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> Json | None:
        if self.previous:  # whose network goes on, and needs the same vectors
            self.restore(*self.previous.state())
            self.provide_context()
        else:
            self._changes = self._learn_changes(training_data) if self.options.finetune_seconds else {}
            self._encoder.freeze(self._changes, self.options.compute_type)
        self._was_folder = bool(self.outside_files())
        self._add_features(training_data.training_examples, shows_progress=True)
        return {"has_tuned_vectors": True} if self._changes else None

    def _learn_changes(self, data: TrainingData) -> Arrays:
        pairs = [(example.text, example.full_intent or "") for example in data.intent_examples]
        names = sorted({name for _, name in pairs})
        if len(names) < 2:
            logger.warning("%s: finetune_seconds has no effect with fewer than two intents.", self.name)
            return {}
        pairs += [(name_as_text(name), name) for name in names]  # one more example, as in FastFit
        labels = np.searchsorted(names, [name for _, name in pairs])
        return self._encoder.learn_changes([text for text, _ in pairs], labels, self.options.finetune_seconds)

    def process_together(self, messages: Sequence[Message]) -> None:
        self._add_features(messages)

    def _add_features(self, messages: Sequence[Message], shows_progress: bool = False) -> None:
        for message, tokens, sentence in self._encoder.encode(messages, shows_progress):
            message.features.append(Features(self.alias, tokens, sentence))

    def state(self) -> tuple[Json, Arrays]:
        assert self._probe is not None
        changes = prefixed("changes", self._changes or {})
        state = {"was_folder": self._was_folder, "inner_tokens": self._inner_tokens}
        return state, {"probe": self._probe, **changes}

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._was_folder, self._probe = bool(state["was_folder"]), arrays["probe"]
        self._inner_tokens, self._changes = bool(state.get("inner_tokens")), unprefixed("changes", arrays)
