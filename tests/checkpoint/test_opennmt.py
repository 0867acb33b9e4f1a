"""Checkpoints that the real OpenNMT-py wrote, against what it made of them itself."""

import json
import math
import os
import re
import shutil
import subprocess
from argparse import Namespace
from functools import partial
from pathlib import Path

import pytest
import sentencepiece
import torch
from safetensors.torch import load_file

from onmtlite.checkpoint.averaging import average_checkpoints
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.opennmt.pickles import load_pickle
from onmtlite.cli import import_model
from onmtlite.data.lexicon import Lexicon
from onmtlite.errors import UserError
from onmtlite.options import Config
from tests.helpers import ROOT, read_lines, refused, run, write_lines

OLD = ROOT / "tests" / "fixtures" / "opennmt"
EXPECTED = json.loads((OLD / "expected.json").read_text("utf-8"))
AS_THERE = "-max_length 30 -length_penalty none"
TRANSLATE = f"translate -src {OLD}/test.src {AS_THERE} -beam_size 1 -model"


def translated(model):
    run(f"{TRANSLATE} {model}")
    return read_lines("pred.txt")


def convert(model, output="new.pt", **flags):
    import_model.run(Config({"model": str(model), "output": output, **flags}))
    return output


def altered(name="3.5.1-transformer", change=lambda stored: None, **options):
    """A copy of a 3.x checkpoint, whose only class is the namespace."""
    stored = load_pickle(str(OLD / f"{name}.pt"))
    stored["opt"] = Namespace(**vars(stored["opt"]) | options)
    change(stored)
    torch.save(stored, "altered.pt")
    return "altered.pt"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("old") / "data"
    run(f"preprocess -train_src {OLD}/test.src -train_tgt {OLD}/test.tgt -save_data {prefix}")
    return prefix


@pytest.mark.parametrize("name", EXPECTED)
def test_outputs_and_gold_scores_are_opennmts(name):
    expected = EXPECTED[name]
    command = f"translate -model {OLD}/{name}.pt -src {OLD}/{expected['source']} {AS_THERE}"
    log = run(f"{command} -beam_size 1 -tgt {OLD}/{expected['references']} -verbose")
    assert read_lines("pred.txt") == expected["greedy"]
    scores = map(float, re.findall(r"GOLD SCORE: (\S+)$", log, re.MULTILINE))
    for ours, theirs in zip(scores, expected["gold"], strict=True):
        assert ours == pytest.approx(theirs, abs=1e-3) if math.isfinite(theirs) else ours < -46
    run(command)
    assert read_lines("pred.txt") == expected["beam"]


@pytest.mark.parametrize("name", ["1.2.0-brnn-copy", "3.5.1-rotary", "3.5.1-transformer"])
def test_an_imported_file_stands_alone(name):
    assert translated(convert(OLD / f"{name}.pt")) == EXPECTED[name]["greedy"]
    new, old = Checkpoint.open("new.pt"), Checkpoint.open(str(OLD / f"{name}.pt"))
    assert (new.is_imported, new.step, new.training) == (True, 120, old.training)


def test_tied_tables_stay_tied_and_others_stay_apart():
    tied = Checkpoint.open(altered()).restore_model()
    assert tied.generator.projection.weight is tied.src_embeddings.words.weight
    claims_ties = altered("3.5.1-concat", share_decoder_embeddings=True)
    assert translated(claims_ties) == EXPECTED["3.5.1-concat"]["greedy"]


