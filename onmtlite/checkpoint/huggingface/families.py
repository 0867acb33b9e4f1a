"""Each family's config keys and weight names beside ours."""

from dataclasses import replace

from onmtlite.checkpoint.huggingface.family import Copied, Family, OneOf

_WIDTHS = "dec_hid_size enc_hid_size src_word_vec_size tgt_word_vec_size"
_ACTIVATIONS = {
    "relu": {"pos_ffn_activation_fn": "relu"},
    "gelu": {"pos_ffn_activation_fn": "gelu"},
    "gelu_new": {"pos_ffn_activation_fn": "gelu-tanh"},
    "gelu_pytorch_tanh": {"pos_ffn_activation_fn": "gelu-tanh"},
    "swish": {"pos_ffn_activation_fn": "swish"},
    "silu": {"pos_ffn_activation_fn": "swish"},
}
_T5_ACTIVATIONS = {
    **{name: own | {"gated_ffn": False} for name, own in _ACTIVATIONS.items()},
    "gated-gelu": {"pos_ffn_activation_fn": "gelu-tanh", "gated_ffn": True},
    **{f"gated-{name}": own | {"gated_ffn": True} for name, own in _ACTIVATIONS.items() if name != "gelu"},
}
_T5_OUTPUT_SCALES = {True: {"output_scale": lambda width: width**-0.5}, False: {"output_scale": 1.0}}
_T5_KEYS: dict[str, Copied | OneOf] = {
    "d_model": Copied(512, _WIDTHS),
    "d_kv": Copied(64, "head_dim"),
    "d_ff": Copied(2048, "transformer_ff"),
    "num_heads": Copied(8, "heads"),
    "num_layers": Copied(6, "enc_layers"),
    "num_decoder_layers": Copied(lambda config: config.get("num_layers", 6), "dec_layers"),
    "relative_attention_num_buckets": Copied(32, "relative_positions_buckets"),
    "relative_attention_max_distance": Copied(128, "relative_positions_max_distance"),
    "layer_norm_epsilon": Copied(1e-6, "norm_eps"),
    "dropout_rate": Copied(0.1, "dropout attention_dropout"),
    "feed_forward_proj": OneOf("relu", _T5_ACTIVATIONS),
    "dense_act_fn": OneOf(None, _ACTIVATIONS),
    "is_gated_act": OneOf(None, {False: {"gated_ffn": False}, True: {"gated_ffn": True}}),
}

# Also FLAN-T5 and ByT5.
T5 = Family(
    "t5",
    "T5ForConditionalGeneration",
    options={"layer_norm": "rms", "attn_scaling": 1.0, "embedding_scale": 1.0},
    keys={
        **_T5_KEYS,
        # Before version 5, transformers said this with tie_word_embeddings.
        "scale_decoder_outputs": OneOf(
            lambda config: config.get("tie_word_embeddings") is not False, _T5_OUTPUT_SCALES
        ),
    },
    modules={
        "{stack}.relative_bias": "{stack}.block.0.layer.0.SelfAttention.relative_attention_bias",
        "{stack}.layers.{n}.self_attention.norm": "{stack}.block.{n}.layer.0.layer_norm",
        "{stack}.layers.{n}.self_attention.query_key_value": "{stack}.block.{n}.layer.0.SelfAttention.q+k+v",
        "{stack}.layers.{n}.self_attention.output": "{stack}.block.{n}.layer.0.SelfAttention.o",
        "encoder.layers.{n}.feed_forward.norm": "encoder.block.{n}.layer.1.layer_norm",
        "encoder.layers.{n}.feed_forward.widen": "encoder.block.{n}.layer.1.DenseReluDense.wi",
        "encoder.layers.{n}.feed_forward.narrow": "encoder.block.{n}.layer.1.DenseReluDense.wo",
        "decoder.layers.{n}.source_attention.norm": "decoder.block.{n}.layer.1.layer_norm",
        "decoder.layers.{n}.source_attention.query": "decoder.block.{n}.layer.1.EncDecAttention.q",
        "decoder.layers.{n}.source_attention.key_value": "decoder.block.{n}.layer.1.EncDecAttention.k+v",
        "decoder.layers.{n}.source_attention.output": "decoder.block.{n}.layer.1.EncDecAttention.o",
        "decoder.layers.{n}.feed_forward.norm": "decoder.block.{n}.layer.2.layer_norm",
        "decoder.layers.{n}.feed_forward.widen": "decoder.block.{n}.layer.2.DenseReluDense.wi",
        "decoder.layers.{n}.feed_forward.narrow": "decoder.block.{n}.layer.2.DenseReluDense.wo",
        "{stack}.norm": "{stack}.final_layer_norm",
    },
    gated_modules={
        "encoder.layers.{n}.feed_forward.widen": "encoder.block.{n}.layer.1.DenseReluDense.wi_0+wi_1",
        "decoder.layers.{n}.feed_forward.widen": "decoder.block.{n}.layer.2.DenseReluDense.wi_0+wi_1",
    },
    ignored=r"EncDecAttention\.relative_attention_bias",
    always_shares_embeddings=True,
)

