"""OpenNMT-py's flags and values that are spelt differently here, do nothing here, or are refused."""

ALIASES = {
    "rnn_size": "hidden_size",
    "enc_rnn_size": "enc_hid_size",
    "dec_rnn_size": "dec_hid_size",
    "start_decay_step": "start_decay_steps",
    "fix_word_vecs_enc": "freeze_word_vecs_enc",
    "fix_word_vecs_dec": "freeze_word_vecs_dec",
    "max_sent_length": "max_length",
}
COMMAND_ALIASES = {
    "translate": {"gpu_ranks": "gpu"},
    "serve": {"d": "debug", "m": "model", "p": "port", "auth_token": "token", "gpu_ranks": "gpu"},
    "average_models": {"m": "models", "o": "output"},
    "release_model": {"m": "model", "o": "output", "q": "quantization"},
}
SWITCH_ALIASES = {"tgt_prefix": "tgt_file_prefix"}  # with text, it is the prefix transform's
VALUE_ALIASES = {
    ("generator_function", "log_softmax"): "softmax",
    ("decay_method", ""): "none",
    ("self_attn_type", "scaled-dot-flash"): "scaled-dot",
    ("lora_layers", "linear_query"): "query",
    ("lora_layers", "linear_keys"): "key",
    ("lora_layers", "linear_values"): "value",
    ("lora_layers", "final_linear"): "output",
    ("lora_layers", "w_1"): "widen",
    ("lora_layers", "w_2"): "narrow",
    ("optim", "fusedadam"): "adam",
    ("optim", "sparseadam"): "adam",
    **{
        ("log_file_level", str(10 * number)): level
        for number, level in enumerate(("NOTSET", "DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"))
    },
}
STAGED = ("accum_count", "dropout", "attention_dropout")  # values after the first become -later_NAME

_NO_EFFECT_BY_REASON = {
    "onmtlite needs no such tuning": """
        max_generator_batches queue_size pool_factor bucket_size bucket_size_init bucket_size_increment
        prefetch_factor num_workers num_threads vocab_sample_queue_size gpu_verbose_level shard_size
        max_shard_size fast""",
    "torch scales the loss of -model_dtype fp16 by itself": "apex_opt_level loss_scale",
    "translation and averaging are always in float32": "fp32",
    "training always shuffles": "shuffle",
    "copying needs no preparation": "dynamic_dict",
    "a header line is recognised": "embeddings_type",
    "validation scores the output alone": "valid_align",
    "rotary positions always turn adjacent pairs, which learns the same": "rotary_interleave",
    "the checkpoint or the prepared data settles it": """
        share_vocab n_src_feats self_attn_type""",
    "every subword of a word gets the word's features": "reversible_tokenization prior_tokenization",
    "checkpoints hold the vocabularies and transforms": "dump_fields dump_transforms",
    "train never replaces another run's checkpoints": "overwrite",
    "given options always override the checkpoint's where they can": "override_opts",
    "checkpoints are always safetensors files": "save_format",
    "-tensorboard shows sample outputs, and -valid_metrics scores them": """
        verbose scoring_debug dump_preds train_metrics train_eval_steps""",
    "translate runs in one process": "master_ip master_port gpu_backend timeout",
    "OpenNMT-py reads only the forms with src_ and tgt_": """
        subword_nbest subword_alpha onmttok_kwargs""",
    "it belongs to a transform or noise that is out of scope": """
        subword_prefix subword_prefix_is_joiner src_noise_prob
        permute_sent_ratio rotate_ratio insert_ratio random_ratio mask_ratio mask_length poisson_lambda
        replace_length doc_length max_context upper_corpus_ratio response_patterns
        tm_path tm_delimiter fuzzy_corpus_ratio fuzzy_threshold fuzzy_token fuzzymatch_min_length
        fuzzymatch_max_length tags_dictionary_path tags_corpus_ratio max_tags paired_stag paired_etag
        isolated_tag src_delimiter termbase_path src_spacy_language_model tgt_spacy_language_model
        term_corpus_ratio term_example_ratio src_term_stoken tgt_term_stoken tgt_term_etoken
        term_source_delimiter src_eq_tgt same_char same_word scripts_ok scripts_nok src_tgt_ratio
        avg_tok_min avg_tok_max langid src_lang tgt_lang penn norm_quote_commas norm_numbers
        pre_replace_unicode_punct post_remove_control_chars""",
}
NO_EFFECT = {name: reason for reason, names in _NO_EFFECT_BY_REASON.items() for name in names.split()}

