"""From options to a model: choosing the components, checking that they fit and tying their weights."""

import logging
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator
from torch import nn

from onmtlite.errors import UserError
from onmtlite.models.layers.linear import Linear
from onmtlite.models.lora import LoraOptions, add_adapters
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import ADJUSTABLE, Config
from onmtlite.registry import Choice, decoders, embeddings, encoders, front_ends, generators
from onmtlite.vocab import SpecialIds

logger = logging.getLogger(__name__)


class ModelOptions(LoraOptions):
    """Model."""

    model_type: Literal["text", "img", "audio", "whisper"] = Field(
        "text", description="The kind of source. It follows the data, so it may be left out."
    )
    encoder_type: str = Field("rnn", description="The encoder.")
    decoder_type: str = Field("rnn", description="The decoder.")
    embedder_type: str = Field("word", description="The embedding layer of both sides.")
    generator_function: str = Field("softmax", description="The output layer.")
    copy_attn: bool = Field(
        False, description="Copy words from the source; short for -generator_function copy."
    )
    share_embeddings: bool = Field(False, description="One embedding for both sides; needs -share_vocab.")
    share_decoder_embeddings: bool = Field(False, description="Tie the output layer to the target embedding.")
    lambda_ctc: Annotated[float, ADJUSTABLE] = Field(
        0.0,
        ge=0,
        description="Weight of a CTC loss on the encoder's output, for targets in the source's order.",
    )

    @property
    def generator(self) -> str:
        return "copy" if self.copy_attn else self.generator_function

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.copy_attn and self.generator_function not in ("softmax", "copy"):
            raise ValueError(f"-copy_attn would replace -generator_function {self.generator_function}")
        if self.model_type != "text" and (self.generator == "copy" or self.share_embeddings):
            raise ValueError("-copy_attn and -share_embeddings need a text source")
        return self


@dataclass(frozen=True)
class DataShape:
    """What a model must know of its data."""

    src: tuple[int, ...]  # for text, the vocabulary sizes of words and features; else channels and height
    tgt_vocab_size: int
    shares_vocab: bool
    specials: SpecialIds = SpecialIds()  # of the target


@dataclass(frozen=True)
class ModelSpec:
    """Every option that decides a model's shape, validated before any work starts."""

    options: ModelOptions
    front_end: Choice | None
    embeddings: Choice
    encoder: Choice
    decoder: Choice
    generator: Choice

    @classmethod
    def read(cls, config: Config) -> Self:
        options = config.read(ModelOptions)
        return cls(
            options,
            None if options.model_type == "text" else front_ends.choose(options.model_type, config),
            embeddings.choose(options.embedder_type, config),
            encoders.choose(options.encoder_type, config),
            decoders.choose(options.decoder_type, config),
            generators.choose(options.generator, config),
        )

    def values(self, fixed_only: bool = False) -> dict[str, Any]:
        """Its options as plain data; with `fixed_only`, those that trained weights depend on."""
        choices = (self.front_end, self.embeddings, self.encoder, self.decoder, self.generator)
        return {
            name: getattr(group, name)
            for group in (self.options, *(choice.options for choice in choices if choice))
            for name, field in type(group).model_fields.items()
            if not field.exclude and not (fixed_only and ADJUSTABLE in field.metadata)
        }

    def build(self, data: DataShape) -> Seq2Seq:
        src_embeddings = (
            self.front_end.build(*data.src) if self.front_end else self.embeddings.build("src", data.src)
        )
        tgt_embeddings = self.embeddings.build("tgt", [data.tgt_vocab_size])
        encoder = self.encoder.build(src_embeddings.output_size)
        decoder = self.decoder.build(tgt_embeddings.output_size, encoder.memory_shape)
        generator = self.generator.build(decoder.output_size, data.tgt_vocab_size, encoder.memory_shape)
        ctc = Linear(encoder.memory_shape.size, data.tgt_vocab_size) if self.options.lambda_ctc else None
        model = Seq2Seq(src_embeddings, tgt_embeddings, encoder, decoder, generator, ctc, data.specials)
        self._check(model, data)
        if self.options.share_embeddings:
            _tie(src_embeddings.words, tgt_embeddings.words, "-share_embeddings", "-src_word_vec_size")
        if self.options.share_decoder_embeddings:
            _tie(
                generator.projection, tgt_embeddings.words, "-share_decoder_embeddings", "the decoder's width"
            )
            tgt_embeddings.use_sparse_gradient()
            if self.options.share_embeddings:
                src_embeddings.use_sparse_gradient()
        if self.options.has_adapters:
            add_adapters(model, self.options)
        return model

    def warn_of_pitfalls(self) -> None:
        needs_positions = any(
            stack.component.needs_positions and not getattr(stack.options, "sees_distances", False)
            for stack in (self.encoder, self.decoder)
        )
        if needs_positions and self.values().get("position_encoding") is False:
            logger.warning("Without -position_encoding this model cannot see the order of words.")

    def _check(self, model: Seq2Seq, data: DataShape) -> None:
        if self.values().get("bridge") and not model.decoder.reads_final_state:
            raise UserError(
                f"-bridge prepares a state that -decoder_type {self.options.decoder_type} never reads."
            )
        if self.options.share_embeddings and not data.shares_vocab:
            raise UserError("-share_embeddings needs one vocabulary; run preprocess with -share_vocab.")
        if model.generator.needs_attention:
            model.decoder.require_attention("-reuse_copy_attn")
        if model.ctc and not getattr(model.src_embeddings, "reads_columns", True):
            raise UserError("-lambda_ctc reads an image from left to right; give preprocess -image_height.")


def _tie(layer: nn.Embedding | nn.Linear, embedding: nn.Embedding, flag: str, layer_size: str) -> None:
    if layer.weight.shape != embedding.weight.shape:
        raise UserError(
            f"{flag} needs {layer_size} ({layer.weight.shape[1]}) to equal -tgt_word_vec_size "
            f"({embedding.weight.shape[1]})."
        )
    layer.weight = embedding.weight
