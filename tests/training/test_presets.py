import gzip
import math
import random
from pathlib import Path

import pytest

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.cli.command import Command
from onmtlite.data.lexicon import Lexicon
from onmtlite.models.builder import ModelSpec
from onmtlite.options.presets import auto
from onmtlite.training.duration import DurationOptions
from onmtlite.training.updater import UpdaterSpec
from tests.helpers import run, write_lines

QUICK = "-train_steps 2 -batch_size 50 -enc_layers 1 -dec_layers 1"


def settings(flags):
    return Command("train", flags.split()).resolve()


@pytest.mark.parametrize(("preset", "width"), [("tiny", 128), ("small", 256), ("base", 512), ("big", 1024)])
def test_each_preset_is_a_whole_recipe(preset, width):
    given = settings(f"-preset {preset}")
    assert ModelSpec.read(given).decoder.options.width == width
    assert UpdaterSpec.read(given).options.optim == "muon"
    assert Command("preprocess", ["-preset", preset]).resolve().given == {"preset": preset}


def test_a_bare_command_still_builds_the_default_model():
    assert ModelSpec.read(settings("")).values()["decoder_type"] == "rnn"


def test_minutes_replace_the_presets_steps():
    assert settings("-preset tiny").read(DurationOptions).last_step > 0
    assert settings("-preset tiny -train_minutes 3").read(DurationOptions).last_step == 0


@pytest.mark.parametrize(
    ("widths", "shares"), [("-hidden_size 16", True), ("-enc_hid_size 16 -dec_hid_size 8", False)]
)
def test_flags_override_it_and_the_tables_follow(toy, widths, shares):
    log = run(f"train -data {toy}/data -preset tiny {QUICK} {widths} -optim adam")
    options = Checkpoint.open("model_step_2.pt").model_options
    assert (options["src_word_vec_size"], options["share_embeddings"]) == (16, shares)
    assert "no effect" not in log


@pytest.mark.parametrize(("flags", "is_shared"), [("", True), ("-tgt_vocab_size 9", False)])
def test_it_prepares_subwords_and_suits_itself_to_the_vocabulary(toy, flags, is_shared):
    run(f"preprocess -preset tiny -train_src {toy}/valid.src -train_tgt {toy}/valid.tgt -save_data d {flags}")
    assert Lexicon.load("d.vocab.pt").tgt.tokenizer.sentencepiece
    run(f"train -data d -preset tiny {QUICK}")
    assert Checkpoint.open("model_step_2.pt").model_options["share_embeddings"] == is_shared


def test_it_never_changes_a_trained_model(toy, half_trained):
    run(f"train -data {toy}/data -preset tiny -train_from {half_trained} -reset_optim all -train_steps 1")
    assert (
        Checkpoint.open("model_step_1.pt").model_options == Checkpoint.open(str(half_trained)).model_options
    )


@pytest.mark.parametrize(
    ("tokens", "flops", "preset"),
    [
        (6e4, 3e13, "tiny"),
        (6e4, math.inf, "tiny"),
        (5e7, 3e13, "tiny"),
        (5e6, 3e16, "small"),
        (5e7, math.inf, "base"),
    ],
)
def test_auto_takes_a_larger_model_only_if_both_data_and_compute_suffice(tokens, flops, preset):
    assert auto.choose_size(tokens, flops).preset == preset


def test_auto_drops_out_more_when_the_data_is_read_often():
    recipe = {"batch_size": 2048}
    little, much = (auto.fitted_values(auto.SIZES[0], recipe, tokens, 3e13) for tokens in (6e4, 4e5))
    assert little["dropout"] > much["dropout"]


def test_auto_trains_from_raw_files_says_what_it_chose_and_restarts(toy):
    train = f"train -preset auto -train_src {toy}/test.src -train_tgt {toy}/test.tgt {QUICK}"
    train += " -hidden_size 16 -resume"
    log = run(train)
    assert "-preset auto chooses -preset tiny -batch_size 50 -dropout 0.1" in log
    assert "no effect" not in log
    assert Checkpoint.open("model_step_2.pt").training["optimizer"]["optim"] == "muon"
    assert "already finished" in run(train)
    assert Checkpoint.open("model_step_2.pt").traits["max_length_ratio"] == 2
    translate = (
        f"translate -model model_step_2.pt -src {toy}/test.src -output out -beam_size 1 -max_length 40"
    )
    assert "-max_length_ratio 2.0" in run(translate)
    assert "-max_length_ratio" not in run(f"{translate} -max_length_ratio 0")


def test_auto_makes_room_for_a_large_alphabet():
    write_lines("zh", ["".join(chr(0x4E00 + 5 * line + place) for place in range(5)) for line in range(400)])
    write_lines("en", [f"line {line}" for line in range(400)])
    assert "0.00% unknown" in run("preprocess -preset auto -train_src en -train_tgt zh -save_data data")


def test_auto_takes_no_alphabet_from_compressed_bytes():
    rng = random.Random(0)
    write_lines("text", [" ".join(f"{rng.getrandbits(24):x}" for _ in range(8)) for _ in range(4000)])
    Path("text.gz").write_bytes(gzip.compress(Path("text").read_bytes()))
    sizes = []
    for number, name in enumerate(("text", "text.gz")):
        run(f"preprocess -preset auto -train_src {name} -train_tgt {name} -save_data data{number}")
        sizes.append(len(Lexicon.load(f"data{number}.vocab.pt").tgt.vocab))
    assert sizes[0] == sizes[1]
