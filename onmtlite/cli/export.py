"""`onmtlite export`."""

import logging
from typing import Literal

from pydantic import Field

from onmtlite.checkpoint.export import export
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.options import Config, Options

logger = logging.getLogger(__name__)


class ExportOptions(Options):
    """Model and folder."""

    model: str = Field(description="A Transformer's checkpoint, or a -save_model prefix for its newest.")
    output: str = Field(min_length=1, description="The folder to write; it must be new or empty.")
    quantization: Literal["float32", "float16", "int8"] = Field(
        "float32", description="How the weights are stored."
    )


OPTIONS = (ExportOptions,)


def run(config: Config) -> None:
    options = config.read(ExportOptions)
    config.note_unread()
    checkpoint = Checkpoint.open(find_checkpoint(options.model))
    export(checkpoint, options.output, options.quantization)
    logger.info("Wrote %s to %s in %s.", checkpoint.path, options.output, options.quantization)
    if checkpoint.lexicon.tgt.tokenizer.lower:
        logger.warning("This model was trained with -lower, so give CTranslate2 lower-case text.")
    sides = checkpoint.lexicon.src.tokenizer, checkpoint.lexicon.tgt.tokenizer
    if names := {step.name for side in sides for step in side.steps[bool(side.sentencepiece) :]}:
        logger.warning("The folder lacks the transforms %s; apply them yourself.", ", ".join(sorted(names)))
    if checkpoint.model_options.get("lambda_ctc"):
        logger.warning("The CTC output is left out, so the folder translates as with -ctc_weight 0.")
