from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.prepared import open_prepared
from onmtlite.data.word_vectors import read_word_vectors
from onmtlite.errors import UserError
from onmtlite.vocab import Vocab
from tests.helpers import QUICK_LEARNING, SMALL_TRANSFORMER, read_lines, refused, run, write_lines
from tests.processes import Script

PREPROCESS = "preprocess -train_src src -train_tgt tgt -save_data d"
TWO_SAVED_STEPS = "-rnn_size 8 -word_vec_size 4 -train_steps 2 -save_checkpoint_steps 1"


@pytest.mark.parametrize(
    ("src", "tgt", "flags", "message"),
    [
        (["a￨X b"], ["c"], "", "src:1: the token b should be a word and 1 feature,"),
        (["a￨X", "a￨X￨Y"], ["c", "c"], "", "src:2: the token a￨X￨Y should be"),
        (["a￨X", "a￨"], ["c", "c"], "", "src:2: the token a￨ should be"),
        (["a|X"], ["c"], "-n_src_feats 1", "src:1: the token a|X has the ASCII bar"),
        (["a"], ["c￨X d￨Y"], "", "target features are not supported"),
    ],
)
def test_bad_features_are_named(src, tgt, flags, message):
    write_lines("src", src)
    write_lines("tgt", tgt)
    assert message in refused(f"{PREPROCESS} {flags}")


def test_a_plain_model_reads_the_separator_as_text():
    write_lines("src", ["a|X b|Y", "a￨b ￨"])
    write_lines("tgt", ["c", "c"])
    assert "not by |" in run(PREPROCESS)
    assert set(open_prepared("d").lexicon.src.vocab.words) == {"a|X", "b|Y", "a￨b", "￨"}


def test_features_spread_over_subwords_and_keep_their_case():
    write_lines("src", ["Ab￨N￨x c￨V￨x"])
    write_lines("tgt", ["c"])
    run(f"{PREPROCESS} -subword char -lower")
    tokens = open_prepared("d").lexicon.src.tokenizer.encode("Ab￨N￨x c￨V￨y")
    assert tokens == ["▁￨N￨x", "a￨N￨x", "b￨N￨x", "▁￨V￨y", "c￨V￨y"]


@pytest.mark.parametrize("merge", ["concat -feat_vec_size 5 3", "concat", "sum", "mlp"])
def test_a_transformer_uses_features_of_any_width(merge):
    write_lines("src", ["a￨up￨x", "a￨down￨x"] * 8)
    write_lines("tgt", ["A", "a"] * 8)
    run(PREPROCESS)
    run(f"train -data d -seed 1 {SMALL_TRANSFORMER} {QUICK_LEARNING} -train_steps 40 -feat_merge {merge}")
    run("translate -model model_step_40.pt -src src")
    assert read_lines("pred.txt") == read_lines("tgt")
    write_lines("plain", ["a￨up￨x", "a"])
    assert "plain:2: the token a should be a word and 2 features" in refused(
        "translate -model model_step_40.pt -src plain"
    )
    assert read_lines("pred.txt") == read_lines("tgt")


@pytest.mark.parametrize(
    "text",
    [
        "a 1 2\nz 0 0\n. . 5 6\nb 3 4e0\n",
        "3 2\na 1 2 \nb 3 4 \na 9 9 \n",
        "\ufeffa\t1 2\r\n\r\nb\t3  4",
    ],
    ids=["glove", "word2vec", "windows"],
)
def test_vector_files(text):
    Path("v.txt").write_bytes(text.encode())
    vocab = Vocab("bca")
    assert read_word_vectors("v.txt", [vocab]).table(vocab, "src")[4:].tolist() == [[3, 4], [0, 0], [1, 2]]


@pytest.mark.parametrize("line", ["b 3", "b 3 4 5", "b 3,5 4", "b nan 1"])
def test_a_bad_vector_is_named_with_its_line(line):
    write_lines("v.txt", ["a 1 2", line])
    with pytest.raises(UserError, match=r"v\.txt:2: expected a word and 2 numbers"):
        read_word_vectors("v.txt", [Vocab("ab")])


def tool(line, status=0):
    """Its log and what it printed."""
    script = Script(f"tools/{line}")
    return script.finish(status) + script.stdout


def test_pretrained_vectors_load_freeze_and_come_back_out(toy):
    write_lines("v.txt", ["a 1 2 3 4", "b 5 6 7 8", "z 1 1 1 1"])
    assert "2 of 8 tokens (25.0%)" in tool(
        f"embeddings_to_torch.py -emb_file_both v.txt -dict_file {toy}/data.vocab.pt -output_file v"
    )
    train = f"train -data {toy}/data -seed 1 -rnn_size 8 -word_vec_size 4 -train_steps 2 -fix_word_vecs_enc"
    run(f"{train} -pre_word_vecs_enc v.enc.pt -pre_word_vecs_dec v.dec.pt -save_model tables")
    assert "2 of 8 tokens (25.0%)" in run(f"{train} -both_embeddings v.txt -embeddings_type GloVe")
    assert_close(*(Checkpoint.open(f"{name}_step_2.pt").tensors("model.") for name in ("tables", "model")))

    tool("extract_embeddings.py -model model_step_2.pt -output_dir out")
    src, tgt = (
        read_word_vectors(f"out/{side}_embeddings.txt", [Vocab("abc")]).by_word for side in ("src", "tgt")
    )
    assert src["b"].tolist() == [5, 6, 7, 8]
    assert src["c"].any()
    assert 0 < abs(tgt["b"] - src["b"]).max() < 1

    torch.save(torch.ones(3, 4), "short.pt")
    assert "has 3 rows" in refused(f"{train} -pre_word_vecs_enc short.pt")
    assert "not a saved" in refused(f"{train} -pre_word_vecs_enc v.txt")


@pytest.mark.parametrize("part", ["encoder", "decoder"])
def test_a_frozen_part_stays_as_it_is(toy, part):
    run(f"train -data {toy}/data {TWO_SAVED_STEPS} -freeze_{part}")
    before, after = (Checkpoint.open(f"model_step_{step}.pt").tensors("model.") for step in (1, 2))
    assert all(torch.equal(before[name], after[name]) == name.startswith(part) for name in before)


def test_average_models(toy, half_trained):
    run(f"train -data {toy}/data {TWO_SAVED_STEPS}")
    tool("average_models.py -m model_step_1.pt model_step_2.pt -o mean.pt")
    first, second, mean = (
        Checkpoint.open(f"{name}.pt").tensors("model.") for name in ("model_step_1", "model_step_2", "mean")
    )
    assert_close(mean, {name: (first[name] + second[name]) / 2 for name in first})
    assert "would overwrite the -models file" in tool(
        "average_models.py -m mean.pt model_step_1.pt -o mean.pt", 1
    )
    assert "-reset_optim all" in refused(f"train -data {toy}/data -train_from mean.pt")
    assert "Step  1/" in run(
        f"train -data {toy}/data -train_from mean.pt -reset_optim all -train_steps 1 -save_model more"
    )
    assert "has encoder_type rnn, but" in tool(f"average_models.py -m mean.pt {half_trained} -o no.pt", 1)


def test_score_baseline():
    write_lines("src", ["It rains at 3 p.m. today. Bring a coat."])
    write_lines("tgt", ["It rains at 3 p.m. today."])
    assert "BLEU = 100.00" in tool("score_baseline.py -src src -tgt tgt -first_sentence")
