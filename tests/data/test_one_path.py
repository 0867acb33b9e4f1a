"""Raw files, a `data:` block and prepared data lead to the same model, with the same features."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.opening import open_training_data
from onmtlite.data.prepared import open_prepared
from onmtlite.options import Config
from tests.helpers import SMALL_TRANSFORMER, made_up_sentences, refused, run, write_lines, write_reversal
from tests.media import write_media

FILES = "-train_src train.src -train_tgt train.tgt -valid_src valid.src -valid_tgt valid.tgt"
SUBWORDS = "-subword bpe -subword_vocab_size 30 -share_vocab"
TRAIN = f"train {SMALL_TRANSFORMER} -seed 1 -batch_size 16"
BLOCK = {"a": {"path_src": "train.src", "path_tgt": "train.tgt"}}


@pytest.fixture(autouse=True)
def _corpus():
    for seed, (name, lines) in enumerate({"train": 60, "valid": 5}.items()):
        write_lines(f"{name}.src", sentences := made_up_sentences(lines, seed=seed))
        write_lines(f"{name}.tgt", (" ".join(line.split()[::-1]) for line in sentences))


def block(**corpora):
    return f"-data '{json.dumps(BLOCK | corpora)}'"


def assert_same_weights(*paths):
    first, second = (Checkpoint.open(path).tensors("model.") for path in paths)
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def tokens_of(dataset):
    return sorted((list(dataset[number].words), list(dataset[number].tgt)) for number in range(len(dataset)))


def test_train_on_raw_files_equals_preprocess_and_then_train():
    options = f"{FILES} {SUBWORDS} -lower -src_seq_length 9"
    run(f"preprocess {options} -save_data d")
    run(f"{TRAIN} -data d -train_steps 5 -save_model two")
    log = run(f"{TRAIN} {options} -train_steps 5 -save_model one")
    assert_same_weights("one_step_5.pt", "two_step_5.pt")
    assert "longer than -src_seq_length 9" in log
    assert "no effect" not in log


def test_a_preset_prepares_raw_files_too():
    run(f"train {FILES} -preset tiny -hidden_size 16 -subword_vocab_size 30 -train_steps 1")
    lexicon = Checkpoint.open("model_step_1.pt").lexicon
    assert lexicon.src == lexicon.tgt
    assert lexicon.src.tokenizer.splitters


@pytest.mark.parametrize("keeps_cache", [True, False])
def test_a_run_on_raw_files_resumes_exactly(keeps_cache):
    command = f"{TRAIN} {FILES} {SUBWORDS} -src_seq_length 9"
    run(f"{command} -train_steps 6 -save_model whole")
    run(f"{command} -train_steps 2 -save_model m")
    if not keeps_cache:
        shutil.rmtree("m.data.shards")
        command = f"{TRAIN} {FILES}"  # the checkpoint knows the rest
    log = run(f"{command} -train_steps 6 -save_model m -train_from auto")
    assert_same_weights("m_step_6.pt", "whole_step_6.pt")
    assert ("Preparing" in log) != keeps_cache
    assert "longer than -src_seq_length 9" in log


def test_the_cache_follows_the_files_and_is_made_again_if_damaged():
    def pairs():
        return len(open_training_data(Config({"train_src": ["t"], "train_tgt": ["t"]}), cache="m").train)

    write_lines("t", ["a", "b"])
    assert pairs() == 2
    write_lines("t", ["a", "b", "c"])
    assert pairs() == 3
    os.truncate("m.data.shards/train.0.src.ids", 1)
    assert pairs() == 3


def test_a_flag_names_the_data_over_the_config_file_and_none_is_an_error():
    assert "Missing -data or -train_src" in refused("train")
    Path("c.yaml").write_text("data: elsewhere\n")
    run(f"{TRAIN} -config c.yaml {FILES} -train_steps 1")


@pytest.mark.parametrize(
    "options",
    [
        {"subword": "bpe", "subword_vocab_size": 30, "share_vocab": True},
        {"transforms": ["prefix", "bpe"], "src_subword_model": "codes", "src_prefix": "<x>", "lower": True},
        {"n_src_feats": 1, "src_feats_defaults": "N", "tgt_seq_length_trunc": 2, "tgt_vocab_size": 9},
    ],
    ids=["subwords", "transforms", "features"],
)
def test_every_way_in_gives_the_same_lexicon_and_pairs(options):
    write_lines("codes", ["#version: 0.2", "k a", "l o"])
    Path("c.yaml").write_text(json.dumps(options))
    run(f"preprocess -config c.yaml {block()} -save_data block")
    run("preprocess -config c.yaml -train_src train.src -train_tgt train.tgt -save_data raw")
    ways = (
        {"data": json.dumps(BLOCK)},
        {"train_src": ["train.src"], "train_tgt": ["train.tgt"]},
        {"data": "block"},
        {"data": "raw"},
    )
    first, *others = (open_training_data(Config(options | way), cache="m") for way in ways)
    for other in others:
        assert other.lexicon == first.lexicon
        assert tokens_of(other.train.sample(100)) == tokens_of(first.train.sample(100))


def test_images_stream_from_a_data_block():
    write_reversal("train", 4)
    write_media("train", "img")
    run("preprocess -train_src train.src -train_tgt train.tgt -data_type img -save_data d")
    streamed = open_training_data(Config({"data": json.dumps(BLOCK), "data_type": "img"}))
    prepared, pool = open_prepared("d"), streamed.train.pool(1, 0, 0)
    assert streamed.lexicon == prepared.lexicon
    assert sorted(pool.lengths("src")) == sorted(prepared.train[n].src.shape[-1] for n in range(4))


def test_a_prepared_data_block_keeps_its_weights():
    run(f"preprocess {block(b={'path_src': 'valid.src', 'path_tgt': 'valid.tgt', 'weight': 4})} -save_data d")
    pool = open_training_data(Config({"data": "d"})).train.pool(1, 0, 0)
    assert sum(pool.place(number).startswith("valid") for number in range(len(pool))) == 52


def test_noise_reaches_raw_files_in_train_and_its_loss_is_named_in_preprocess():
    options = {"train_src": ["train.src"], "train_tgt": ["train.tgt"], "transforms": ["tokendrop"]}
    pools = open_training_data(Config(options)).train
    assert tokens_of(pools.pool(1, 0, 0).dataset) != tokens_of(pools.pool(1, 1, 0).dataset)
    assert "none of the noise of tokendrop" in run(f"preprocess {FILES} -transforms tokendrop -save_data d")
