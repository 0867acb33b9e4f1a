"""A run in one process survives what it can, and loses nothing when it cannot."""

import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from onmtlite.api.calls import config_of
from onmtlite.checkpoint import format as checkpoint_format
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.lexicon import Lexicon
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.spec import TrainingSpec
from onmtlite.training.updater import Updater
from onmtlite.training.validation import Validator
from tests.helpers import QUICK_LEARNING, SMALL_TRANSFORMER, call, read_lines, refused, run, write_lines

TINY = "-seed 1 -layers 1 -rnn_size 8 -word_vec_size 8"


@pytest.fixture
def train(toy):
    return f"train -data {toy}/data {TINY}"


def tensors(path, prefix=""):
    return Checkpoint.open(path).tensors(prefix)


def checkpoints():
    return sorted(str(path) for path in Path().rglob("*_step_*.pt"))


def poisoned(model, src, encode=Seq2Seq.encode):
    memory = encode(model, src)
    if memory.states.requires_grad:
        memory.states.register_hook(lambda grad: grad * torch.nan)
    return memory


def at_step(monkeypatch, step, action):
    update = Updater.update

    def hooked(self, now, scaler, spent):
        if now == step:
            action()
        update(self, now, scaler, spent=spent)

    monkeypatch.setattr(Updater, "update", hooked)


@pytest.mark.usefixtures("ctrl_c_works", "any_dtype")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
def test_a_signal_finishes_the_step_and_the_same_command_finishes_the_run(train, monkeypatch, number, dtype):
    train += f" -train_steps 12 -optim adam -learning_rate 0.01 -model_dtype {dtype} -train_from auto"
    train += " -valid_steps 2 -save_checkpoint_steps 2 -keep_checkpoint 1 -early_stopping 9"
    run(f"{train} -save_model whole/m")
    with monkeypatch.context() as patch:
        at_step(patch, 5, lambda: os.kill(os.getpid(), number))
        status, log = call(f"{train} -save_model parts/m")
    assert (status, "Saving checkpoint parts/m_step_5.pt" in log) == (128 + number, True)
    run(f"{train} -save_model parts/m")
    assert_close(tensors("parts/m_step_12.pt"), tensors("whole/m_step_12.pt"), atol=0, rtol=0)
    parts, whole = (Checkpoint.open(f"{name}/m_step_12.pt").training for name in ("parts", "whole"))
    assert parts | {"given": None} == whole | {"given": None}
    assert sorted(os.listdir("parts")) == sorted(os.listdir("whole"))
    assert "already finished" in run(f"{train} -save_model parts/m")


def test_auto_passes_over_a_damaged_checkpoint_and_clears_half_written_ones(train):
    run(f"{train} -train_steps 4 -save_checkpoint_steps 2")
    os.truncate("model_step_4.pt", 500)
    Path(".model_step_6.pt.x1.tmp").mkdir()
    log = run(f"{train} -train_steps 4 -train_from auto")
    assert "Loading checkpoint from model_step_2.pt" in log
    assert Checkpoint.open("model_step_4.pt").step == 4
    assert not list(Path().glob(".*.tmp"))


def test_a_new_run_moves_an_old_runs_checkpoints_aside_and_rotates_only_its_own(train):
    run(f"{train} -train_steps 4 -save_checkpoint_steps 2")
    old = Path("model_step_2.pt").read_bytes()
    assert "Moved 2 checkpoints" in run(
        f"{train} -seed 2 -train_steps 3 -save_checkpoint_steps 1 -keep_checkpoint 1"
    )
    assert checkpoints() == [
        "model.earlier1/model_step_2.pt",
        "model.earlier1/model_step_4.pt",
        "model_step_3.pt",
    ]
    assert Path("model.earlier1/model_step_2.pt").read_bytes() == old


def test_a_checkpoint_removed_by_hand_does_not_stop_training(train, monkeypatch):
    at_step(monkeypatch, 2, lambda: os.remove("model_step_1.pt"))
    run(f"{train} -train_steps 3 -save_checkpoint_steps 1 -keep_checkpoint 1")
    assert checkpoints() == ["model_step_3.pt"]


