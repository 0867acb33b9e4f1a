import re
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from onmtlite import registry
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.training.validation import Validator
from tests.helpers import (
    QUICK_LEARNING,
    SMALL_TRANSFORMER,
    read_lines,
    refused,
    run,
    write_lines,
    write_reversal,
)

SMALL_RNN = "-layers 1 -hidden_size 32 -word_vec_size 16"


@pytest.fixture
def train(toy):
    return f"train -data {toy}/data -seed 1 {SMALL_RNN}"


def weights(path):
    return Checkpoint.open(path).tensors("model.")


def checkpoints():
    return sorted(path.name for path in Path().glob("*.pt"))


def logged(name, log):
    return [float(value) for value in re.findall(rf"{name}:? +([\d.]+)", log)]


@pytest.mark.parametrize(
    "model",
    [
        SMALL_TRANSFORMER,
        f"{SMALL_RNN} -encoder_type brnn -dropout 0",
        f"{SMALL_RNN} -rnn_type GRU -input_feed 0 -dropout 0",
    ],
    ids=["transformer", "input feed", "standard"],
)
def test_models_learn_to_reverse(toy, model):
    run(f"train -data {toy}/data -seed 1 {model} {QUICK_LEARNING} -train_steps 300")
    run(f"translate -model model_step_300.pt -src {toy}/test.src")
    right = [a == b for a, b in zip(read_lines("pred.txt"), read_lines(toy / "test.tgt"), strict=True)]
    assert sum(right) >= 0.9 * len(right)


@pytest.mark.parametrize("optim", registry.optimizers.names())
def test_every_optimiser_learns_and_resumes_to_the_same_weights(toy, train, optim):
    rate = {"sgd": 0.5, "adadelta": 1, "adagrad": 0.1, "adafactor": 0.05}.get(optim, 0.01)
    train += f" -optim {optim} -learning_rate {rate} -average_decay 0.01 -accum_count 2 -valid_steps 8"
    log = run(f"{train} -train_steps 24 -save_checkpoint_steps 11 -save_model whole")
    assert logged("Validation perplexity", log)[-1] < logged("Validation perplexity", log)[0]
    run(f"train -data {toy}/data -train_from whole_step_11.pt -save_model resumed")
    assert_close(weights("resumed_step_24.pt"), weights("whole_step_24.pt"), atol=0, rtol=0)
    resumed, whole = (Checkpoint.open(f"{name}_step_24.pt").training for name in ("resumed", "whole"))
    assert resumed | {"saved": None, "given": None} == whole | {"saved": None, "given": None}
    assert resumed["given"]["optim"] == optim


@pytest.mark.parametrize("normalization", ["sents", "tokens"])
def test_accumulated_batches_equal_one_large_batch(normalization):
    write_reversal("a", 12)
    run("preprocess -train_src a.src -train_tgt a.tgt -save_data data")
    train = f"train -data data -seed 1 {SMALL_RNN} -dropout 0 -train_steps 2 -normalization {normalization}"
    run(f"{train} -batch_size 12 -save_model large")
    run(f"{train} -batch_size 5 -accum_count 3 -save_model accumulated")
    assert_close(weights("accumulated_step_2.pt"), weights("large_step_2.pt"))


def test_normalization_divides_by_sentences_or_by_tokens():
    write_lines("a", ["a b c", "b"])
    run("preprocess -train_src a -train_tgt a -save_data data")
    train = f"train -data data -seed 1 {SMALL_RNN} -train_steps 1 -max_grad_norm 0"
    run(f"{train} -normalization sents -learning_rate 2 -save_model sents")
    run(f"{train} -normalization tokens -learning_rate 6 -save_model tokens")
    assert_close(weights("sents_step_1.pt"), weights("tokens_step_1.pt"))


def test_log_lines_have_opennmts_form(train):
    log = run(f"{train} -train_steps 4 -report_every 2 -log_file logs/train.log")
    progress = (
        r"Step  4/    4; acc: +[\d.]+; ppl: +[\d.]+; xent: [\d.]+; lr: 1.00000; +\d+/ *\d+ tok/s; +\d+ sec"
    )
    for line in (
        progress,
        r" \* src vocab size = 12",
        r"\* number of parameters: \d+",
        r"Validation perplexity: [\d.]+",
        r"Validation accuracy: [\d.]+",
        r"Saving checkpoint model_step_4.pt",
    ):
        assert re.search(rf"^\[\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d,\d{{3}} INFO\] {line}$", log, re.MULTILINE), (
            line
        )
    assert Path("logs/train.log").read_text() == log