MT5 = replace(
    T5,
    model_type="mt5",
    class_name="MT5ForConditionalGeneration",
    keys={
        **_T5_KEYS,
        "d_ff": Copied(1024, "transformer_ff"),
        "num_heads": Copied(6, "heads"),
        "num_layers": Copied(8, "enc_layers"),
        "num_decoder_layers": Copied(lambda config: config.get("num_layers", 8), "dec_layers"),
        "feed_forward_proj": OneOf("gated-gelu", _T5_ACTIVATIONS),
    },
)

# The other families are fairseq's Transformer, with their own norms and positions.
_FAIRSEQ_OPTIONS = {"norm_eps": 1e-5, "add_qkvbias": True, "add_ffnbias": True, "position_encoding": True}
_POST_NORM = {"norm_placement": "post", "final_norm": False}
_LEARNED_POSITIONS = {"position_encoding_type": "Learned", "position_shift": 2, "embedding_norm": True}
_EMBEDDING_SCALES = {True: {"embedding_scale": lambda width: width**0.5}, False: {"embedding_scale": 1.0}}
_FAIRSEQ_KEYS: dict[str, Copied | OneOf] = {
    "d_model": Copied(1024, _WIDTHS),
    "encoder_layers": Copied(12, "enc_layers"),
    "decoder_layers": Copied(12, "dec_layers"),
    "encoder_attention_heads": Copied(16, "heads"),
    "decoder_attention_heads": Copied(16, "heads"),
    "encoder_ffn_dim": Copied(4096, "transformer_ff"),
    "decoder_ffn_dim": Copied(4096, "transformer_ff"),
    "activation_function": OneOf("gelu", _ACTIVATIONS),
    "scale_embedding": OneOf(False, _EMBEDDING_SCALES),
    "dropout": Copied(0.1, "dropout"),
    "attention_dropout": Copied(0.0, "attention_dropout"),
    "activation_dropout": Copied(0.0, "activation_dropout"),
}
_FAIRSEQ_LAYERS = {
    "{stack}.layers.{n}.self_attention.norm": "{stack}.layers.{n}.self_attn_layer_norm",
    "{stack}.layers.{n}.self_attention.query_key_value": "{stack}.layers.{n}.self_attn.q_proj+k_proj+v_proj",
    "{stack}.layers.{n}.self_attention.output": "{stack}.layers.{n}.self_attn.out_proj",
    "decoder.layers.{n}.source_attention.norm": "decoder.layers.{n}.encoder_attn_layer_norm",
    "decoder.layers.{n}.source_attention.query": "decoder.layers.{n}.encoder_attn.q_proj",
    "decoder.layers.{n}.source_attention.key_value": "decoder.layers.{n}.encoder_attn.k_proj+v_proj",
    "decoder.layers.{n}.source_attention.output": "decoder.layers.{n}.encoder_attn.out_proj",
    "{stack}.layers.{n}.feed_forward.norm": "{stack}.layers.{n}.final_layer_norm",
    "{stack}.layers.{n}.feed_forward.widen": "{stack}.layers.{n}.fc1",
    "{stack}.layers.{n}.feed_forward.narrow": "{stack}.layers.{n}.fc2",
}
_FINAL_NORM = {"{stack}.norm": "{stack}.layer_norm"}