def test_a_full_disk_leaves_the_earlier_checkpoint_whole(train, monkeypatch):
    def fill_the_disk(arrays, path, header):
        Path(path).write_bytes(b"half")
        raise OSError("No space left on device")

    full = replace(checkpoint_format.TORCH, save_file=fill_the_disk)
    at_step(monkeypatch, 2, lambda: monkeypatch.setattr(checkpoint_format, "TORCH", full))
    assert "No space left" in refused(f"{train} -save_checkpoint_steps 1 -keep_checkpoint 1 -log_file log")
    assert sorted(os.listdir()) == [".model.lock", "log", "model_step_1.pt"]
    assert "No space left" in Path("log").read_text()
    assert tensors("model_step_1.pt")


@pytest.mark.parametrize("optim", ["sgd", "adam", "adagrad", "muon"])
def test_updates_that_stay_non_finite_stop_the_run_and_name_the_last_good_checkpoint(
    train, monkeypatch, optim
):
    at_step(monkeypatch, 4, lambda: monkeypatch.setattr(Seq2Seq, "encode", poisoned))
    flags = f"-optim {optim} -learning_rate 0.01 -save_checkpoint_steps 1 -keep_checkpoint 2"
    flags += " -report_every 1"  # a GPU is asked about skipped updates only then
    assert "10 updates in a row were not finite. The last good checkpoint is model_step_5.pt" in refused(
        f"{train} {flags}"
    )
    assert_close(tensors("model_step_5.pt", "model."), tensors("model_step_4.pt", "model."), atol=0, rtol=0)


def test_the_last_step_is_saved_even_after_skipped_updates_and_displaces_nothing(train, monkeypatch):
    at_step(monkeypatch, 2, lambda: monkeypatch.setattr(Seq2Seq, "encode", poisoned))
    assert "Step 4 is not saved" in run(f"{train} -train_steps 5 -save_checkpoint_steps 2 -keep_checkpoint 1")
    assert checkpoints() == ["model_step_2.pt", "model_step_5.pt"]


@pytest.fixture
def little_memory(monkeypatch):
    """Room for 60 padded source tokens; past that, the allocator itself refuses."""
    encode = Seq2Seq.encode

    def limited(self, src):
        if src.layout.host_mask.size > 60:
            torch.empty(1 << 60, dtype=torch.uint8)
        return encode(self, src)

    return lambda: monkeypatch.setattr(Seq2Seq, "encode", limited)


def test_batches_that_do_not_fit_are_split_and_change_nothing(toy, train, half_trained, little_memory):
    def results(name):
        log = run(f"{train} -dropout 0 -train_steps 2 -accum_count 2 -valid_metrics chrF -save_model {name}")
        run(f"translate -model {half_trained} -src {toy}/test.src")
        return log, tensors(f"{name}_step_2.pt", "model."), read_lines("pred.txt")

    roomy = results("roomy")
    little_memory()
    tight = results("tight")
    assert "so it is split" in tight[0]
    assert tight[0].partition("chrF: ")[2][:5] == roomy[0].partition("chrF: ")[2][:5]
    assert_close(tight[1], roomy[1])
    assert tight[2] == roomy[2]


def test_one_example_that_cannot_fit_is_named_and_the_rest_is_done(little_memory):
    write_lines("text", ["a b", " ".join("a" * 61), "b a"])
    files = "-train_src text -train_tgt text -valid_src text -valid_tgt text"
    run(f"preprocess {files} -save_data d -src_seq_length 99 -tgt_seq_length 99")
    little_memory()
    assert run(f"train -data d {TINY} -train_steps 1").count("text:2 does not fit in memory") == 2
    assert "text, line 2: too large" in refused(
        "translate -model model_step_1.pt -src text -min_length 1 -max_length 2"
    )
    assert [bool(line) for line in read_lines("pred.txt")] == [True, False, True]


