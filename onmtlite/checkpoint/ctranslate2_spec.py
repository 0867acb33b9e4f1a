"""A Transformer's weights under CTranslate2's names, and what CTranslate2 cannot express."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.models.layers.positions import SINUSOIDS

POSITIONS = 2048  # CTranslate2's own sinusoids are ordered differently, so it is given a table of ours

ModelValues = Mapping[str, Any]  # as from `ModelSpec.values`

_COMPONENTS = {
    "model_type": "text",
    "encoder_type": "transformer",
    "decoder_type": "transformer",
    "embedder_type": "word",
    "generator_function": "softmax",
}
# CTranslate2's name for each activation, and whether it is gated.
_ACTIVATIONS = {
    "relu": ("RELU", False),
    "gelu": ("GELU", False),
    "silu": ("SWISH", True),
    "gated-gelu": ("GELU", True),
}


def is_rotary(options: ModelValues) -> bool:
    return options.get("max_relative_positions") == -1


def _is_relative(options: ModelValues) -> bool:
    return options.get("max_relative_positions", 0) > 0


def obstacles(options: ModelValues, lexicon: Lexicon) -> list[str]:
    """The model's options that have no counterpart."""
    found = [f"-{name} {options[name]}" for name, known in _COMPONENTS.items() if options[name] != known]
    found += [f"-{name}" for name in ("copy_attn", "coverage_attn") if options.get(name)]
    if (reach := options.get("max_relative_positions")) and options.get("position_encoding"):
        found.append(f"-position_encoding together with -max_relative_positions {reach}")
    if options.get("self_attn_type") == "average":
        found.append("-self_attn_type average")
    if isinstance(src := lexicon.src, Side) and src.feature_vocabs:
        if options.get("feat_merge") == "mlp":
            found.append("-feat_merge mlp")
        if all(vocab == lexicon.tgt.vocab for vocab in (src.vocab, *src.feature_vocabs)):
            found.append("features that all have the words' own vocabulary")
    return found


class SpecBuilder:
    """Takes each weight out of `unplaced` as it finds it a place."""

    def __init__(self, options: ModelValues, lexicon: Lexicon, weights: Mapping[str, Tensor]) -> None:
        self._options, self._lexicon = options, lexicon
        # The CTC output is no part of the encoder or the decoder.
        self.unplaced = {name: weight for name, weight in weights.items() if not name.startswith("ctc.")}

    def build(self) -> Any:
        from ctranslate2 import specs

        options, src = self._options, self._lexicon.src
        assert isinstance(src, Side)
        activation, is_gated = _ACTIVATIONS[options["pos_ffn_activation_fn"]]
        shared = {
            "num_heads": options["heads"],
            "activation": specs.Activation[activation],
            "ffn_glu": is_gated,
            "rms_norm": options["layer_norm"] == "rms",
            "rotary_dim": 0 if is_rotary(options) else None,
            "relative_position": _is_relative(options),
        }
        adds = options["feat_merge"] == "sum" or "encoder.resize.weight" in self.unplaced
        encoder = specs.TransformerEncoderSpec(
            options["enc_layers"],
            num_source_embeddings=1 + len(src.feature_vocabs),
            embeddings_merge=specs.EmbeddingsMerge.ADD if adds else specs.EmbeddingsMerge.CONCAT,
            **shared,
        )
        decoder = specs.TransformerDecoderSpec(options["dec_layers"], **shared)
        features = [f"src_embeddings.features.{number}" for number in range(len(src.feature_vocabs))]
        self._inputs(encoder, "encoder", encoder.embeddings, ["src_embeddings.words", *features])
        self._inputs(decoder, "decoder", [decoder.embeddings], ["tgt_embeddings.words"])
        self._stack(encoder, "encoder")
        self._stack(decoder, "decoder")
        self._linear("generator.projection", decoder.projection)

        spec = specs.TransformerSpec(encoder, decoder)
        spec.config.layer_norm_epsilon = 1e-6
        for vocab in (src.vocab, *src.feature_vocabs):
            spec.register_source_vocabulary(vocab.tokens)
        spec.register_target_vocabulary(self._lexicon.tgt.vocab.tokens)
        return spec

    def _inputs(self, stack: Any, name: str, embeddings: list[Any], table_names: list[str]) -> None:
        options, is_sum = self._options, self._options["feat_merge"] == "sum"
        tables = [self.unplaced.pop(f"{table}.weight") for table in table_names]
        widths = [table.shape[1] for table in tables]
        width = widths[0] if is_sum else sum(widths)
        sinusoids = SINUSOIDS[options["position_encoding_type"]]
        positions = sinusoids(torch.arange(POSITIONS), width) * options["position_encoding"]
        if (resize := self.unplaced.pop(f"{name}.resize.weight", None)) is not None:
            # CTranslate2's encoder has no such layer, but a linear one can be folded into the tables.
            shares = [resize] * len(tables) if is_sum else resize.split(widths, dim=1)
            tables = [table @ share.T for table, share in zip(tables, shares, strict=True)]
            positions = positions @ resize.T
        for embedding, table in zip(embeddings, tables, strict=True):
            embedding.weight = _array(table)
        is_scaled = options["position_encoding"] or options["scale_embeddings"]
        stack.scale_embeddings = width**0.5 if is_scaled else False
        if not options["max_relative_positions"]:
            stack.position_encodings.encodings = _array(positions)

    def _stack(self, stack: Any, name: str) -> None:
        self._norm(f"{name}.norm", stack.layer_norm)
        for number, layer in enumerate(stack.layer):
            own = f"{name}.layers.{number}"
            self._attention(f"{own}.self_attention", layer.self_attention, ["query_key_value", "output"])
            if _is_relative(self._options):
                table = self.unplaced.pop(f"{own}.self_attention.relative.table.weight")
                layer.self_attention.relative_position_keys = _array(table)
                layer.self_attention.relative_position_values = _array(table)
            if name == "decoder":
                self._attention(f"{own}.source_attention", layer.attention, ["query", "key_value", "output"])
            ffn = layer.ffn
            gate = [ffn.linear_0_noact] if hasattr(ffn, "linear_0_noact") else []
            self._norm(f"{own}.feed_forward.norm", ffn.layer_norm)
            self._linear(f"{own}.feed_forward.widen", ffn.linear_0, *gate)
            self._linear(f"{own}.feed_forward.narrow", ffn.linear_1)

    def _attention(self, name: str, attention: Any, projections: list[str]) -> None:
        self._norm(f"{name}.norm", attention.layer_norm)
        for projection, linear in zip(projections, attention.linear, strict=True):
            self._linear(f"{name}.{projection}", linear)

    def _norm(self, name: str, norm: Any) -> None:
        norm.gamma = _array(self.unplaced.pop(f"{name}.weight"))
        if hasattr(norm, "beta"):
            norm.beta = _array(self.unplaced.pop(f"{name}.bias"))

    def _linear(self, name: str, *parts: Any) -> None:
        """Several parts share the outputs equally."""
        for kind in ("weight", "bias"):
            if (whole := self.unplaced.pop(f"{name}.{kind}", None)) is not None:
                for part, share in zip(parts, whole.chunk(len(parts)), strict=True):
                    setattr(part, kind, _array(share))


def _array(tensor: Tensor) -> Any:
    """A copy, as quantising works in place."""
    return tensor.detach().cpu().numpy().copy()
