"""What a GPU asks of a step. The graphs are real with `--device cuda`, and otherwise imitated."""

import random
import sys
from itertools import chain
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

from onmtlite.batch import Batch, Text
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.inference.scorer import ModelScorer
from onmtlite.models.transformer import stack
from onmtlite.options import Config
from onmtlite.registry import objectives
from onmtlite.runtime import graphs
from onmtlite.runtime.streams import Streams
from onmtlite.search.base import SearchOptions
from onmtlite.search.beam import beam_search
from onmtlite.training.graphed import with_fillers
from onmtlite.training.parallel.gradient_sync import GradientSync
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.step import TrainStep
from onmtlite.training.updater import Updater, UpdaterSpec
from tests.graphs import take_gpu_branches, use_cpu_graphs, without_waiting
from tests.helpers import (
    BART_LIKE,
    GPU_FLAGS,
    MODERN,
    SMALL_TRANSFORMER,
    T5_LIKE,
    TRANSFORMER,
    VOCAB,
    describe,
    random_pairs,
    read_lines,
    refused,
    run,
    tiny_model,
)

DEVICE = torch.device("cuda", 0) if GPU_FLAGS else torch.device("cpu")
TIED = {"share_embeddings": True, "share_decoder_embeddings": True, "label_smoothing": 0.1}
# The first three share their shapes once they are filled up, so the last of them is replayed.
LENGTHS = [(3, 5), (7, 2), (4, 6)], [(8, 8), (4, 1), (1, 3), (2, 0)], [(1, 1), (12, 12)], [(17, 3)]


@pytest.fixture
def captures(monkeypatch):
    """The graphs that have been recorded."""
    if not GPU_FLAGS:
        use_cpu_graphs(monkeypatch)
    recorded, capture = [], graphs.Recorder.capture
    monkeypatch.setattr(graphs.Recorder, "capture", lambda *given: recorded.append(1) or capture(*given))
    return recorded


def batch_on_device(lengths):
    sources, targets = zip(*random_pairs(lengths), strict=True)
    return Batch.of(Text.of(sources, sources, DEVICE), targets, len(VOCAB))


def step_of(model, uses_graphs, dtype=torch.float32):
    objective = objectives.choose("teacher_forcing", Config({})).build(model.to(DEVICE), 0)
    step = TrainStep(objective, dtype, DEVICE, Streams(1), uses_graphs)
    return lambda batch, scale=1.0: step(SimpleNamespace(parts=lambda: [batch]), 1, scale)


@pytest.mark.parametrize(
    "options",
    [TIED, MODERN | {"is_packed": True}, T5_LIKE, BART_LIKE | {"n_positions": 20, "lora_rank": 2}],
    ids=describe,
)
def test_replayed_steps_give_the_plain_loss_and_gradient(options, captures, monkeypatch):
    options = dict(options)
    if options.pop("is_packed", False) and not GPU_FLAGS:
        monkeypatch.setattr(stack, "has_packed_kernel", lambda *_: True)
    models = [tiny_model(**TRANSFORMER, **options, layers=1) for _ in range(2)]
    plain, graphed = step_of(models[0], False), step_of(models[1], True)
    for number, lengths in enumerate(LENGTHS, 1):
        expected, found = (step(batch_on_device(lengths), 1 / number) for step in (plain, graphed))
        assert found.scores() == pytest.approx(expected.scores(), rel=1e-4)
        grads = [[weight.grad for weight in model.parameters() if weight.requires_grad] for model in models]
        assert_close(grads[1], grads[0], atol=1e-3, rtol=1e-3)
        for model in models:  # a graph must see new weights
            for weight in model.parameters():
                weight.data.mul_(0.9)
    assert len(captures) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="it names the loopback interface")
