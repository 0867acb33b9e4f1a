"""OpenNMT-py's weights under our names and in our shapes."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from onmtlite.checkpoint.opennmt.vocabularies import OldVocabularies, by_new_ids
from onmtlite.io.container import Header
from onmtlite.models.layers.positions import SINUSOIDS

# OpenNMT-py stores these, and no output of its own depends on them.
_DEAD = re.compile(r".*\.(mask|linear_cover\.weight|copy_attn\.linear_out\.\w+)|encoder\.bridge\..*")
_RECURRENT = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def options_from_weights(old: Mapping[str, Tensor]) -> Header:
    """Releases differ in their biases, and a feature's width depended on the old vocabulary's size."""
    tables = "encoder.embeddings.make_embedding.emb_luts"
    count = sum(name.startswith(tables) for name in old)
    return {
        "add_qkvbias": any(name.endswith("linear_query.bias") and "transformer" in name for name in old),
        "add_ffnbias": any(name.endswith("feed_forward.w_1.bias") for name in old),
        "feat_vec_size": [old[f"{tables}.{number}.weight"].shape[1] for number in range(1, count)] or [-1],
    }


class WeightConverter:
    """Takes each old weight as it finds it a place. `options` are a `ModelSpec`'s values."""

    def __init__(
        self, old: Mapping[str, Tensor], options: Header, vocabs: OldVocabularies, turns_halves: bool
    ) -> None:
        self._old, self._options, self._vocabs = dict(old), options, vocabs
        self._turns_halves = turns_halves and options.get("max_relative_positions") == -1
        self._new: dict[str, Tensor] = {}

    def convert(self) -> dict[str, Tensor]:
        self._embeddings("encoder", "src_embeddings", self._vocabs.src)
        self._embeddings("decoder", "tgt_embeddings", self._vocabs.tgt)
        if self._options["encoder_type"] == "transformer":
            self._transformer_encoder()
        elif self._options["encoder_type"] != "mean":
            self._rnn_encoder()
        if self._options["decoder_type"] == "transformer":
            self._transformer_decoder()
        else:
            self._rnn_decoder()
        self._generator()
        return self._new

    def obstacles(self) -> list[str]:
        """After `convert`."""
        return [f"the weight {name}" for name in self._old if not _DEAD.fullmatch(name)][:3]

    def _layer(self, new: str, *parts: str) -> None:
        """A weight and any bias. Several parts become one wide layer."""
        for kind in ("weight", "bias"):
            if kind == "weight" or f"{parts[0]}.bias" in self._old:
                self._new[f"{new}.{kind}"] = torch.cat([self._old.pop(f"{part}.{kind}") for part in parts])

    def _embeddings(self, stack: str, new: str, vocabs: list[list[str]]) -> None:
        old = f"{stack}.embeddings.make_embedding"
        for number, tokens in enumerate(vocabs):
            table = f"features.{number - 1}" if number else "words"
            self._new[f"{new}.{table}.weight"] = by_new_ids(
                self._old.pop(f"{old}.emb_luts.{number}.weight"), tokens
            )
        if f"{old}.mlp.0.weight" in self._old:
            self._layer(f"{new}.mlp", f"{old}.mlp.0")
        if self._options["position_encoding"] and f"{old}.pe.pe" in self._old:
            stored = self._old[f"{old}.pe.pe"][:20, 0]
            own = SINUSOIDS[self._options["position_encoding_type"]](
                torch.arange(len(stored)), stored.shape[1]
            )
            if torch.allclose(stored, own, atol=0.01):  # any other table is left over, and so refused
                del self._old[f"{old}.pe.pe"]

    def _recurrent(self, new: str, old_pattern: str) -> None:
        for name in _RECURRENT:
            self._new[f"{new}.cell.{name}_l0"] = self._old.pop(old_pattern.format(name))

    def _rnn_encoder(self) -> None:
        options = self._options
        directions = ("", "_reverse") if options["encoder_type"] == "brnn" else ("",)
        suffixes = [f"_l{layer}{way}" for layer in range(options["enc_layers"]) for way in directions]
        for number, suffix in enumerate(suffixes):
            self._recurrent(f"encoder.layers.{number}", "encoder.rnn.{}" + suffix)
        if options["bridge"]:
            for part in range(2 if options["rnn_type"] == "LSTM" else 1):
                self._layer(f"encoder.bridges.{part}", f"encoder.bridge.{part}")

    def _rnn_decoder(self) -> None:
        options, width = self._options, self._options["dec_hid_size"]
        for number in range(options["dec_layers"]):
            old = f"layers.{number}.{{}}" if options["input_feed"] else f"{{}}_l{number}"
            self._recurrent(f"decoder.layers.{number}", f"decoder.rnn.{old}")
        if options["input_feed"]:
            first = "decoder.layers.0.cell.weight_ih_l0"
            self._new[first], self._new["decoder.feed.weight"] = self._new[first].tensor_split(
                [-width], dim=1
            )
        if options["global_attention"] != "none":
            self._attention_scores("decoder.attention", "decoder.attn")
            self._layer("decoder.attention.output", "decoder.attn.linear_out")
        if options["coverage_attn"]:  # it never reached OpenNMT-py's scores, so the gate starts shut
            self._new["decoder.attention.coverage.gate.weight"] = torch.zeros(1, width)
            self._new["decoder.attention.coverage.gate.bias"] = torch.zeros(1)
        if options["context_gate"]:
            for new, old in (("gate", "gate"), ("source", "source_proj"), ("target", "target_proj")):
                self._layer(f"decoder.context_gate.{new}", f"decoder.context_gate.context_gate.{old}")

    def _attention_scores(self, new: str, old: str) -> None:
        if f"{old}.linear_in.weight" in self._old:  # applied to the query there, and to the keys here
            self._new[f"{new}.key.weight"] = self._old.pop(f"{old}.linear_in.weight").T
        elif f"{old}.v.weight" in self._old:
            for ours, theirs in (("key", "linear_context"), ("query", "linear_query"), ("score", "v")):
                self._layer(f"{new}.{ours}", f"{old}.{theirs}")

    def _transformer_encoder(self) -> None:
        for number in range(self._options["enc_layers"]):
            new, old = f"encoder.layers.{number}", f"encoder.transformer.{number}"
            self._layer(f"{new}.self_attention.norm", f"{old}.layer_norm")
            self._self_attention(f"{new}.self_attention", f"{old}.self_attn")
            self._feed_forward(f"{new}.feed_forward", f"{old}.feed_forward")
        self._layer("encoder.norm", "encoder.layer_norm")

    def _transformer_decoder(self) -> None:
        for number in range(self._options["dec_layers"]):
            new, old = f"decoder.layers.{number}", f"decoder.transformer_layers.{number}"
            self._layer(f"{new}.self_attention.norm", f"{old}.layer_norm_1")
            if self._options["self_attn_type"] == "average":
                self._layer(f"{new}.self_attention.gates", f"{old}.self_attn.gating_layer")
                if self._options["aan_useffn"]:
                    self._feed_forward(f"{new}.self_attention.feed_forward", f"{old}.self_attn.average_layer")
            else:
                self._self_attention(f"{new}.self_attention", f"{old}.self_attn")
            source, context = f"{new}.source_attention", f"{old}.context_attn"
            self._layer(f"{source}.norm", f"{old}.layer_norm_2")
            self._layer(f"{source}.query", f"{context}.linear_query")
            self._layer(f"{source}.key_value", f"{context}.linear_keys", f"{context}.linear_values")
            self._layer(f"{source}.output", f"{context}.final_linear")
            self._feed_forward(f"{new}.feed_forward", f"{old}.feed_forward")
        self._layer("decoder.norm", "decoder.layer_norm")

    def _self_attention(self, new: str, old: str) -> None:
        query, keys, values = (f"{old}.linear_{part}" for part in ("query", "keys", "values"))
        if self._turns_halves:
            self._pair_halves(query, keys)
        self._layer(f"{new}.query_key_value", query, keys, values)
        self._layer(f"{new}.output", f"{old}.final_linear")
        if self._options["max_relative_positions"] > 0:
            self._layer(f"{new}.relative.table", f"{old}.relative_positions_embeddings")

    def _pair_halves(self, *layers: str) -> None:
        """Rotary positions turned column i of a head with i + d / 2, and ours turn neighbours."""
        for name in (f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias")):
            if name in self._old:
                halves = self._old[name].unflatten(0, (self._options["heads"], 2, -1))
                self._old[name] = halves.transpose(1, 2).flatten(0, 2)

    def _feed_forward(self, new: str, old: str) -> None:
        gated = [f"{old}.w_3"] if f"{old}.w_3.weight" in self._old else []
        self._layer(f"{new}.norm", f"{old}.layer_norm")
        self._layer(f"{new}.widen", f"{old}.w_1", *gated)
        self._layer(f"{new}.narrow", f"{old}.w_2")

    def _generator(self) -> None:
        old = "generator.0" if "generator.0.weight" in self._old else "generator"
        if self._options["copy_attn"]:
            old = "generator.linear"
            self._layer("generator.gate", "generator.linear_copy")
            self._attention_scores("generator.attention", "decoder.copy_attn")
        for kind in ("weight", "bias"):
            rows = self._old.pop(f"{old}.{kind}")
            self._new[f"generator.projection.{kind}"] = by_new_ids(rows, self._vocabs.tgt[0])
