"""A Transformer's weights under CTranslate2's names, and what CTranslate2 cannot express."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onmtlite.checkpoint.architecture import Architecture, embedding_scale, flag, foreign_parts
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.whisper_tokens import WhisperIds
from onmtlite.models.layers.positions import SINUSOIDS

POSITIONS = 2048  # CTranslate2's own sinusoids are ordered differently, so it is given a table of ours

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu-tanh": "GELUTanh", "swish": "SWISH"}
_KINDS_OF_POSITION = ("position_encoding", "max_relative_positions", "relative_positions_buckets")


def longest_sequence(options: Architecture) -> int | None:
    """How many positions the converted model has. Relative ones have no end."""
    if options["max_relative_positions"] or options["relative_positions_buckets"]:
        return None
    return options["n_positions"] - options["position_shift"] if _learns_positions(options) else POSITIONS


def _learns_positions(options: Architecture) -> bool:
    return options["position_encoding"] and options["position_encoding_type"] == "Learned"


def obstacles(options: Architecture, lexicon: Lexicon) -> list[str]:
    """The model's options that have no counterpart."""
    if options["model_type"] == "whisper":
        activation = options["pos_ffn_activation_fn"]
        return [] if activation == "gelu" else [flag("pos_ffn_activation_fn", activation)]
    found = foreign_parts(options)
    if len(kinds := [flag(name, options[name]) for name in _KINDS_OF_POSITION if options.get(name)]) > 1:
        found.append(" together with ".join(kinds))
    if isinstance(src := lexicon.src, Side) and src.feature_vocabs:
        if options.get("feat_merge") == "mlp":
            found.append("-feat_merge mlp")
        if all(vocab == lexicon.tgt.vocab for vocab in (src.vocab, *src.feature_vocabs)):
            found.append("features that all have the words' own vocabulary")
    return found