def test_validation_scores_the_saved_average_as_translate_does(toy):
    flags = "-train_steps 40 -average_decay 0.001 -valid_metrics bleu chrf -label_smoothing 0.1"
    log = run(f"train -data {toy}/data -seed 1 {SMALL_TRANSFORMER} {QUICK_LEARNING} {flags}")
    files = f"-model model_step_40.pt -src {toy}/valid.src -tgt {toy}/valid.tgt"
    scored = run(f"translate {files} -beam_size 1 -report_bleu")
    assert logged("Validation perplexity", log) == pytest.approx(logged("GOLD PPL", scored), abs=1e-3)
    assert logged("Validation BLEU", log) == pytest.approx(logged("BLEU =", scored), abs=0.01)
    assert logged("Validation chrF", log) == pytest.approx(logged("chrF =", scored), abs=0.01)


def test_tensorboard_gets_curves_and_samples(toy, train):
    run(f"{train} -train_steps 4 -report_every 2 -tensorboard -tensorboard_log_dir board")
    (folder,) = Path("board").iterdir()
    events = EventAccumulator(str(folder)).Reload()
    assert {"progress/tgtper", "progress/lr", "valid/ppl", "valid/accuracy"} <= set(events.Tags()["scalars"])
    assert [event.step for event in events.Scalars("progress/xent")] == [2, 4]
    text = events.Tensors("valid/samples/text_summary")[0].tensor_proto.string_val[0].decode()
    assert f"    reference: {read_lines(toy / 'valid.tgt')[0]}\n" in text


def test_early_stopping_keeps_the_best_checkpoint(train):
    frozen = "-learning_rate_decay 1e-30 -start_decay_steps 3"
    log = run(
        f"{train} {frozen} -valid_steps 2 -early_stopping 3 -keep_checkpoint 1 -save_checkpoint_steps 1"
    )
    assert "Stopping early at step 8" in log
    assert "Best saved checkpoint: model_step_2.pt" in log
    assert checkpoints() == ["model_step_2.pt", "model_step_8.pt"]


@pytest.mark.parametrize(("keep", "steps"), [(-1, [2, 4, 5]), (2, [4, 5]), (0, [])])
def test_keep_checkpoint(train, keep, steps):
    run(f"{train} -train_steps 5 -save_checkpoint_steps 2 -keep_checkpoint {keep}")
    assert checkpoints() == [f"model_step_{step}.pt" for step in steps]


def test_the_best_saved_checkpoint_is_the_best_among_the_saved(train, monkeypatch):
    perplexities = iter([9, 8, 1, 7, 5, 9])  # the 1 falls between saves
    monkeypatch.setattr(Validator, "scores", lambda *_: {"ppl": next(perplexities)})
    flags = "-valid_steps 1 -early_stopping_criteria ppl -save_checkpoint_steps 2 -keep_checkpoint 1"
    run(f"{train} -train_steps 6 {flags}")
    assert checkpoints() == ["model_step_4.pt", "model_step_6.pt"]


def test_a_failure_in_validation_does_not_lose_the_run(train, monkeypatch):
    monkeypatch.setattr(Validator, "scores", lambda *_: open("gone"))  # noqa: SIM115
    assert "gone" in refused(f"{train} -train_steps 2")
    assert checkpoints() == ["model_step_2.pt"]


def test_single_pass(train):
    run(f"{train} -single_pass -batch_size 300 -accum_count 2")
    assert checkpoints() == ["model_step_4.pt"]


@pytest.mark.parametrize("saving", ["", "-save_checkpoint_steps 3"])
def test_a_run_whose_loss_explodes_but_stays_finite_stops(toy, saving):
    flags = "-rnn_size 16 -word_vec_size 8 -optim sgd -learning_rate 1e9 -max_grad_norm 0 -train_steps 5"
    assert "diverged: the cross-entropy" in refused(f"train -data {toy}/data {flags} {saving}")
    assert not checkpoints()


