"""What DIETClassifier and ResponseSelector share: their parameters, and the model that they keep."""

from collections.abc import Iterable
from typing import Any, ClassVar

from pydantic import Field

from onmtlite.errors import UserError, suggestion
from onmtlite.nlu import kinds
from onmtlite.nlu.component import Arrays, Component, Json
from onmtlite.nlu.learning.joint import JointModel, Task
from onmtlite.nlu.learning.recipe import Plan, Shape
from onmtlite.options import Config
from onmtlite.registry import encoders

_USUAL_RATE = 0.001
_INPUT_SIZE = 128
_LSTM_WIDTH = 256

_TRANSFORMER_PARAMETERS = {"number_of_transformer_layers", "transformer_size", "number_of_attention_heads"}


class NeuralComponent(Component):
    class Options(Component.Options):
        featurizers: list[str] = Field([], description="Aliases of the featurizers to read; empty is all.")
        epochs: int = Field(300, gt=0, description="At most; training stops when the data has had enough.")
        learning_rate: float = Field(_USUAL_RATE, gt=0, description="The schedule peaks at a multiple of it.")
        drop_rate: float = Field(0.3, ge=0, lt=1, description="Dropout around the encoder.")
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

        def shape(self) -> Shape:
            defaults: dict[str, Any] = {
                "enc_layers": 1,
                "enc_hid_size": _LSTM_WIDTH,
                "dropout": self.drop_rate,
            }
            if self.encoder_type == "transformer":
                width = self.transformer_size or _LSTM_WIDTH
                defaults |= {
                    "enc_layers": max(self.number_of_transformer_layers, 1),
                    "enc_hid_size": width,
                    "transformer_ff": 4 * width,
                    "heads": self.number_of_attention_heads,
                    "max_relative_positions": -1,  # rotary, as the input has no positions
                }
            return Shape(self.encoder_type, defaults | self.encoder_options, _INPUT_SIZE, self.drop_rate)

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

    def fit(self, task: Task, threads: int | None) -> None:
        options = self.options
        rate_factor, seed = options.learning_rate / _USUAL_RATE, options.random_seed or 0
        plan = Plan(self.name, options.epochs, self.epoch_fraction, rate_factor, seed, threads or 1)
        previous = self.previous.model if self.previous else None
        try:
            self.model = JointModel.fit(
                task, _checked(options.shape(), options.encoder_options), plan, previous
            )
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from None

    def state(self) -> tuple[Json, Arrays]:
        state, arrays = self.model.state() if self.model else (None, {})
        return {"model": state}, arrays

    def restore(self, state: Json, arrays: Arrays) -> None:
        self.model = JointModel.restore(state["model"], arrays) if state["model"] else None


def _checked(shape: Shape, given: Iterable[str]) -> Shape:
    """So that a mistake in the encoder's options shows before the linear halves are trained."""
    known = type(encoders.choose(shape.encoder_type, Config(shape.encoder_options)).options).model_fields
    if unknown := next((name for name in given if name not in known), None):
        raise UserError(
            f"The encoder {shape.encoder_type} has no option {unknown}.{suggestion(unknown, known)}"
        )
    return shape