LANGUAGE_MODELS = "onmtlite trains encoder-decoder models only"
_QUANTISED = "quantised training is out of scope"
_GRAPHS = "graph encoders are out of scope"

# A refused flag is let through when it asks for what happens anyway: `name=value,value`, or off.
OFF = ("0", "false", "none", "")
_REFUSED_BY_REASON = {
    "use -world_size 1 -gpu_ranks 0 to train, or -gpu 0 to translate": "gpuid=none",
    "use -train_steps, or -single_pass for one epoch": "epochs",
    "use -encoder_type brnn": "brnn",
    "use -max_length_ratio": "ratio",
    "use -verbose with -n_best": "dump_beam",
    "use -tensorboard": "exp exp_host",
    "use torch.profiler": "profile",
    "use the transforms switchout, tokendrop and tokenmask": "src_noise data_to_noise",
    "translate runs in one process": "world_size=1",
    "-report_align aligns outputs; to align references, give them with -tgt_file_prefix": "gold_align",
    "feature vocabularies come from the data, or from -src_vocab NAME.vocab.pt": "features_vocabs_prefix",
    "the special tokens are fixed": "decoder_start_token=<s> default_specials=<unk>,<blank>,<s>,</s>",
    LANGUAGE_MODELS: """
        model_task=seq2seq lm_prior_model lm_prior_lambda lm_prior_tau=1 lambda_prior_lambda
        lambda_prior_tau=1 zero_out_prompt_loss insert_mask_before_placeholder gpt2_pretok""",
    _QUANTISED: "quant_layers quant_type w_bit=4 group_size=128",
    "LoRA adapts the projections of -lora_layers, and no embedding": "lora_embedding",
    "use -engine ctranslate2 with -compute_type": "int8 precision=fp32,fp16,",
    "the layers of large language models are out of scope": """
        parallel_mode=data_parallel num_experts num_experts_per_tok=2 multiquery num_kv sliding_window
        parallel_residual shared_layer_norm rotary_theta=10000 rotary_dim""",
    _GRAPHS: """
        state_dim=512 n_edge_types=2 n_node=2 n_steps=2 bidir_edges=true bridge_extra_node=true
        src_ggnn_size""",
}
REFUSED = {
    name: (reason, tuple(harmless.split(",")) if harmless else OFF)
    for reason, flags in _REFUSED_BY_REASON.items()
    for name, _, harmless in (flag.partition("=") for flag in flags.split())
}

_REFUSED_VALUES_BY_REASON = {
    LANGUAGE_MODELS: """
        encoder_type=transformer_lm decoder_type=transformer_lm transforms=insert_mask_before_placeholder""",
    _QUANTISED: "optim=adamw8bit,pagedadamw8bit,pagedadamw32bit",
    _GRAPHS: "encoder_type=ggnn",
    "mha and ffn include their adapters": "use_ckpting=lora",
    "use LSTM or GRU": "rnn_type=sru",
    "sources are text, images or audio": "data_type=vec model_type=vec",
    "copying needs attention": "copy_attn_type=none",
    "pairs whose features do not match their words are reported as errors": "transforms=filterfeats",
    "apply it to the files beforehand, or write a plug-in": """
        transforms=bart,docify,fuzzymatch,inlinetags,terminology,normalize,uppercase""",
    "filterall does that job, by other rules": "transforms=clean",
    "export as int8 or float16, and choose the type when loading": "quantization=int16,int8_float16",
}
REFUSED_VALUES = {
    (name, value): reason
    for reason, flags in _REFUSED_VALUES_BY_REASON.items()
    for name, _, values in (flag.partition("=") for flag in flags.split())
    for value in values.split(",")
}
