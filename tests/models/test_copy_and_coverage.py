import random
import re

import pytest
import torch
from torch.testing import assert_close

from onmtlite.batch import Batch, Layout, Text
from onmtlite.training.objectives.auxiliary import coverage_loss
from onmtlite.vocab import SpecialIds
from tests.helpers import (
    CPU,
    DECODERS,
    QUICK_LEARNING,
    VOCAB,
    assert_same_gradients,
    batch_of,
    decode,
    describe,
    random_pairs,
    read_lines,
    run,
    tiny_model,
    write_lines,
)

PAD, UNK = SpecialIds().pad, SpecialIds().unk
V = len(VOCAB)
# Known words, a repeated one, words outside the vocabulary, and a target word that is nowhere.
COPY_IDS = [[4, V + 1, 5, V + 1, 4], [V, 6]]
TARGETS = [[V + 1, 4, 7, UNK], [6, V, 5]]


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("by_length", [False, True])
def test_the_chunked_copy_loss_equals_the_plain_formula(force, by_length):
    options = {"reuse_copy_attn": True, "copy_attn_force": force, "copy_loss_by_seqlength": by_length}
    model = tiny_model(copy_attn=True, **options)
    sources = [[index if index < V else UNK for index in ids] for ids in COPY_IDS]
    batch = Batch.of(Text.of(sources, COPY_IDS, CPU), TARGETS, V)

    decoded, generator, losses = decode(model, batch), model.generator, []
    gates = generator.gate(decoded.hidden).sigmoid()[:, 0]
    words = generator.projection(decoded.hidden).index_fill(1, torch.tensor(PAD), -torch.inf).softmax(dim=1)
    for n, (row, gold) in enumerate(
        zip(batch.tgt_in.layout.host_rows, batch.tgt_copy_ids.tolist(), strict=True)
    ):
        places = [place for place, index in enumerate(COPY_IDS[row]) if index == gold]
        probability = gates[n] * decoded.attention[n, places].sum()
        if gold < V and not (force and places):
            probability = probability + (1 - gates[n]) * words[n, gold]
        losses.append(-probability.log() / (len(TARGETS[row]) + 1 if by_length else 1))
    assert_same_gradients(model(batch).total, sum(losses), list(model.parameters()))


@pytest.mark.parametrize(
    "flags",
    [
        "-reuse_copy_attn -coverage_attn -lambda_coverage 0.1",
        "-input_feed 0",
        "-decoder_type cnn -position_encoding -reuse_copy_attn -coverage_attn",
        "-decoder_type transformer -heads 2 -transformer_ff 32 -attention_dropout 0 -position_encoding",
    ],
)
def test_a_copy_model_reproduces_words_that_it_never_saw(flags):
    rng = random.Random(0)
    names = [(f"n{rng.random()}", f"n{rng.random()}") for _ in range(600)]
    write_lines("src", (f"from {a} to {b}" for a, b in names))
    write_lines("tgt", (f"{b} hears {a}" for a, b in names))
    run("preprocess -train_src src -train_tgt tgt -save_data d -src_vocab_size 2 -tgt_vocab_size 1")
    model = "-copy_attn -encoder_type brnn -layers 1 -rnn_size 16 -word_vec_size 16 -dropout 0 -param_init 0"
    run(f"train -data d -seed 1 {model} {flags} {QUICK_LEARNING} -train_steps 100 -batch_size 16")
    write_lines("new", ["from Ægir to 李", "from x to x"])
    write_lines("gold", ["李 hears Ægir", "x hears x"])
    for models in ("model_step_100.pt", "model_step_100.pt model_step_100.pt"):
        log = run(f"translate -model {models} -src new -tgt gold")
        assert read_lines("pred.txt") == read_lines("gold")
        assert float(re.search(r"GOLD PPL: (\S+)", log)[1]) < 1.2


@pytest.mark.parametrize("decoder", DECODERS, ids=describe)
@torch.no_grad()
def test_coverage_changes_the_scores_from_the_second_position_on(decoder):
    model, batch = tiny_model(**decoder, coverage_attn=True), batch_of(random_pairs([(5, 4)]))
    gate = next(module for name, module in model.named_modules() if name.endswith("coverage.gate"))
    gate.weight.zero_()
    gate.bias.zero_()
    without = decode(model, batch).attention
    gate.bias.fill_(-3)
    covered = decode(model, batch).attention
    assert_close(covered[0], without[0])
    assert_close(covered[1], (without[1].log() - 3 * without[0]).softmax(dim=0))


def test_the_coverage_loss_counts_only_attention_before_each_position():
    attention = torch.tensor([[1, 0], [0.25, 0.75], [0, 1], [1, 0]])
    assert coverage_loss(attention, Layout([3, 1], CPU)) == 0.25 + 0.75
