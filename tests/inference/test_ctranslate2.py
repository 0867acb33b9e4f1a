"""The CTranslate2 export and engine, against the native model."""

from pathlib import Path

import ctranslate2
import pytest
import torch

from onmtlite import Translator, errors
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.collation import collate
from onmtlite.data.lexicon import Lexicon
from onmtlite.inference.ctranslate2_engine import CTranslate2Engine, strategy
from onmtlite.search.base import SearchOptions
from tests.helpers import BART_LIKE, CPU, MODERN, T5_LIKE, TRANSFORMER, read_lines, refused, run, write_lines
from tests.inference.checkpoints import SOURCES, TARGETS, random_checkpoint, translate

CT2 = "-engine ctranslate2"
UNEQUAL = {"hidden_size": -1, "enc_hid_size": 6, "dec_hid_size": 18, "dec_layers": 1}
VARIANTS = [
    {},
    {"position_encoding": False},
    {"share_embeddings": True, "share_decoder_embeddings": True, "add_qkvbias": True, "add_ffnbias": True},
    UNEQUAL,
    {"features": 2, "feat_merge": "sum"},
    {"features": 2, "feat_merge": "sum", **UNEQUAL},
    {"features": 2, "feat_merge": "concat"},
    {"features": 1, "feat_merge": "concat", "feat_vec_size": [6], "hidden_size": 18},
    {"layer_norm": "rms"},
    *({"pos_ffn_activation_fn": name, "add_ffnbias": True} for name in ("gelu", "silu", "gated-gelu")),
    {"max_relative_positions": -1, "position_encoding": False},
    {"max_relative_positions": -1, "position_encoding": False, "scale_embeddings": True, **UNEQUAL},
    {"position_encoding": False, "scale_embeddings": True},
    T5_LIKE,
    BART_LIKE,
    {"norm_placement": "post", "position_encoding_type": "SinusoidalConcat", "position_shift": 2},
    {"final_norm": False, "position_encoding_type": "Learned", "lora_rank": 2, **UNEQUAL},
    {**MODERN, "add_qkvbias": True, "add_key_bias": False, "head_dim": 6},
]


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_exported_model_gives_the_native_probabilities(options):
    path = random_checkpoint(**TRANSFORMER, **options)
    run(f"export -model {path} -output ct2")
    checkpoint = Checkpoint.open(path)
    sources = [[token + "￨x" * options.get("features", 0) for token in line.split()] for line in SOURCES]
    targets = [line.split() for line in TARGETS]
    exported = ctranslate2.Translator("ct2", intra_threads=1).score_batch(sources, targets)
    examples = [checkpoint.lexicon.example(*pair) for pair in zip(sources, targets, strict=True)]
    native, _ = checkpoint.restore_model().eval().score(collate(examples, checkpoint.lexicon, CPU))
    flat = torch.tensor([log_prob for result in exported for log_prob in result.log_probs])
    torch.testing.assert_close(flat, native, atol=1e-3, rtol=1e-3)

    write_lines("src", [" ".join(source) for source in sources])
    greedy = f"-model {path} -src src -beam_size 1 -min_length 4 -max_length 6"
    assert translate(f"{greedy} {CT2}") == translate(greedy)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-batch_size 1",
        "-batch_type tokens -batch_size 20",
        "-min_length 6 -max_length 6",
        "-min_length 5 -max_length_ratio 0.3",
        "-block_ngram_repeat 1 -ban_unk_token",
        "-report_align -replace_unk",
        "-tgt prefixes -tgt_file_prefix",
        "-tgt prefixes -tgt_file_prefix -min_length 5 -max_length_ratio 0.1",
    ],
)
def test_greedy_output_is_the_native_one(flags, toy, half_trained):
    write_lines("src", [*read_lines(toy / "test.src"), "", "a <s> zebra </s>"])
    write_lines("prefixes", ["h zebra", "", "c"] * 14)
    command = f"-model {half_trained} -src src -beam_size 1 {flags}"
    assert translate(f"{command} {CT2}") == translate(command)


@pytest.mark.parametrize(
    "flags", ["-beam_size 1", "-n_best 3", "-length_penalty none", "-alpha 0.5", "-max_length 3"]
)
def test_an_output_has_the_same_score_on_both_engines(flags, toy, half_trained):
    command = f"-model {half_trained} -src {toy}/test.src -with_score {flags}"
    pairs = [
        (ours.split("\t"), theirs.split("\t"))
        for ours, theirs in zip(translate(command), translate(f"{command} {CT2}"), strict=True)
    ]
    gaps = [abs(float(ours[1]) - float(theirs[1])) for ours, theirs in pairs if ours[0] == theirs[0]]
    assert len(gaps) > 0.7 * len(pairs)
    assert max(gaps) < 0.02  # CTranslate2 gives the probability of <s> and <blank> to the other tokens


def test_a_beam_wider_than_the_choices_gives_no_banned_output(half_trained):
    write_lines("src", ["a b"])
    command = f"-model {half_trained} -src src -n_best 14 -max_length 1"
    assert translate(f"{command} {CT2}") == translate(command)


def test_batches_in_parallel_keep_their_order(toy, half_trained, monkeypatch):
    command = f"-model {half_trained} -src {toy}/test.src -beam_size 1 -batch_size 3"
    native = translate(command)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert translate(f"{command} {CT2}") == native


def test_int8_stays_close_and_is_smaller(toy, half_trained):
    command = f"-model {half_trained} -src {toy}/test.src -with_score {CT2}"
    exact, rounded = translate(command), translate(f"{command} -compute_type int8")
    assert exact != rounded
    assert sum(a.split("\t")[0] == b.split("\t")[0] for a, b in zip(exact, rounded, strict=True)) >= 20
    sizes = []
    for quantization in ("int8", "float16", "float32"):
        run(f"export -model {half_trained} -output {quantization} -quantization {quantization}")
        (result,) = ctranslate2.Translator(quantization, compute_type="float32").translate_batch([["a", "b"]])
        assert result.hypotheses[0]
        sizes.append(Path(quantization, "model.bin").stat().st_size)
    assert max(sizes[:2]) < sizes[2]