@pytest.mark.parametrize("optim", ["adam", "relative_adam", "adafactor"])
def test_update_vocab_adds_new_words_and_keeps_what_was_learnt(toy, train, optim):
    run(f"{train} -optim {optim} -learning_rate 0.01 -share_embeddings -average_decay 0.1 -train_steps 2")
    write_lines("new", ["h new h"])
    run("preprocess -train_src new -train_tgt new -save_data other")
    frozen = "-reset_optim keep_states -learning_rate 1e-20 -average_decay 0"
    log = run(f"train -data other -train_from model_step_2.pt -update_vocab -train_steps 3 {frozen}")
    assert "0.0% of the tgt tokens are unknown" in log
    before, after = Checkpoint.open("model_step_2.pt"), Checkpoint.open("model_step_3.pt")
    assert after.lexicon.tgt.vocab.words == [*before.lexicon.tgt.vocab.words, "new"]
    for name, weight in before.tensors("training.unaveraged.").items():
        assert_close(after.tensors("model.")[name][: len(weight)], weight)


@pytest.mark.usefixtures("any_dtype")
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_mixed_precision_learns_as_fp32_does(toy, dtype):
    def perplexity(flags):
        flags += " -train_steps 40 -batch_size 16"
        log = run(f"train -data {toy}/data -seed 1 {SMALL_TRANSFORMER} {QUICK_LEARNING} {flags}")
        return float(log.partition("Validation perplexity: ")[2].split()[0])

    full, mixed = perplexity(""), perplexity(f"-model_dtype {dtype}")
    assert mixed != full
    assert mixed == pytest.approx(full, rel=0.2)


def test_a_second_run_on_one_prefix_is_refused_and_the_first_goes_on(train, monkeypatch):
    refusals = []
    with monkeypatch.context() as patch:
        at_step(patch, 1, lambda: refusals.append(refused(f"{train} -train_steps 3 -rnn_size 4")))
        run(f"{train} -train_steps 2")
    assert "Another run is writing to -save_model model" in refusals[0]
    assert checkpoints() == ["model_step_2.pt"]
    run(f"{train} -train_steps 3 -train_from auto")


def test_a_validation_that_may_stall_comes_after_the_save_and_a_restart_makes_it_up(train, monkeypatch):
    class Killed(BaseException):
        pass

    def kill(*_):
        raise Killed

    train += " -train_steps 2 -valid_steps 2 -train_from auto"
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Validator, "scores", kill)
        run(train)
    assert checkpoints() == ["model_step_2.pt"]
    log = run(train)
    assert "Best saved checkpoint: model_step_2.pt" in log
    assert "] Step " not in log
    assert "already finished" in run(train)


def test_once_validation_is_known_to_be_quick_a_step_is_saved_once(train):
    log = run(f"{train} -train_steps 3 -valid_steps 1 -save_checkpoint_steps 1")
    assert [log.count(f"Saving checkpoint model_step_{step}.pt") for step in (1, 2, 3)] == [2, 1, 1]


def test_the_stored_options_lose_the_secret_of_a_signed_url_in_a_data_block():
    corpus = {"path_src": "https://store.invalid/a.src?sig=hush", "path_tgt": "https://store.invalid/a.tgt"}
    spec = TrainingSpec.read(
        config_of("train", {"data": {"one": corpus}}), False, ProcessGroup(torch.device("cpu"))
    )
    assert "a.src" in spec.given["data"]
    assert "hush" not in spec.given["data"]


def test_a_prefix_serves_as_train_from_and_as_a_vocabulary_and_the_log_names_a_better_one(
    toy, train, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(Validator, "scores", lambda *_, ppls=iter([4, 9]): {"ppl": next(ppls)})  # noqa: B008
        run(f"{train} -train_steps 2 -valid_steps 1 -save_checkpoint_steps 1 -early_stopping_criteria ppl")
    log = run(f"{train} -train_from model -train_steps 3 -save_model newest")
    assert "Loading checkpoint from model_step_2.pt" in log
    assert "to use it, give model:best" in log
    assert "from model_step_1.pt" in run(f"{train} -train_from model:best -train_steps 2 -save_model best")
    run(f"preprocess -train_src {toy}/test.src -train_tgt {toy}/test.tgt -src_vocab model -save_data d")
    assert Lexicon.load("d.vocab.pt") == Checkpoint.open("model_step_2.pt").lexicon


def test_a_model_worse_than_guessing_is_not_called_the_best(train):
    log = run(f"{train} -train_steps 3 -learning_rate 10")
    assert "worse than guessing" in log
    assert "Best saved" not in log