def test_replayed_gradients_reach_ddp(captures, monkeypatch):
    """With one rank, which on a GPU has NCCL."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("nccl" if GPU_FLAGS else "gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        models = [tiny_model(**TRANSFORMER, layers=1) for _ in range(2)]
        plain, graphed = step_of(models[0], False), step_of(models[1], True)
        sync = GradientSync([models[1]], ProcessGroup(DEVICE, size=2), False)
        for lengths in LENGTHS[:3]:
            plain(batch_on_device(lengths))
            sync.before_last_batch()
            graphed(batch_on_device(lengths))
            assert sync._awaited == set()
            sync.end_update()
        assert_close(
            *([weight.grad for weight in model.parameters()] for model in models), atol=1e-3, rtol=1e-3
        )
        assert captures
    finally:
        dist.destroy_process_group()


@pytest.mark.skipif(not GPU_FLAGS, reason="needs FlashAttention")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_replays_in_16_bits_draw_the_masks_of_a_first_call(dtype, captures):
    shape = {"hidden_size": 32, "word_vec_size": 32, "heads": 2, "dropout": 0.2, "attention_dropout": 0.2}
    step, losses = step_of(tiny_model(**TRANSFORMER, **shape), True, dtype=dtype), []
    for seed in (1, 1, 1, 2):
        torch.manual_seed(seed)
        losses.append(step(batch_on_device(LENGTHS[0])).scores()["xent"])
    assert captures and losses[0] == losses[1] == losses[2] != losses[3]


def test_fillers_add_nothing_to_the_consistency_loss():
    model, batch = tiny_model(**TRANSFORMER).to(DEVICE), batch_on_device(LENGTHS[0])
    other = tiny_model(**TRANSFORMER, seed=1).to(DEVICE)

    def results(batch):
        passes = [each.decode(each.encode(batch.src), batch.tgt_in) for each in (model, other)]
        loss = model.generator.paired_loss(*passes, batch, 2.0)
        return loss.total, loss.cross_entropy, torch.autograd.grad(loss.total, list(model.parameters()))

    assert_close(results(with_fillers(batch, model)), results(batch), atol=1e-3, rtol=1e-3)


def test_fillers_leave_few_shapes_and_add_few_tokens():
    rng, model, shapes, real, filled = random.Random(0), tiny_model(**TRANSFORMER), set(), 0, 0
    for longest in range(20, 80):
        lengths = [(longest - rng.randrange(4), longest - rng.randrange(4)) for _ in range(4000 // longest)]
        batch = with_fillers(plain := batch_on_device(lengths), model)
        shapes.add(
            tuple(x.shape for side in (batch.src, batch.tgt_in) for x in (side.data, side.layout.mask))
        )
        real, filled = real + len(plain.tgt_out), filled + len(batch.tgt_out)
    assert len(shapes) < 20 and filled < 1.07 * real


@pytest.mark.parametrize("optim", ["sgd", "adam", "muon"])
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_an_update_never_waits_for_the_device(optim, monkeypatch):
    model = tiny_model(**TRANSFORMER, **MODERN, **TIED, layers=1, dropout=0.1)
    step = step_of(model, False)
    updater = Updater(UpdaterSpec.read(Config({"optim": optim})), model, 12, 10)

    def update():
        step(model.prepare(batch_on_device(LENGTHS[0])))
        updater.update(1)

    update()
    if GPU_FLAGS:
        torch.cuda.set_sync_debug_mode("error")
        try:
            update()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    else:
        take_gpu_branches(monkeypatch)
        with without_waiting(may_upload=True):
            update()
    assert updater.skips.tolist() == [0, 0]


def test_a_run_with_graphs_and_dropout_resumes_exactly(toy, captures):
    flags = f"-data {toy}/data {SMALL_TRANSFORMER} -seed 1 -batch_size 6 -optim muon -learning_rate 0.01"
    flags += " -dropout 0.2 0 -dropout_steps 0 6 -cuda_graphs -save_checkpoint_steps 4 -valid_steps 100"
    run(f"train {flags} -train_steps 8 -save_model whole")
    assert captures
    run(f"train {flags} -train_steps 8 -save_model again -train_from whole_step_4.pt")
    ends = [Checkpoint.open(f"{name}_step_8.pt").tensors("model.") for name in ("whole", "again")]
    assert_close(*ends, atol=0, rtol=0)


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("options", [{}, MODERN, T5_LIKE], ids=describe)
def test_replayed_decoding_finds_the_plain_outputs(options, beams, captures):
    plain, graphed = (tiny_model(**TRANSFORMER, **options).to(DEVICE).eval() for _ in range(2))
    graphed.decoder.use_graphs()
    # Sentences end at different steps, and with three beams the cache has to grow.
    search = SearchOptions(beam_size=beams, n_best=beams, min_length=3, max_length_ratio=1.5)

    def assert_same_search(lengths, between_steps=None):
        src = batch_on_device(lengths).src
        expected = beam_search(ModelScorer(plain), src, search)
        found = beam_search(ModelScorer(graphed), src, search, between_steps=between_steps)
        for ours, theirs in zip(chain(*found), chain(*expected), strict=True):
            assert (ours.ids, ours.score) == (theirs.ids, pytest.approx(theirs.score, abs=1e-4))

    steps = iter(range(100))
    assert_same_search(LENGTHS[2])
    assert_same_search(LENGTHS[0], lambda: next(steps) == 2 and assert_same_search([(1, 1)]))  # as a server
    assert captures and len(graphed.decoder._workspaces) == 2


def test_translate_takes_the_option(toy, half_trained, captures):
    command = f"translate -model {half_trained} -src {toy}/test.src -batch_size 20"
    run(f"{command} -output plain")
    run(f"{command} -output graphed -cuda_graphs")
    assert captures and read_lines("graphed") == read_lines("plain")


def test_what_graphs_cannot_hold_is_refused(toy, captures):
    train = f"train -data {toy}/data -cuda_graphs"
    assert "needs a Transformer" in refused(f"{train} -hidden_size 8 -word_vec_size 8")
    assert "needs no -use_ckpting" in refused(f"{train} {SMALL_TRANSFORMER} -use_ckpting ffn")


@pytest.mark.skipif(bool(GPU_FLAGS), reason="this is the CPU's path")
def test_a_cpu_reports_that_graphs_have_no_effect(toy, half_trained):
    assert "no effect: -cuda_graphs" in run(
        f"translate -model {half_trained} -src {toy}/test.src -cuda_graphs"
    )
