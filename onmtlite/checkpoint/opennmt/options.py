"""OpenNMT-py's saved options as ours, and those that onmtlite cannot reproduce."""

from collections.abc import Mapping
from typing import Any

from onmtlite.io.container import Header

_RENAMED = {
    "rnn_size": "hidden_size",
    "enc_rnn_size": "enc_hid_size",
    "dec_rnn_size": "dec_hid_size",
    "fix_word_vecs_enc": "freeze_word_vecs_enc",
    "fix_word_vecs_dec": "freeze_word_vecs_dec",
}
_SCHEDULED = {"dropout": "dropout_steps", "attention_dropout": "dropout_steps", "accum_count": "accum_steps"}

# These mean here what they meant there.
_MODEL = """
    encoder_type decoder_type layers enc_layers dec_layers hidden_size enc_hid_size dec_hid_size word_vec_size
    src_word_vec_size tgt_word_vec_size position_encoding position_encoding_type feat_merge share_embeddings
    share_decoder_embeddings dropout attention_dropout label_smoothing rnn_type input_feed bridge context_gate
    global_attention global_attention_function coverage_attn generator_function copy_attn copy_attn_type
    reuse_copy_attn copy_attn_force copy_loss_by_seqlength heads transformer_ff layer_norm self_attn_type
    pos_ffn_activation_fn max_relative_positions aan_useffn alignment_layer alignment_heads
    full_context_alignment"""
_OPTIMIZER = """
    optim learning_rate max_grad_norm adam_beta1 adam_beta2 adagrad_accumulator_init decay_method warmup_steps
    learning_rate_decay start_decay_steps decay_steps"""
_RUN = """
    train_steps single_pass batch_size batch_type batch_size_multiple accum_count normalization average_decay
    average_every valid_steps lambda_coverage lambda_align freeze_word_vecs_enc freeze_word_vecs_dec
    freeze_encoder freeze_decoder"""

# The only values that convert: in any model, in one with an RNN, and in one with a Transformer.
_ALWAYS: dict[str, tuple[Any, ...]] = {
    "model_type": ("text",),
    "model_task": ("seq2seq",),
    "encoder_type": ("rnn", "brnn", "mean", "transformer"),
    "decoder_type": ("rnn", "transformer"),
    "lora_layers": ([],),
    "lora_embedding": (False,),
    "quant_layers": ([],),
}
_WITH_RNN = {"rnn_type": ("LSTM", "GRU")}
_WITH_TRANSFORMER: dict[str, tuple[Any, ...]] = {
    "multiquery": (False,),
    "norm_eps": (1e-6,),
    "num_experts": (0,),
    "parallel_residual": (False,),
    "relative_positions_buckets": (0,),
    "sliding_window": (0,),
}


class OldOptions:
    """Under today's names, and with the values that were in force at `step`."""

    def __init__(self, saved: Mapping[str, Any], step: int) -> None:
        self.is_from_3 = "enc_hid_size" in saved
        values = {new: saved[old] for old, new in _RENAMED.items() if old in saved} | dict(saved)
        self._values = {name: value for name, value in values.items() if value is not None}
        self._values.setdefault("attention_dropout", saved["dropout"])
        for name, steps in _SCHEDULED.items():
            if isinstance(stages := self._values.get(name), list):
                reached = sum(start <= step for start in saved.get(steps) or [0])
                self._values[name] = stages[min(max(reached, 1), len(stages)) - 1]

    def get(self, name: str, default: Any = None) -> Any:
        return self._values.get(name, default)

    def obstacles(self) -> list[str]:
        encoder, decoder = self.get("encoder_type"), self.get("decoder_type")
        allowed = dict(_ALWAYS)
        if {encoder, decoder} & {"rnn", "brnn"}:
            allowed |= _WITH_RNN
        if "transformer" in (encoder, decoder):
            allowed |= _WITH_TRANSFORMER | {"num_kv": (0, self.get("heads"))}
            if self.get("max_relative_positions", 0) < 0:
                head_size = self._side("hidden_size", "dec_hid_size") // self.get("heads")
                allowed |= {
                    "max_relative_positions": (-1,),
                    "rotary_theta": (10000,),
                    "rotary_dim": (0, head_size),
                }
        found = [
            _flag(name, self.get(name))
            for name, fine in allowed.items()
            if self.get(name, fine[0]) not in fine
        ]
        depths = [self._side("layers", f"{side}_layers") for side in ("enc", "dec")]
        if encoder in ("rnn", "brnn") and decoder == "rnn" and depths[0] != depths[1]:
            found.append(f"RNNs of -enc_layers {depths[0]} and -dec_layers {depths[1]}")
        return found

    def model(self) -> Header:
        """What the weights do not tell. Options that OpenNMT-py passed over are set to what it did."""
        options = self._pick(_MODEL) | {"bridge_groups": "adjacent"}
        if options["decoder_type"] == "transformer":
            options |= {"bridge": False, "coverage_attn": False, "reuse_copy_attn": True}
        if options.get("reuse_copy_attn"):
            options.pop("copy_attn_type", None)
        if options.get("copy_attn") or options.get("generator_function") == "log_softmax":
            options["generator_function"] = "softmax"
        return options

    def training(self) -> Header:
        """As a checkpoint's `training`, without anything that only a run of onmtlite has."""
        optimizer = self._pick(_OPTIMIZER)
        optimizer["adam_eps"] = 1e-8 if self.is_from_3 else 1e-9
        if "adam" in optimizer.setdefault("optim", "sgd"):  # its fused, sparse and 8-bit forms too
            optimizer["optim"] = "adam"
        optimizer["decay_method"] = optimizer.get("decay_method") or "none"
        return {"optimizer": optimizer, "options": {"train_steps": 0} | self._pick(_RUN)}

    def _pick(self, names: str) -> Header:
        return {name: self._values[name] for name in names.split() if name in self._values}

    def _side(self, shorthand: str, own: str) -> int:
        return int(self.get(shorthand) if self.get(shorthand, -1) > 0 else self.get(own))


def _flag(name: str, value: Any) -> str:
    words = [] if value is True else value if isinstance(value, list) else [value]
    return " ".join([f"-{name}", *map(str, words)])
