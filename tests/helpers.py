"""Tiny models and made-up corpora."""

import io
import random
import shlex
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import torch

from onmtlite import registry
from onmtlite.batch import Batch, Images, Text
from onmtlite.cli.main import main
from onmtlite.models.builder import DataShape, ModelSpec
from onmtlite.models.initialization import InitOptions, initialize
from onmtlite.options import Config
from onmtlite.vocab import Vocab

ROOT = Path(__file__).parent.parent
GPU_FLAGS = {}  # by command; `pytest --device cuda` fills it
CPU = torch.device("cpu")
VOCAB = Vocab("abcdefgh")
TINY = {
    "hidden_size": 12,
    "word_vec_size": 12,
    "heads": 3,
    "transformer_ff": 20,
    "position_encoding": True,
    "dropout": 0,
    "attention_dropout": 0,
}
TRANSFORMER = {"encoder_type": "transformer", "decoder_type": "transformer"}
MODERN = {
    "layer_norm": "rms",
    "pos_ffn_activation_fn": "silu",
    "max_relative_positions": -1,
    "position_encoding": False,
    "scale_embeddings": True,
}
T5_LIKE = {
    "layer_norm": "rms",
    "head_dim": 5,
    "attn_scaling": 1.0,
    "pos_ffn_activation_fn": "gelu-tanh",
    "gated_ffn": True,
    "position_encoding": False,
    "relative_positions_buckets": 4,
    "relative_positions_max_distance": 5,
    "generator_bias": False,
    "output_scale": 0.5,
}
BART_LIKE = {
    "norm_placement": "post",
    "final_norm": False,
    "norm_eps": 1e-5,
    "embedding_norm": True,
    "embedding_scale": 1.0,
    "position_encoding_type": "Learned",
    "position_shift": 2,
    "n_positions": 300,
    "add_qkvbias": True,
    "add_key_bias": False,
}
DECODERS = [{"input_feed": False}, *({"decoder_type": name} for name in registry.decoders.names())]
UNEQUAL = {"hidden_size": -1, "enc_hid_size": 6, "dec_hid_size": 9, "enc_layers": 1, "dec_layers": 3}

# Every registered pair, then the options that change what a component computes.
ARCHITECTURES = [
    *(
        {"encoder_type": encoder, "decoder_type": decoder}
        for encoder in registry.encoders.names()
        for decoder in registry.decoders.names()
    ),
    *({"generator_function": name} for name in registry.generators.names()),
    *({"embedder_type": name} for name in registry.embeddings.names()),
    *(
        {"rnn_type": cell, "input_feed": feed, "global_attention": attention}
        for cell in ("LSTM", "GRU")
        for feed in (True, False)
        for attention in ("dot", "general", "mlp", "none")
    ),
    *({**decoder, "coverage_attn": True, "copy_attn": True, "reuse_copy_attn": True} for decoder in DECODERS),
    *({**decoder, "copy_attn": True, "copy_attn_type": "mlp"} for decoder in DECODERS),
    *({"context_gate": gate, "input_feed": gate != "target"} for gate in ("source", "target", "both")),
    *({"features": 2, "feat_merge": merge, **TRANSFORMER} for merge in ("concat", "sum", "mlp")),
    *(
        {"model_type": kind, "height": height, "encoder_type": encoder, "conv_channels": [3, 4]}
        for kind, height in (("img", 0), ("img", 6), ("audio", 7))
        for encoder in ("brnn", "transformer")
    ),
    *(
        {"encoder_type": encoder, "decoder_type": decoder, **UNEQUAL}
        for encoder, decoder in (("cnn", "rnn"), ("mean", "rnn"), ("brnn", "cnn"), ("cnn", "transformer"))
    ),
    {"encoder_type": "cnn", "decoder_type": "cnn", "cnn_kernel_width": 4},
    {"decoder_type": "cnn", "cnn_kernel_width": 1},
    {"encoder_type": "brnn", "bridge": True},
    {"encoder_type": "brnn", "hidden_size": -1, "enc_hid_size": 8, "dec_hid_size": 6, "enc_layers": 3},
    {**TRANSFORMER, "hidden_size": -1, "enc_hid_size": 6, "dec_hid_size": 9, "dec_layers": 1},
    {**TRANSFORMER, "share_embeddings": True, "share_decoder_embeddings": True, "add_qkvbias": True},
    {**TRANSFORMER, **MODERN},
    {**TRANSFORMER, **T5_LIKE},
    {**TRANSFORMER, **BART_LIKE},
    {**TRANSFORMER, "max_relative_positions": 2, "position_encoding": False},
    {**TRANSFORMER, "self_attn_type": "average", "aan_useffn": True},
    {"global_attention_function": "sparsemax", "copy_attn": True, "coverage_attn": True},
    {**TRANSFORMER, "pos_ffn_activation_fn": "gated-gelu", "add_ffnbias": True},
]

