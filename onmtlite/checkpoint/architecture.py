"""A Transformer's options and weights in one spelling, for exporters."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from onmtlite.models.builder import ModelSpec
from onmtlite.models.lora import LoraOptions, merge_adapters
from onmtlite.models.seq2seq import Seq2Seq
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
# Options of a Transformer that only this project and OpenNMT-py have, and their values when they are off.
PLAIN = {"copy_attn": False, "coverage_attn": False, "self_attn_type": "scaled-dot"}


def architecture_of(model_options: Mapping[str, Any]) -> Architecture:
    """Without LoRA, and with the activation apart from its gating."""
    spec = ModelSpec.read(Config(model_options))
    options = {name: value for name, value in spec.values().items() if name not in LoraOptions.model_fields}
    if isinstance(decoder := spec.decoder.options, TransformerOptions):
        options |= {"pos_ffn_activation_fn": decoder.activation, "gated_ffn": decoder.is_gated}
    return options


def spelt_out(options: Architecture) -> Architecture:
    """With the values that follow from the width, for a Transformer that has only one."""
    head_dim = options["head_dim"] or options["dec_hid_size"] // options["heads"]
    return options | {
        "embedding_scale": embedding_scale(options, options["dec_hid_size"]),
        "head_dim": head_dim,
        "attn_scaling": options["attn_scaling"] or head_dim**-0.5,
    }


def embedding_scale(options: Architecture, width: int) -> float:
    is_scaled = options["scale_embeddings"] or options["position_encoding"]
    return options["embedding_scale"] or (width**0.5 if is_scaled else 1.0)


def foreign_parts(options: Architecture) -> list[str]:
    """The flags that make it more than a plain Transformer for text."""
    usual = TEXT_TRANSFORMER | PLAIN
    return [flag(name, options[name]) for name, value in usual.items() if options.get(name, value) != value]


def flag(name: str, value: Any) -> str:
    """An option as a user would type it."""
    return f"-{name}" if value is True else f"-{name} {'false' if value is False else value}"


def merged_weights(model: Seq2Seq) -> dict[str, Tensor]:
    """It merges the model's LoRA adapters. No other format has a place for the CTC output."""
    merge_adapters(model)
    return {name: weight for name, weight in model.state_dict().items() if not name.startswith("ctc.")}
