"""A Transformer's options in one spelling, for exporters, and its weights without adapters."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from onmtlite.models.builder import ModelSpec
from onmtlite.models.lora import LoraOptions
from onmtlite.models.transformer.config import TransformerOptions
from onmtlite.options import Config

Architecture = dict[str, Any]

TEXT_TRANSFORMER = {
    "model_type": "text",
    "encoder_type": "transformer",
    "decoder_type": "transformer",
    "embedder_type": "word",
    "generator_function": "softmax",
}
ADAPTERS = ".adapters."  # a LoRA weight is named LINEAR.adapters.PROJECTION.down or .up


def architecture_of(model_options: Mapping[str, Any]) -> Architecture:
    """With LoRA left out, and each value that follows from others spelt out, as the decoder has it."""
    spec = ModelSpec.read(Config(model_options))
    options = {name: value for name, value in spec.values().items() if name not in LoraOptions.model_fields}
    if isinstance(decoder := spec.decoder.options, TransformerOptions) and "embedding_scale" in options:
        is_scaled = options.pop("scale_embeddings") or options["position_encoding"]
        options |= {
            "embedding_scale": options["embedding_scale"] or (decoder.width**0.5 if is_scaled else 1.0),
            "head_dim": decoder.head_size,
            "attn_scaling": decoder.attn_scaling or decoder.head_size**-0.5,
            "pos_ffn_activation_fn": decoder.activation,
            "gated_ffn": decoder.is_gated,
        }
    return options


def flag(name: str, value: Any) -> str:
    """An option as a user would type it."""
    return f"-{name} {str(value).lower() if isinstance(value, bool) else value}"


def without_ctc(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The CTC output is no part of the encoder or the decoder, and no other format has a place for it."""
    return {name: weight for name, weight in weights.items() if not name.startswith("ctc.")}