SMALL_TRANSFORMER = (
    "-encoder_type transformer -decoder_type transformer -layers 1 -hidden_size 32 -word_vec_size 32 "
    "-heads 4 -transformer_ff 64 -position_encoding -param_init 0 -dropout 0 -attention_dropout 0"
)
QUICK_LEARNING = "-optim muon -learning_rate 0.02 -decay_method linear -warmup_steps 20 -normalization tokens"


def describe(options):
    return ",".join(f"{name}={value}" for name, value in options.items())


def tiny_model(vocab=VOCAB, seed=0, features=0, height=None, **options):
    torch.manual_seed(seed)
    src = (len(vocab),) * (1 + features) if height is None else (1, height)
    model = ModelSpec.read(Config(TINY | options)).build(DataShape(src, len(vocab), shares_vocab=True))
    initialize(model, InitOptions(param_init=0.5))
    return model


def random_pairs(lengths=((3, 5), (7, 2), (1, 4), (5, 0), (4, 6))):
    rng = random.Random(0)
    return [
        tuple([rng.randrange(4, len(VOCAB)) for _ in range(length)] for length in pair) for pair in lengths
    ]


def source_of(sources, features=0, height=None, **_):
    """Ids as the source that an architecture reads: text, text with features, or pictures made from them."""
    if height is not None:
        draws = [(np.random.default_rng(ids), height or 3 + len(ids), 3 * len(ids)) for ids in sources]
        return Images.of([rng.random((1, rows, columns)) for rng, rows, columns in draws], CPU)
    ids = [
        np.stack([np.roll(own, n) for n in range(1 + features)], axis=1) if features else own
        for own in sources
    ]
    return Text.of(ids, sources, CPU)


def batch_of(pairs, vocab=VOCAB, **architecture):
    sources, targets = zip(*pairs, strict=True)
    return Batch.of(source_of(sources, **architecture), targets, len(vocab))


def decode(model, batch):
    return model.score(batch, attention=True)[1]


def assert_same_gradients(fast, plain, inputs, **tolerance):
    """Two results agree, and so do their gradients under the same random weighting."""
    torch.testing.assert_close(fast, plain, **tolerance)
    weighting = torch.randn_like(plain)
    torch.testing.assert_close(
        torch.autograd.grad(fast, inputs, weighting),
        torch.autograd.grad(plain, inputs, weighting),
        **tolerance,
    )


def write_lines(path, lines):
    Path(path).write_bytes("".join(f"{line}\n" for line in lines).encode())


def read_lines(path):
    return Path(path).read_bytes().decode().split("\n")[:-1]


def write_reversal(prefix, count, seed=0):
    """Letters, and the same letters backwards."""
    rng = random.Random(seed)
    sources = [rng.choices("abcdefgh", k=rng.randint(2, 7)) for _ in range(count)]
    write_lines(f"{prefix}.src", map(" ".join, sources))
    write_lines(f"{prefix}.tgt", (" ".join(reversed(source)) for source in sources))


def made_up_sentences(count, seed=0):
    rng, syllables = random.Random(seed), ["ka", "lo", "mi", "ster", "un", "pra", "de"]
    return [
        " ".join("".join(rng.choices(syllables, k=rng.randint(1, 3))) for _ in range(4)) for _ in range(count)
    ]


def run(command):
    """Run a command that must succeed, and return its log."""
    status, log = call(command)
    assert status == 0, log
    return log


def refused(command):
    """Run a command that must fail with one clear message, and return that."""
    status, log = call(command)
    assert status == 1, log
    assert "Traceback" not in log
    assert log.count("CRITICAL") == 1
    return log.partition("CRITICAL] ")[2]


def call(command):
    """The exit status and the log."""
    name, _, flags = command.partition(" ")
    command = f"{name} {GPU_FLAGS.get(name, '')} {flags}"
    with redirect_stderr(io.StringIO()) as log:
        return main(shlex.split(command)), log.getvalue()