BART = Family(
    "bart",
    "BartForConditionalGeneration",
    options=_FAIRSEQ_OPTIONS | _POST_NORM | _LEARNED_POSITIONS,
    keys={**_FAIRSEQ_KEYS, "max_position_embeddings": Copied(1024, "n_positions", offset=2)},
    modules={
        "{side}_embeddings.positions": "{stack}.embed_positions",
        "{side}_embeddings.norm": "{stack}.layernorm_embedding",
        **_FAIRSEQ_LAYERS,
    },
    prefix="model.",
    ignored=r"\.version$",
    constants={"normalize_before": False},  # for CTranslate2's converter
    has_logits_bias=True,
)

MBART = replace(
    BART,
    model_type="mbart",
    class_name="MBartForConditionalGeneration",
    options=_FAIRSEQ_OPTIONS | _LEARNED_POSITIONS,
    modules={**BART.modules, **_FINAL_NORM},
    constants={"normalize_before": True},
)

MARIAN = Family(
    "marian",
    "MarianMTModel",
    options=_FAIRSEQ_OPTIONS | _POST_NORM | {"position_encoding_type": "SinusoidalMarian"},
    keys=_FAIRSEQ_KEYS,
    modules=_FAIRSEQ_LAYERS,
    prefix="model.",
    ignored=r"embed_positions",
    has_logits_bias=True,
    may_have_two_vocabularies=True,
)

# Also NLLB.
M2M100 = Family(
    "m2m_100",
    "M2M100ForConditionalGeneration",
    options=_FAIRSEQ_OPTIONS | {"position_encoding_type": "SinusoidalConcat"},
    keys={
        **_FAIRSEQ_KEYS,
        "activation_function": OneOf("relu", _ACTIVATIONS),
        "scale_embedding": OneOf(True, _EMBEDDING_SCALES),
        "attention_dropout": Copied(0.1, "attention_dropout"),
        "pad_token_id": OneOf(1, {1: {"position_shift": 2}}),  # positions start after the pad's id
    },
    modules={**_FAIRSEQ_LAYERS, **_FINAL_NORM},
    prefix="model.",
    ignored=r"embed_positions|\.version$",
)

WHISPER = Family(
    "whisper",
    "WhisperForConditionalGeneration",
    options=_FAIRSEQ_OPTIONS
    | {"model_type": "whisper", "add_key_bias": False, "position_encoding_type": "Learned"}
    | {"embedding_scale": 1.0},  # whatever scale_embedding says
    keys={
        **{name: key for name, key in _FAIRSEQ_KEYS.items() if name != "scale_embedding"},
        "d_model": Copied(384, _WIDTHS),
        "encoder_layers": Copied(4, "enc_layers"),
        "decoder_layers": Copied(4, "dec_layers"),
        "encoder_attention_heads": Copied(6, "heads"),
        "decoder_attention_heads": Copied(6, "heads"),
        "encoder_ffn_dim": Copied(1536, "transformer_ff"),
        "decoder_ffn_dim": Copied(1536, "transformer_ff"),
        "dropout": Copied(0.0, "dropout"),
        "max_source_positions": Copied(1500, "audio_positions"),
        "max_target_positions": Copied(448, "n_positions"),
    },
    modules={
        "src_embeddings.conv1": "encoder.conv1",
        "src_embeddings.conv2": "encoder.conv2",
        "{side}_embeddings.positions": "{stack}.embed_positions",
        **_FAIRSEQ_LAYERS,
        **_FINAL_NORM,
    },
    prefix="model.",
    output_layer="proj_out.weight",
)

FAMILIES = {family.model_type: family for family in (T5, MT5, BART, MBART, MARIAN, M2M100, WHISPER)}