def test_a_seed_repeats_the_samples(toy, half_trained):
    command = f"-model {half_trained} -src {toy}/test.src -batch_size 8 -random_sampling_topk 99 {CT2} -seed"
    assert translate(f"{command} 1") == translate(f"{command} 1") != translate(f"{command} 2")


def test_the_folder_has_the_subword_models_and_replaces_nothing(toy):
    files = f"-train_src {toy}/valid.src -train_tgt {toy}/valid.tgt"
    run(f"preprocess {files} -subword bpe -subword_vocab_size 16 -save_data data")
    lexicon = Lexicon.load("data.vocab.pt")
    path = random_checkpoint(lexicon=lexicon, **TRANSFORMER)
    run(f"export -model {path} -output ct2")
    assert Path("ct2/source.spm").read_bytes() == lexicon.src.tokenizer.sentencepiece
    assert Path("ct2/target.spm").read_bytes() == lexicon.tgt.tokenizer.sentencepiece
    for taken in ("ct2", "data.vocab.pt"):
        assert "already exists" in refused(f"export -model {path} -output {taken}")


def test_one_error_names_all_that_cannot_be_converted():
    path = random_checkpoint(
        decoder_type="cnn", copy_attn=True, coverage_attn=True, features=1, feat_merge="mlp"
    )
    write_lines("src", ["a￨x"])
    for command in (
        f"export -model {path} -output out",
        f"translate -model {path} -src src -output out {CT2}",
    ):
        message = refused(command)
        for part in (
            "-encoder_type rnn",
            "-decoder_type cnn",
            "-copy_attn",
            "-coverage_attn",
            "-feat_merge mlp",
        ):
            assert part in message
        assert not Path("out").exists()


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (f"{CT2} -length_penalty wu -alpha 0.6", "-length_penalty wu"),
        (f"{CT2} -coverage_penalty wu -beta 0.2", "-coverage_penalty"),
        (f"{CT2} -max_length 3000", "-max_length"),
        (f"{CT2} -block_ngram_repeat 2 -ignore_when_blocking a", "-ignore_when_blocking"),
        (f"{CT2} -random_sampling_epsilon 0.1", "-random_sampling_epsilon"),
        (f"{CT2} -model m_step_1.pt m_step_1.pt", "ensemble"),
        (f"{CT2} -gpu -1 -compute_type float16", "-compute_type float16"),
        ("-compute_type int8_float16", "-engine ctranslate2"),
    ],
)
def test_what_an_engine_lacks_is_refused_before_any_output(flags, named):
    write_lines("src", SOURCES)
    assert named in refused(f"translate -model {random_checkpoint(**TRANSFORMER)} -src src {flags}")
    assert not Path("pred.txt").exists()


def test_ctc_must_be_turned_off():
    write_lines("src", SOURCES)
    command = f"-model {random_checkpoint(**TRANSFORMER, lambda_ctc=1)} -src src -beam_size 1 -max_length 5"
    assert "-ctc_weight" in refused(f"translate {command} {CT2}")
    assert translate(f"{command} -ctc_weight 0 {CT2}") == translate(f"{command} -ctc_weight 0")


def test_a_line_beyond_the_positions_loses_no_other(half_trained):
    write_lines("src", ["a b", "a " * 2049, "c d"])
    assert "line 2: too large" in refused(f"translate -model {half_trained} -src src {CT2}")
    assert list(map(bool, read_lines("pred.txt"))) == [True, False, True]


@pytest.mark.parametrize(("flags", "extra"), [(CT2, "[ctranslate2]"), ("-mbr 4", "[mbr]")])
def test_a_missing_extra_is_named(flags, extra, toy, half_trained, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    assert extra in refused(f"translate -model {half_trained} -src {toy}/test.src {flags}")


def test_top_k_fits_the_choices_and_a_gpus_shared_memory():
    def top_k(choices, device, **options):
        return strategy(SearchOptions(**options), choices, torch.device(device))["sampling_topk"]

    assert (top_k(100, "cpu", random_sampling_topk=40), top_k(30, "cpu", random_sampling_topk=40)) == (40, 0)
    assert top_k(32000, "cpu", random_sampling_topp=0.9) == 0
    assert 0 < 8 * top_k(32000, "cuda", random_sampling_topp=0.9) <= 48 * 1024


def test_the_torch_model_stays_off_the_gpu_that_ctranslate2_uses(half_trained, monkeypatch):
    """The meta device stands in for a GPU: a model that is moved there has no weights left to score with."""
    expected = Translator.load(half_trained).score(SOURCES, TARGETS)

    def on_the_cpu(checkpoint, members, device, *rest):
        assert device.type == "meta"
        return CTranslate2Engine(checkpoint, members, CPU, *rest)

    monkeypatch.setattr("onmtlite.api.decoding.pick_device", lambda *_: torch.device("meta"))
    monkeypatch.setattr("onmtlite.inference.loading.CTranslate2Engine", on_the_cpu)
    assert Translator.load(half_trained, engine="ctranslate2").score(SOURCES, TARGETS) == expected


def test_a_missing_cublas_is_found_as_the_model_loads(half_trained, monkeypatch):
    def lacking(*_, **__):
        raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    monkeypatch.setattr(ctranslate2.Translator, "translate_batch", lacking)
    with pytest.raises(errors.UserError, match="CUDA 12"):
        Translator.load(half_trained, engine="ctranslate2")
