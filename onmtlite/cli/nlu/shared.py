"""The flags that several subcommands take."""

import logging
import os
from pathlib import Path
from typing import Annotated

from pydantic import Field

from onmtlite.data.aligned import EncodingOptions
from onmtlite.errors import UserError
from onmtlite.nlu import Interpreter, TrainingData, load_config, load_data
from onmtlite.nlu.config.reading import with_pretrained
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.options import Options
from onmtlite.options.unknown_keys import UnknownKeyOptions

logger = logging.getLogger(__name__)

DEFAULT_CONFIG = "config.yml"
DATA_ALIASES = {"u": "nlu", "data": "nlu"}
Threads = Annotated[int | None, Field(gt=0, description="Threads for training.")]


class DataFlags(EncodingOptions):
    """Data."""

    nlu: list[str] = Field(["data"], min_length=1, description="Data files, or folders of them.")


class StrictDataFlags(DataFlags):
    """Data."""

    language: str | None = Field(None, description="Which of a Dialogflow agent's; by default its main one.")

    def data(self) -> TrainingData:
        return load_data(self.nlu, self.encoding, strict=True, language=self.language)


class PipelineFlags(UnknownKeyOptions):
    """Pipeline."""

    pretrained: str | None = Field(
        None, description="Add a pretrained encoder: english, multilingual, a Hugging Face name or a folder."
    )
    pretrained_seconds: float | None = Field(
        None, ge=0, description="Fine-tune that encoder on the intents, for at most this long."
    )

    def pipeline(self, path: str | Path) -> PipelineConfig:
        if self.pretrained_seconds is not None and not self.pretrained:
            raise UserError("--pretrained-seconds needs an encoder, such as --pretrained english.")
        if path == DEFAULT_CONFIG and not os.path.lexists(path):
            raise UserError(
                f"There is no {path} here. Name a config with -c, or for the default pipeline "
                "write one that has only your data's language, such as `language: en`."
            )
        config = load_config(path, self.unknown_keys)
        return (
            with_pretrained(config, self.pretrained, self.pretrained_seconds) if self.pretrained else config
        )


class DomainFlags(Options):
    """Data."""

    domain: str | None = Field(
        None, description="A domain's file or folder; by default domain.yml, if it exists."
    )

    def domain_path(self) -> str | None:
        return self.domain or ("domain.yml" if os.path.isfile("domain.yml") else None)


class ModelFlags(Options):
    """Model."""

    model: str = Field("models", description="A model's file or URL, or a folder for its newest model.")
    allow: list[str] = Field([], description="Modules or packages whose components the model may run.")
    remote_storage: str | None = Field(None, description="Where -model lies: a URL, aws, gcs or azure.")

    def interpreter(self) -> Interpreter:
        is_root = self.remote_storage and "model" not in self.model_fields_set
        interpreter = Interpreter.load("" if is_root else self.model, self.allow, self.remote_storage)
        logger.info("Loaded %s.", interpreter.path)
        return interpreter
