"""Validation data that is held out of the training data, and several validation sets."""

import random
import re

import pytest

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.opening import open_training_data
from onmtlite.options import Config
from tests.helpers import made_up_sentences, refused, run, write_lines, write_reversal

TINY = "-rnn_size 8 -word_vec_size 8 -train_steps 1 -seed 1 -num_workers 0"
SOURCES = list(dict.fromkeys(made_up_sentences(100)))
PRESET = {"valid_size": 500, "valid_max_share": 0.1}
ROWS = [*(f"{src}\tx" for src in SOURCES), *(f"{src.upper()} !\ty" for src in SOURCES), *["OK\tgut"] * 50]


def split(given, preset=None):
    data = open_training_data(Config({"num_workers": 0, **given}, preset))
    train = data.train.pool(1, 0, 0).dataset
    return ([own.text("src", n).lower().strip(" !") for n in range(len(own))] for own in (train, data.valid))


@pytest.mark.parametrize("data", [{"train_src": ["t.tsv"]}, {"data": "{c: {path_src: t.tsv}}"}])
def test_held_out_pairs_share_no_source_with_training(data):
    write_lines("t.tsv", ROWS)
    train, valid = split(data | {"valid_size": 20})
    assert (len(train), len(valid)) == (230, 20)
    assert not set(train) & set(valid)
    write_lines("t.tsv", random.Random(0).sample(ROWS, len(ROWS)))
    assert sorted([*split(data | {"valid_size": 0.08})][1]) == sorted(valid)


def test_a_presets_size_gives_way_to_little_data_and_to_a_validation_set():
    write_lines("t.tsv", ROWS[:100])
    write_lines("v.tsv", ["a\tb"])
    assert list(map(len, split({"train_src": ["t.tsv"]}, PRESET))) == [90, 10]
    assert list(map(len, split({"train_src": ["t.tsv"], "valid_src": "v.tsv"}, PRESET))) == [
        100,
        1,
    ]
    command = "preprocess -train_src t.tsv -save_data d -valid_size 500"
    assert "leaves nothing to train on" in refused(command)
    assert "no effect: -valid_size" in run(f"{command} -valid_src v.tsv")
    assert "-valid_by needs named columns" in refused(f"{command} -overwrite -valid_by speaker")


def test_a_resumed_run_keeps_its_held_out_pairs():
    write_lines("t.tsv", ROWS)
    run(f"train -train_src t.tsv -valid_size 20 {TINY}")
    log = run("train -train_src t.tsv -train_from model -train_steps 2")
    assert "230 training and 20 validation pairs" in log


def test_each_named_set_gets_the_scores_that_it_would_alone():
    for seed, name in enumerate(["train", "news", "web"]):
        write_reversal(name, 6 + seed, seed)

    def scores(flags):
        log = run(f"train {flags} {TINY} -valid_metrics chrF -save_model {abs(hash(flags))}")
        return {name: float(value) for name, value in re.findall(r"Validation (.+): ([\d.]+)\n", log)}

    files = "-train_src train.src -train_tgt train.tgt -valid_src"
    both = scores(flags := f"{files} news.src web.src -valid_tgt news.tgt web.tgt")
    alone = scores(f"{files} web.src -valid_tgt web.tgt")
    assert {name: both[f"{name} on web"] for name in alone} == pytest.approx(alone, rel=1e-4)
    low, high = sorted(both[f"perplexity on {name}"] for name in ("news", "web"))
    assert low < both["perplexity"] < high
    assert "ppl/news" in Checkpoint.open(f"{abs(hash(flags))}_step_1.pt").training["scores"]
    corpora = (
        f"{n}: {{path_src: {n}.src, path_tgt: {n}.tgt, split: {s}}}"
        for n, s in [("train", "train"), ("news", "valid"), ("web", "valid")]
    )
    assert scores(f"-data '{{{', '.join(corpora)}}}'").keys() == both.keys()
