"""Vectors from a pretrained encoder, through Hugging Face's `transformers`."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.linalg import norm
from pydantic import Field, model_validator

from onmtlite.errors import UserError
from onmtlite.nlu import kinds
from onmtlite.nlu.component import Arrays, Component, Json
from onmtlite.nlu.message import Features, Message, Token
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components

if TYPE_CHECKING:
    from onmtlite.nlu.learning.pretrained import PretrainedEncoder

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
        return PretrainedEncoder(self.options.source, self.options.cache_dir)

    def provide_context(self) -> None:
        """Runs before training and after loading, so that missing weights are noticed before any work."""
        ((_, _, probe),) = self._encoder.encode([_PROBE], shows_progress=False)
        if self._probe is None:
            self._probe = probe
        elif probe.shape != self._probe.shape or norm(probe - self._probe) > _ROUNDING * norm(probe):
            raise UserError(
                f"The weights at {self.options.source} are not those of the training. "
                "Put the old ones back, or train again."
            )

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        self._was_folder = bool(self.outside_files())
        if self.previous:
            self._probe = self.previous._probe
            self.provide_context()
        self._add_features(training_data.training_examples, shows_progress=True)

    def process_together(self, messages: Sequence[Message]) -> None:
        self._add_features(messages)

    def _add_features(self, messages: Sequence[Message], shows_progress: bool = False) -> None:
        for message, tokens, sentence in self._encoder.encode(messages, shows_progress):
            message.features.append(Features(self.alias, tokens, sentence))

    def state(self) -> tuple[Json, Arrays]:
        assert self._probe is not None
        return {"was_folder": self._was_folder}, {"probe": self._probe}

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._was_folder, self._probe = bool(state["was_folder"]), arrays["probe"]
