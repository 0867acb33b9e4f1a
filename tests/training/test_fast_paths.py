"""Streams, packed loading and -compile against their plain counterparts."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.collation import collate, load_batch
from onmtlite.data.prepared import open_prepared
from onmtlite.models.layers.matmul import ConvertedWeights
from tests.helpers import (
    CPU,
    GPU_FLAGS,
    SMALL_TRANSFORMER,
    refused,
    run,
    write_lines,
)

on_cpu = pytest.mark.skipif(bool(GPU_FLAGS), reason="this is the CPU's path")


def weights(toy, flags):
    run(f"train -data {toy}/data -seed 1 -batch_size 200 -train_steps 2 -learning_rate 0.1 {flags}")
    return {name: x.clone() for name, x in Checkpoint.open("model_step_2.pt").tensors("model.").items()}


@on_cpu
@pytest.mark.parametrize(
    "model", [SMALL_TRANSFORMER, "-hidden_size 8 -word_vec_size 8 -dropout 0 -copy_attn"]
)
def test_streams_give_the_whole_batchs_update(toy, model):
    plain, split = (weights(toy, f"{model} -accum_count 2 -streams {count}") for count in (1, 2))
    torch.testing.assert_close(split, plain)
    assert not all(torch.equal(split[name], plain[name]) for name in plain)  # the sums did take another order


@on_cpu
def test_a_seed_decides_the_dropout_of_streams(toy):
    first, second = (weights(toy, f"{SMALL_TRANSFORMER} -dropout 0.3 -streams 3") for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_streams_are_refused_where_they_would_change_the_result(toy):
    assert "-streams needs" in refused(f"train -data {toy}/data -streams 2 -objective scheduled_sampling")


@pytest.mark.parametrize("vocabulary", ["", "-src_vocab_size 5 -tgt_vocab_size 3"])
def test_packed_loading_equals_collating(vocabulary):
    rng = np.random.default_rng(0)
    for name in ("a.src", "a.tgt", "b.src", "b.tgt"):
        write_lines(name, (" ".join(rng.choice([*"abcdefg", "<s>"], rng.integers(1, 9))) for _ in range(30)))
    run(f"preprocess -train_src a.src b.src -train_tgt a.tgt b.tgt -save_data d {vocabulary}")
    data, examples = open_prepared("d").train, rng.permutation(60)[:40]

    def tensors(batch):
        src, tgt = batch.src, batch.tgt_in
        return src.data, src.copy_ids, src.layout.lengths, tgt.data, tgt.layout.lengths, batch.tgt_copy_ids

    plain = collate([data[number] for number in examples], data.lexicon, CPU)
    torch.testing.assert_close(tensors(load_batch(data, examples, CPU)), tensors(plain))


@on_cpu
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch.compile provokes it, and never shows it
def test_compiling_keeps_the_update_and_makes_few_graphs(toy, monkeypatch):
    graphs = []

    def count_graphs(graph, _):  # torch's own backend would spend a minute in a C++ compiler
        graphs.append(graph)
        return graph

    flags = f"{SMALL_TRANSFORMER} -layers 2 -label_smoothing 0.1 -accum_count 3"
    plain = weights(toy, flags)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=count_graphs))
    torch.testing.assert_close(weights(toy, f"{flags} -compile"), plain)
    assert len(graphs) == 3  # the probe, the feed-forward layers and the loss


@on_cpu
@pytest.mark.parametrize("model", [SMALL_TRANSFORMER, "-hidden_size 8 -word_vec_size 8 -layers 1"])
def test_bf16_converts_each_weight_once_in_an_update(toy, model, any_dtype, monkeypatch):
    flags, copies = f"{model} -model_dtype bf16 -accum_count 2 -streams 2", []
    of = ConvertedWeights.of
    monkeypatch.setattr(
        ConvertedWeights, "of", lambda *given: copies.append((given[1], of(*given))) or of(*given)
    )
    once = weights(toy, flags)
    matrices, conversions = ({id(pair[side]) for pair in copies} for side in (0, 1))
    assert len(conversions) == 2 * len(matrices) <= len(copies) / 4  # two updates, each of four passes
    monkeypatch.setattr(ConvertedWeights, "in_use", lambda _: nullcontext())
    torch.testing.assert_close(once, weights(toy, flags), rtol=0, atol=0)