def test_a_diverged_run_stops_and_saves_no_broken_weights(train):
    flags = "-learning_rate 1e38 -max_grad_norm 0 -save_checkpoint_steps 1 -keep_checkpoint 1 -log_file log"
    assert "diverged" in refused(f"{train} {flags}")
    assert "diverged" in Path("log").read_text()
    assert all(weight.isfinite().all() for path in checkpoints() for weight in weights(path).values())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-data nowhere", "Run preprocess first"),
        ("-save_model /dev/null/m", "Cannot write in /dev/null"),
        ("-world_size 99 -gpu_ranks 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16", "asks for GPU 16"),
        ("-gpu_ranks 1", "CUDA_VISIBLE_DEVICES"),
        ("-early_stopping_criteria BLEU", "needs -valid_metrics BLEU"),
        ("-single_pass -decay_method linear", "ends at -train_steps"),
    ],
)
def test_refusals_before_the_first_step(train, flags, message):
    assert message in refused(f"{train} {flags}")


def test_the_gpu_flags(toy, train):
    command = f"{train} -world_size 1 -gpu_ranks 0 -train_steps 3"
    if not torch.cuda.is_available():
        assert "Leave out -gpu_ranks to use the CPU" in refused(command)
        return
    assert "Start training on cuda:0" in run(command)
    for gpu in (0, -1):
        run(
            f"translate -model model_step_3.pt -src {toy}/test.src -max_length 3 -gpu {gpu} -output {gpu}.txt"
        )
    assert read_lines("0.txt") == read_lines("-1.txt")


class TestTrainFrom:
    @pytest.fixture
    def resume(self, toy, train):
        run(f"{train} -optim adam -learning_rate 0.01 -train_steps 3 -save_model first")
        return f"train -data {toy}/data -train_from first_step_3.pt"

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            ("-reset_optim all -save_model first", "could replace first_step_3.pt"),
            ("-train_steps 2", "give -train_steps 5"),
            ("-learning_rate 0.5", "add -reset_optim keep_states"),
            ("-optim sgd -reset_optim keep_states", "add -reset_optim all"),
            ("-rnn_size 64", "-enc_hid_size is 64 but first_step_3.pt has 32"),
        ],
    )
    def test_what_cannot_take_effect_is_refused(self, resume, flags, message):
        assert message in refused(f"{resume} {flags}")

    @pytest.mark.parametrize(
        ("flags", "rate", "adam_steps"),
        [
            ("-reset_optim none", 0.01, 5),
            ("-reset_optim states", 0.01, 2),
            ("-reset_optim keep_states -learning_rate 0.02", 0.02, 5),
            ("-reset_optim all -optim adam -learning_rate 0.03", 0.03, 5),
        ],
    )
    def test_reset_optim(self, resume, flags, rate, adam_steps):
        log = run(f"{resume} {flags} -train_steps 5 -report_every 1")
        assert logged("lr", log) == [rate] * (5 if "all" in flags else 2)
        moments = Checkpoint.open("model_step_5.pt").tensors("training.moments.")
        assert moments["generator.projection.bias.step"] == adam_steps

    def test_a_changed_rate_is_logged(self, resume):
        log = run(f"{resume} -train_steps 4 -reset_optim keep_states -learning_rate 0.0001")
        assert re.search("-learning_rate changes from the checkpoint's .* to 0.0001", log)

    def test_dropout_may_change(self, resume):
        assert "-dropout changes from the checkpoint's 0.3 to 0.1" in run(
            f"{resume} -train_steps 4 -dropout 0.1 -enc_layers 1"
        )
        assert Checkpoint.open("model_step_4.pt").model_options["dropout"] == 0.1

    def test_new_data_is_read_with_the_checkpoints_vocabulary_and_tokeniser(self, resume):
        write_lines("new", ["h new h"])
        preprocess = "preprocess -train_src new -train_tgt new -save_data other -overwrite"
        run(f"{preprocess} -subword char")
        assert "with the checkpoint as -src_vocab" in refused(f"{resume} -data other")
        assert "33.33% unknown" in run(f"{preprocess} -src_vocab first_step_3.pt")
        run(preprocess)
        log = run(f"{resume} -data other -train_steps 4 -valid_steps 2")
        assert "start afresh" in log
        assert "33.3% of the src" in log
        assert "no effect: -valid_steps" in log
        assert Checkpoint.open("model_step_4.pt").lexicon == Checkpoint.open("first_step_3.pt").lexicon
