"""OpenNMT-py's flags that are spelt differently here, do nothing here, or are refused."""

import logging
from dataclasses import replace

from onmtlite.options.schema import Entry

logger = logging.getLogger(__name__)

ALIASES = {
    "rnn_size": "hidden_size",
    "enc_rnn_size": "enc_hid_size",
    "dec_rnn_size": "dec_hid_size",
    "start_decay_step": "start_decay_steps",
    "fix_word_vecs_enc": "freeze_word_vecs_enc",
    "fix_word_vecs_dec": "freeze_word_vecs_dec",
    "tgt_prefix": "tgt_file_prefix",
    "max_sent_length": "max_length",
}
VALUE_ALIASES = {
    ("generator_function", "log_softmax"): "softmax",
    ("decay_method", ""): "none",
    ("optim", "fusedadam"): "adam",
    ("optim", "sparseadam"): "adam",
}

_NO_EFFECT_BY_REASON = {
    "onmtlite needs no such tuning": """
        max_generator_batches queue_size pool_factor bucket_size bucket_size_init bucket_size_increment
        prefetch_factor num_workers num_threads vocab_sample_queue_size gpu_verbose_level shard_size
        max_shard_size fast""",
    "torch scales the loss of -model_dtype fp16 by itself": "apex_opt_level loss_scale",
    "translation is always in float32": "fp32",
    "training always shuffles": "shuffle",
    "copying needs no preparation": "dynamic_dict",
    "a header line is recognised": "embeddings_type",
    "validation scores the output alone": "valid_align",
    "rotary positions always turn adjacent pairs, which learns the same": "rotary_interleave",
    "preprocess settles the vocabulary": "share_vocab",
}
NO_EFFECT = {name: reason for reason, names in _NO_EFFECT_BY_REASON.items() for name in names.split()}

# A refused flag is let through when it asks for what happens anyway: `name=value,value`, or off.
_OFF = ("0", "false", "none", "")
_REFUSED_BY_REASON = {
    "use -world_size 1 -gpu_ranks 0 to train, or -gpu 0 to translate": "gpuid=none",
    "use -train_steps, or -single_pass for one epoch": "epochs=none",
    "use -encoder_type brnn": "brnn",
    "onmtlite trains encoder-decoder models only": """
        model_task=seq2seq lm_prior_model lm_prior_lambda lm_prior_tau=1 zero_out_prompt_loss
        insert_mask_before_placeholder response_patterns gpt2_pretok""",
    "LoRA and quantised loading are out of scope": """
        lora_layers lora_embedding lora_rank=2 lora_alpha=1 lora_dropout quant_layers quant_type w_bit=4
        group_size=128 int8 precision=fp32,""",
    "the layers of large language models are out of scope": """
        parallel_mode=data_parallel num_experts num_experts_per_tok=2 multiquery num_kv sliding_window
        parallel_residual shared_layer_norm rotary_theta=10000
        rotary_dim relative_positions_buckets use_ckpting""",
    "graph encoders are out of scope": """
        state_dim=512 n_edge_types=2 n_node=2 n_steps=2 bidir_edges=true bridge_extra_node=true
        src_ggnn_size""",
    "onmtlite does not have this feature": """
        train_ids data_ids data_weights=1 features_vocabs_prefix src_feats_defaults transforms
        self_attn_type=scaled-dot,scaled-dot-flash global_attention_function=softmax
        accum_steps dropout_steps truncated_decoder
        full_context_alignment ratio align_debug dump_beam exp exp_host aan_useffn src_noise data_to_noise
        profile""",
}
REFUSED = {
    name: (reason, tuple(harmless.split(",")) if harmless else _OFF)
    for reason, flags in _REFUSED_BY_REASON.items()
    for name, _, harmless in (flag.partition("=") for flag in flags.split())
}


def modernize(entry: Entry) -> Entry:
    """The same entry under today's name and value."""
    name = ALIASES.get(entry.name, entry.name)
    modern = replace(entry, name=name, words=tuple(VALUE_ALIASES.get((name, w), w) for w in entry.words))
    if modern != entry:
        logger.info("Reading -%s as -%s.", *(" ".join([e.name, *e.words]) for e in (entry, modern)))
    return modern


def dismiss(entry: Entry) -> bool:
    """Note or refuse a flag of OpenNMT-py that is no option here. False if it is not one of those."""
    if entry.name in NO_EFFECT:
        logger.info("-%s has no effect here: %s.", entry.name, NO_EFFECT[entry.name])
        return True
    if entry.name not in REFUSED:
        return False
    reason, harmless = REFUSED[entry.name]
    is_bare_switch = not entry.words and not entry.where
    if is_bare_switch or any(_canonical(word) not in map(_canonical, harmless) for word in entry.words):
        raise entry.error(f"not supported; {reason}.")
    return True


def _canonical(word: str) -> str | float:
    try:
        return float(word)
    except ValueError:
        return word.lower()
