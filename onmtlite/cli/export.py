"""`onmtlite export`."""

import logging
from typing import Literal, Self

from pydantic import Field, model_validator

from onmtlite.checkpoint.export import export
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.huggingface.model_card import padding_advice
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.options import Config, Options

logger = logging.getLogger(__name__)


class QuantizationOptions(Options):
    """Files."""

    quantization: Literal["float32", "float16", "bfloat16", "int8"] = Field(
        "float32", description="How an exported folder stores the weights; int8 is for CTranslate2."
    )


class ExportOptions(QuantizationOptions):
    """Files."""

    model: str = Field(description="A Transformer's checkpoint, a -save_model prefix or a pretrained model.")
    output: str = Field(min_length=1, description="The folder to write; it must be new or empty.")
    format: Literal["ctranslate2", "transformers", "peft"] = Field(
        "ctranslate2", description="The library that will load it. peft is LoRA's adapters alone."
    )

    @model_validator(mode="after")
    def _format_has_the_type(self) -> Self:
        if self.quantization == "int8" and self.format != "ctranslate2":
            raise ValueError(f"-format {self.format} has no -quantization int8; bfloat16 halves its size")
        return self


OPTIONS = (ExportOptions,)


def run(config: Config) -> None:
    options = config.read(ExportOptions)
    config.note_unread()
    checkpoint = Checkpoint.open(find_checkpoint(options.model))
    export(checkpoint, options.output, options.quantization, options.format)
    logger.info("Wrote %s to %s in %s.", checkpoint.path, options.output, options.quantization)
    lexicon = checkpoint.lexicon
    if advice := padding_advice(lexicon):
        logger.warning(advice)
    elif lexicon.src.pads_to_window:
        logger.info("It reads clips padded to its window, as transformers and faster-whisper give them.")
    if options.format == "ctranslate2":
        if lexicon.tgt.tokenizer.lower:
            logger.warning("This model was trained with -lower, so give CTranslate2 lower-case text.")
        if prompt := " ".join(f"-{name} {value!r}" for name, value in lexicon.prompt.items()):
            logger.warning("The folder does not apply %s; see docs/ctranslate2.md.", prompt)
    sides = lexicon.src.tokenizer, lexicon.tgt.tokenizer
    others = (step for side in sides for step in side.steps[bool(side.sentencepiece or side.pretrained) :])
    if names := {step.name for step in others}:
        logger.warning("The folder lacks the transforms %s; apply them yourself.", ", ".join(sorted(names)))
    if checkpoint.model_options.get("lambda_ctc"):
        logger.warning("The CTC output is left out, so the folder translates as with -ctc_weight 0.")
