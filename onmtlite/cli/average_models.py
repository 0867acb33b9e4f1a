"""`onmtlite average_models`."""

import logging
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator

from onmtlite.checkpoint.averaging import average_checkpoints
from onmtlite.options import Config, Options

logger = logging.getLogger(__name__)


class StoredTypeOptions(Options):
    """Files."""

    save_dtype: Literal["fp32", "bf16"] | None = Field(
        None, description="Store the checkpoint's weights in this type; bf16 halves its size."
    )

    @property
    def dtype(self) -> torch.dtype | None:
        return {"fp32": torch.float32, "bf16": torch.bfloat16, None: None}[self.save_dtype]


class AveragingOptions(StoredTypeOptions):
    """Files."""

    models: list[str] = Field(
        min_length=1, description="Checkpoints of one run, or a fine-tuned model and then its base; also -m."
    )
    weights: list[Annotated[float, Field(gt=0)]] = Field(
        [], description="Each model's share of the mean, such as 0.7 0.3 to blend a model with its base."
    )
    embedding_weights: list[Annotated[float, Field(gt=0)]] = Field(
        [], description="Other shares for the embeddings and the output layer, where most forgetting is."
    )
    output: str = Field(min_length=1, description="The checkpoint to write; also -o.")

    @model_validator(mode="after")
    def _one_weight_each(self) -> Self:
        for name in ("weights", "embedding_weights"):
            if len(getattr(self, name)) not in (0, len(self.models)):
                raise ValueError(f"-{name} must have a value for each of -models")
        return self


OPTIONS = (AveragingOptions,)


def run(config: Config) -> None:
    options = config.read(AveragingOptions)
    average_checkpoints(
        options.models, options.output, options.weights, options.dtype, options.embedding_weights
    )
    logger.info("Wrote the mean of %d checkpoints to %s.", len(options.models), options.output)