def test_special_tokens_may_stand_anywhere():
    def reverse_ids(stored):
        for side in ("src", "tgt"):
            stored["vocab"][side] = stored["vocab"][side][::-1]
        for part in (stored["model"], stored["generator"]):
            part.update(
                {name: w.flip(0) for name, w in part.items() if "emb_luts" in name or "." not in name}
            )

    assert translated(altered("3.5.1-concat", reverse_ids)) == EXPECTED["3.5.1-concat"]["greedy"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights(dtype):
    def round_off(stored):
        for part in (stored["model"], stored["generator"]):
            part.update({name: weight.to(dtype) for name, weight in part.items()})

    exact, rounded = (Checkpoint.open(altered(change=c)).tensors("") for c in (lambda _: None, round_off))
    torch.testing.assert_close(rounded, {name: weight.to(dtype).float() for name, weight in exact.items()})


def test_rotary_pairs_that_were_neighbours_stay_in_place():
    old = OLD / "3.5.1-rotary.safetensors"
    shutil.copy(old, "altered.00.safetensors")
    weights = Checkpoint.open(altered("3.5.1-rotary", rotary_interleave=True, heads=2)).tensors("model.")
    queries = load_file(old)["encoder.transformer.0.self_attn.linear_query.weight"]
    assert weights["encoder.layers.0.self_attention.query_key_value.weight"][:8].equal(queries)


def test_an_embedded_subword_model_splits_and_joins():
    write_lines("text", ["ab ba abba baab aa bb"] * 20)
    sentencepiece.SentencePieceTrainer.train(
        input="text", model_prefix="spm", model_type="bpe", vocab_size=13, minloglevel=2
    )
    splitter = sentencepiece.SentencePieceProcessor(model_file="spm.model")

    def rename_words(stored):
        for side in ("src", "tgt"):
            stored["vocab"][side][4:14] = [splitter.id_to_piece(index) for index in range(3, 13)]

    old = altered(change=rename_words)
    write_lines("raw", ["abba aa", "bb ba ab"])
    write_lines("split", [" ".join(splitter.encode(line, out_type=str)) for line in read_lines("raw")])
    run(f"translate -model {old} -src split -output pieces -ban_unk_token")
    convert(old, src_subword_model="spm.model", tgt_subword_model="spm.model")
    os.remove("spm.model")
    run("translate -model new.pt -src raw -ban_unk_token")
    joined = ["".join(line.split()).replace("▁", " ").split() for line in read_lines("pieces")]
    assert all(joined)
    assert [line.split() for line in read_lines("pred.txt")] == joined


def test_what_import_refuses(half_trained):
    old = shutil.copy(OLD / "2.3.0-mean.pt", "old.pt")
    assert "would overwrite" in refused(f"import -model {old} -output {old}")
    for message, arguments in {
        "nothing to import": {"model": half_trained},
        "not a SentencePiece model": {"model": old, "src_subword_model": str(OLD / "test.src")},
        "Cannot read absent": {"model": old, "tgt_subword_model": "absent"},
        "does not fit": {"model": altered(transformer_ff=5)},
    }.items():
        with pytest.raises(UserError, match=message):
            convert(**arguments)
    assert not Path("new.pt").exists()


def test_an_old_vocabulary_file_converts():
    old = OLD / "1.2.0-brnn-copy.vocab.pt"
    with pytest.raises(UserError, match="onmtlite import -model"):
        Lexicon.load(str(old))
    assert Lexicon.load(convert(old)) == Checkpoint.open(str(OLD / "1.2.0-brnn-copy.pt")).lexicon
    assert "is a vocabulary file" in refused(f"{TRANSLATE} {old}")


def test_averaging_exporting_and_shortlists(data):
    old = str(OLD / "2.3.0-relative.pt")
    average_checkpoints([old, convert(old)], "mean.pt")
    assert translated("mean.pt") == translated(f"{old} -engine ctranslate2") == translated(old)
    assert Checkpoint.open("mean.pt").is_imported
    assert "onmtlite import -model" in refused(f"shortlist -model {shutil.copy(old, '.')} -data {data}")
    run(f"shortlist -model new.pt -data {data}")


@pytest.mark.parametrize("name", ["1.2.0-brnn-copy", "2.3.0-average", "3.5.1-bridge-gate"])
def test_training_goes_on_with_the_old_step_and_options(name, data):
    log = run(f"train -data {data} -train_from {OLD}/{name}.pt -train_steps 121")
    assert "state and the data's order start afresh" in log
    old, new = Checkpoint.open(str(OLD / f"{name}.pt")), Checkpoint.open("model_step_121.pt")
    assert (new.lexicon, new.model_options, new.is_imported) == (old.lexicon, old.model_options, False)
    assert new.training["optimizer"]["optim"] == "adam"
    assert new.training["options"]["batch_size"] == 24
    rate = new.training["optimizer"]["learning_rate"]
    moves = [
        (new.tensors("model.")[key] - weight).abs().max() for key, weight in old.tensors("model.").items()
    ]
    assert max(moves) == pytest.approx(rate, rel=0.01)  # as Adam's first update is


def test_the_old_command_resumes_though_it_has_flags_that_never_worked(data):
    shutil.move(altered(coverage_attn=True), "model_step_120.pt")
    flags = "-coverage_attn -self_attn_type scaled-dot-flash -hidden_size 8 -optim adam -learning_rate 0.004"
    log = run(f"train -data {data} -train_from auto {flags} -train_steps 121")
    assert "-coverage_attn True has no effect" in log
    assert "Step 121/" in log


def test_a_released_model_trains_from_step_0(data):
    released = altered(change=lambda stored: stored.update(optim=None))
    assert "Step  1/" in run(f"train -data {data} -train_from {released} -train_steps 1")


def test_scheduled_options_have_their_values_at_that_step():
    old = Checkpoint.open(
        altered(dropout=[0.3, 0.2, 0.1], dropout_steps=[0, 100, 200], accum_count=[2, 4], accum_steps=[0, 50])
    )
    assert (old.model_options["dropout"], old.training["options"]["accum_count"]) == (0.2, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder_type": "cnn", "decoder_type": "cnn"}, "-encoder_type cnn, -decoder_type cnn."),
        ({"model_task": "lm"}, "-model_task lm"),
        ({"model_type": "audio"}, "-model_type audio"),
        ({"lora_layers": ["w_1"], "parallel_residual": True}, "-lora_layers w_1, -parallel_residual."),
        ({"max_relative_positions": -2}, "-max_relative_positions -2"),
        ({"max_relative_positions": -1, "rotary_theta": 500}, "-rotary_theta 500"),
        ({"norm_eps": 1e-5}, "-norm_eps"),
        ({"name": "3.5.1-features", "rnn_type": "SRU"}, "-rnn_type SRU"),
        ({"name": "3.5.1-features", "enc_layers": 3}, "-enc_layers 3 and -dec_layers 2"),
        ({"heads": 3}, "cannot follow: -heads is 3"),
        ({"position_encoding_type": "SinusoidalConcat"}, "pe.pe"),
        (
            {"change": lambda stored: stored["vocab"].update(decoder_start_token="</s>")},
            "-decoder_start_token",
        ),
        ({"change": lambda stored: stored["vocab"]["tgt"].remove("<blank>")}, "without <blank>"),
        ({"change": lambda stored: stored["model"].update(extra=torch.ones(1))}, "the weight extra"),
        ({"change": lambda stored: stored["generator"].pop("bias")}, "lacks 'generator.bias'"),
        ({"change": lambda stored: stored.update(vocab=7)}, "no whole checkpoint"),
        ({"name": "3.5.1-rotary"}, "altered.safetensors, which is missing"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(options, message):
    assert message in refused(f"{TRANSLATE} {altered(**options)}")


@pytest.mark.parametrize("name", ["1.2.0-sparsemax", "2.3.0-mean"])  # one in each of torch's formats
def test_an_old_file_that_is_cut_short(name):
    Path("cut.pt").write_bytes((OLD / f"{name}.pt").read_bytes()[:-500])
    assert "cut.pt is cut short" in refused(f"{TRANSLATE} cut.pt")


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("is_zipped", [True, False])
@pytest.mark.parametrize(
    "payload",
    [
        Call(os.mkdir, "ran"),
        Call(subprocess.call, ["mkdir", "ran"]),
        Call(eval, "__import__('os').mkdir('ran')"),
        Call(partial(shutil.copy, __file__), "ran"),
    ],
    ids=["os", "subprocess", "eval", "partial"],
)
def test_a_hostile_checkpoint_runs_nothing(payload, is_zipped, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # users of OpenNMT-py often have it set
    torch.save({"opt": Namespace(data=payload)}, "bad.pt", _use_new_zipfile_serialization=is_zipped)
    assert "Nothing in it was run" in refused(f"{TRANSLATE} bad.pt")
    assert not Path("ran").exists()


def test_a_stand_in_calls_nothing_that_it_is_given():
    torch.save(Call(partial(torch.Size, [1])), "bad.pt")
    assert "bad.pt is cut short, damaged or not" in refused(f"{TRANSLATE} bad.pt")
