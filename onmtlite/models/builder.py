"""From options to a model: choosing the components, tying their weights and initialising them."""

import logging
from dataclasses import dataclass
from typing import Any, Self

import torch
from pydantic import Field
from torch import nn

from onmtlite.errors import UserError
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import ADJUSTABLE, Options, Settings
from onmtlite.registry import Choice, decoders, embeddings, encoders, generators
from onmtlite.vocab import Vocab

logger = logging.getLogger(__name__)


class ModelOptions(Options):
    """Model."""

    encoder_type: str = Field("rnn", description="The encoder.")
    decoder_type: str = Field("rnn", description="The decoder.")
    embedder_type: str = Field("word", description="The embedding layer of both sides.")
    generator_function: str = Field("softmax", description="The output layer.")
    share_embeddings: bool = Field(False, description="One table for both sides; needs -share_vocab data.")
    share_decoder_embeddings: bool = Field(False, description="Tie the output layer to the target table.")


class InitOptions(Options):
    """Initial weights (layer norms always start as the identity)."""

    param_init: float = Field(
        0.1, ge=0, description="Draw weights uniformly within ± this; 0 scales each layer's by its width."
    )
    param_init_glorot: bool = Field(False, description="Xavier-uniform matrices and zero biases instead.")

    def idle(self) -> set[str]:
        return {"param_init"} if self.param_init_glorot and self.param_init else set()


@dataclass(frozen=True)
class ModelSpec:
    """Everything that decides a model's shape, validated before any work starts."""

    options: ModelOptions
    embeddings: Choice
    encoder: Choice
    decoder: Choice
    generator: Choice

    @classmethod
    def read(cls, settings: Settings) -> Self:
        options = settings.read(ModelOptions)
        choices = (
            registry.choose(options, settings) for registry in (embeddings, encoders, decoders, generators)
        )
        return cls(options, *choices)

    def values(self, fixed_only: bool = False) -> dict[str, Any]:
        """Its options as plain data; with `fixed_only`, those that trained weights depend on."""
        choices = (self.embeddings, self.encoder, self.decoder, self.generator)
        return {
            name: getattr(group, name)
            for group in (self.options, *(choice.options for choice in choices))
            for name, field in type(group).model_fields.items()
            if not field.exclude and not (fixed_only and ADJUSTABLE in field.metadata)
        }

    def build(self, src_vocab: Vocab, tgt_vocab: Vocab) -> Seq2Seq:
        src_embeddings = self.embeddings.build("src", len(src_vocab))
        tgt_embeddings = self.embeddings.build("tgt", len(tgt_vocab))
        encoder = self.encoder.build(src_embeddings.output_size)
        decoder = self.decoder.build(tgt_embeddings.output_size, encoder.memory_shape)
        generator = self.generator.build(decoder.output_size, len(tgt_vocab))
        model = Seq2Seq(src_embeddings, tgt_embeddings, encoder, decoder, generator)
        if self.values().get("bridge") and not decoder.reads_final_state:
            raise UserError(
                f"-bridge prepares a state that -decoder_type {self.options.decoder_type} never reads."
            )
        if self.options.share_embeddings:
            if src_vocab != tgt_vocab:
                raise UserError("-share_embeddings needs one vocabulary; run preprocess with -share_vocab.")
            _tie(src_embeddings.words, tgt_embeddings.words, "-share_embeddings", "-src_word_vec_size")
        if self.options.share_decoder_embeddings:
            _tie(
                generator.projection, tgt_embeddings.words, "-share_decoder_embeddings", "the decoder's width"
            )
        return model

    def warn_of_pitfalls(self) -> None:
        needs_positions = self.encoder.component.needs_positions or self.decoder.component.needs_positions
        if needs_positions and self.values().get("position_encoding") is False:
            logger.warning("Without -position_encoding this model cannot see the order of words.")


def _tie(layer: nn.Embedding | nn.Linear, table: nn.Embedding, flag: str, layer_size: str) -> None:
    if layer.weight.shape != table.weight.shape:
        raise UserError(
            f"{flag} needs {layer_size} ({layer.weight.shape[1]}) to equal -tgt_word_vec_size "
            f"({table.weight.shape[1]})."
        )
    layer.weight = table.weight


@torch.no_grad()
def initialize(model: nn.Module, options: InitOptions) -> None:
    for module in model.modules():
        if isinstance(module, nn.LayerNorm):
            continue
        for name, weight in module.named_parameters(recurse=False):
            if not options.param_init_glorot:
                if options.param_init:
                    weight.uniform_(-options.param_init, options.param_init)
            elif weight.dim() > 1:
                for matrix in weight.chunk(getattr(module, "parts", 1)):
                    nn.init.xavier_uniform_(matrix)
            elif name.startswith("bias"):
                weight.zero_()