class SpecBuilder:
    """Takes each weight out of `unplaced` as it finds it a place."""

    def __init__(self, options: Architecture, lexicon: Lexicon, weights: Mapping[str, Tensor]) -> None:
        self._options, self._lexicon, self.unplaced = options, lexicon, dict(weights)

    def build(self) -> Any:
        from ctranslate2 import specs

        options, src, tgt = self._options, self._lexicon.src, self._lexicon.tgt.vocab
        if not isinstance(src, Side):
            return self._whisper()
        shared = {
            "num_heads": options["heads"],
            "head_dim": options["head_dim"] or None,
            "activation": specs.Activation[_ACTIVATIONS[options["pos_ffn_activation_fn"]]],
            "ffn_glu": options["gated_ffn"],
            "rms_norm": options["layer_norm"] == "rms",
            "no_final_norm": not options["final_norm"],
            "layernorm_embedding": options["embedding_norm"],
            "rotary_dim": 0 if options["max_relative_positions"] == -1 else None,
            "relative_position": options["max_relative_positions"] > 0,
            "relative_attention_bias": options["relative_positions_buckets"] > 0,
        }
        adds = options["feat_merge"] == "sum" or "encoder.resize.weight" in self.unplaced
        encoder = specs.TransformerEncoderSpec(
            options["enc_layers"],
            num_source_embeddings=1 + len(src.feature_vocabs),
            embeddings_merge=specs.EmbeddingsMerge.ADD if adds else specs.EmbeddingsMerge.CONCAT,
            **shared,
        )
        decoder = specs.TransformerDecoderSpec(options["dec_layers"], **shared)
        features = [f"features.{number}" for number in range(len(src.feature_vocabs))]
        self._inputs(encoder, "encoder", "src_embeddings", encoder.embeddings, ["words", *features])
        self._inputs(decoder, "decoder", "tgt_embeddings", [decoder.embeddings], ["words"])
        self._stack(encoder, "encoder")
        self._stack(decoder, "decoder")
        self._linear("generator.projection", decoder.projection)
        if options["output_scale"] != 1:
            decoder.scale_outputs = options["output_scale"]

        spec = specs.TransformerSpec(encoder, decoder)
        config, ids = spec.config, tgt.specials
        config.layer_norm_epsilon = options["norm_eps"]
        config.unk_token, config.eos_token, config.bos_token = tgt.decode([ids.unk, ids.eos, ids.start])
        config.decoder_start_token = config.bos_token
        for vocab in (src.vocab, *src.feature_vocabs):
            spec.register_source_vocabulary(vocab.tokens)
        spec.register_target_vocabulary(tgt.tokens)
        return spec

    def _whisper(self) -> Any:
        from ctranslate2 import specs

        options, vocab, ids = self._options, self._lexicon.tgt.vocab, WhisperIds.of(self._lexicon)
        layers, heads = options["dec_layers"], options["heads"]
        spec = specs.WhisperSpec(options["enc_layers"], heads, layers, heads)
        self._linear("src_embeddings.conv1", spec.encoder.conv1)
        self._linear("src_embeddings.conv2", spec.encoder.conv2)
        spec.encoder.position_encodings.encodings = _array(
            self.unplaced.pop("src_embeddings.positions.weight")
        )
        self._inputs(spec.decoder, "decoder", "tgt_embeddings", [spec.decoder.embeddings], ["words"])
        spec.decoder.scale_embeddings = False
        self._stack(spec.encoder, "encoder")
        self._stack(spec.decoder, "decoder")
        self._linear("generator.projection", spec.decoder.projection)
        spec.register_vocabulary(vocab.tokens)
        spec.config.suppress_ids = list(vocab.specials.never_output)
        spec.config.suppress_ids_begin = [ids.space, ids.eos]
        spec.config.lang_ids = sorted(ids.languages.values())
        # For the times of words: the later half of the layers, as for any model that names no heads.
        spec.config.alignment_heads = list(product(range(layers // 2, layers), range(heads)))
        return spec

    def _inputs(self, stack: Any, name: str, side: str, embeddings: list[Any], parts: list[str]) -> None:
        options, is_sum = self._options, self._options["feat_merge"] == "sum"
        tables = [self.unplaced.pop(f"{side}.{part}.weight").float() for part in parts]
        widths = [table.shape[1] for table in tables]
        width = widths[0] if is_sum else sum(widths)
        positions = self._positions(side, width)
        if options["embedding_norm"]:
            self._norm(f"{side}.norm", stack.layernorm_embedding)
        elif (resize := self.unplaced.pop(f"{name}.resize.weight", None)) is not None:
            # CTranslate2's encoder has no such layer, but a linear one can be folded into the embeddings.
            resize = resize.float()
            shares = [resize] * len(tables) if is_sum else resize.split(widths, dim=1)
            tables = [table @ share.T for table, share in zip(tables, shares, strict=True)]
            positions = positions @ resize.T
        for embedding, table in zip(embeddings, tables, strict=True):
            embedding.weight = _array(table)
        stack.scale_embeddings = float(embedding_scale(options, width))
        if longest_sequence(options):
            stack.position_encodings.encodings = _array(positions)

    def _positions(self, side: str, width: int) -> Tensor:
        options, first = self._options, self._options["position_shift"]
        if _learns_positions(options):
            return self.unplaced.pop(f"{side}.positions.weight")[first:].float().cpu()
        if not options["position_encoding"]:
            return torch.zeros(POSITIONS, width)
        return SINUSOIDS[options["position_encoding_type"]](torch.arange(POSITIONS) + first, width)

    def _stack(self, stack: Any, name: str) -> None:
        options = self._options
        if options["norm_placement"] == "post":
            stack.pre_norm = False  # its constructor would drop the final norm
        if options["final_norm"]:
            self._norm(f"{name}.norm", stack.layer_norm)
        buckets = self.unplaced.pop(f"{name}.relative_bias.weight", None)
        for number, layer in enumerate(stack.layer):
            own, attention = f"{name}.layers.{number}", layer.self_attention
            self._attention(f"{own}.self_attention", attention, ["query_key_value", "output"])
            if options["max_relative_positions"] > 0:
                table = self.unplaced.pop(f"{own}.self_attention.relative.table.weight")
                attention.relative_position_keys = _array(table)
                attention.relative_position_values = _array(table)
            if buckets is not None:
                attention.relative_attention_bias = _array(buckets)
                attention.relative_attention_max_distance = np.int32(
                    options["relative_positions_max_distance"]
                )
            if name == "decoder":
                self._attention(f"{own}.source_attention", layer.attention, ["query", "key_value", "output"])
            ffn = layer.ffn
            gate = [ffn.linear_0_noact] if hasattr(ffn, "linear_0_noact") else []
            self._norm(f"{own}.feed_forward.norm", ffn.layer_norm)
            self._linear(f"{own}.feed_forward.widen", ffn.linear_0, *gate)
            self._linear(f"{own}.feed_forward.narrow", ffn.linear_1)

    def _attention(self, name: str, attention: Any, projections: list[str]) -> None:
        options = self._options
        if options["attn_scaling"]:
            attention.queries_scale = options["attn_scaling"]
        self._norm(f"{name}.norm", attention.layer_norm)
        for projection, linear in zip(projections, attention.linear, strict=True):
            self._linear(f"{name}.{projection}", linear)
            if (
                "key" in (parts := projection.split("_"))
                and linear.has_bias()
                and not options["add_key_bias"]
            ):
                linear.bias.reshape(len(parts), -1)[parts.index("key")] = 0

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
    return tensor.detach().float().cpu().numpy().copy()
