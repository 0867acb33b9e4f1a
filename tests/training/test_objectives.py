import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from onmtlite import registry
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.options import Config
from onmtlite.training.objectives import professor_forcing
from onmtlite.training.objectives.auxiliary import alignment_loss
from tests.helpers import (
    DECODERS,
    QUICK_LEARNING,
    ROOT,
    SMALL_TRANSFORMER,
    batch_of,
    describe,
    random_pairs,
    read_lines,
    refused,
    run,
    tiny_model,
    write_lines,
    write_reversal,
)

SMALL = {"rnn": "-layers 1 -hidden_size 16 -word_vec_size 16", "transformer": SMALL_TRANSFORMER}


def objective(name, model, **options):
    return registry.objectives.choose(name, Config(options)).build(model, 0)


def gradient(objective, batch):
    torch.manual_seed(1)
    weights = list(objective.model.parameters())
    return torch.cat(
        [grad.flatten() for grad in torch.autograd.grad(objective.loss(batch, 1).total, weights)]
    )


@pytest.mark.parametrize("name", registry.objectives.names())
@pytest.mark.parametrize("model", SMALL)
def test_every_objective_learns_and_resumes_to_the_same_state(toy, name, model):
    flags = f"-objective {name} {SMALL[model]} {QUICK_LEARNING} -sampling_ramp_steps 10"
    flags += " -valid_steps 10 -batch_size 16" + " -dropout 0.1" * (name == "consistency")
    log = run(
        f"train -data {toy}/data -seed 1 {flags} -train_steps 30 -save_checkpoint_steps 20 -save_model whole"
    )
    first, *_, last = map(float, re.findall(r"Validation perplexity: (\S+)", log))
    assert last < first
    assert ("; disc_acc: " in log) == (name == "professor_forcing")
    run(f"train -data {toy}/data -train_from whole_step_20.pt -save_model resumed")
    assert_close(
        *(Checkpoint.open(f"{run}_step_30.pt").tensors("") for run in ("whole", "resumed")), atol=0, rtol=0
    )


def test_consistency_charges_for_the_difference_between_passes():
    model, batch = tiny_model(dropout=0.5), batch_of(random_pairs())

    def total(weight):
        torch.manual_seed(1)
        return objective("consistency", model, lambda_consistency=weight).loss(batch, 1).total.item()

    assert total(3) - total(2) == pytest.approx(total(2) - total(1), rel=1e-3)
    assert total(2) > total(1)
    model.eval()
    assert total(5) == pytest.approx(model(batch).total.item())


@pytest.mark.parametrize(("flags", "remedy"), [("-dropout 0", "-dropout"), ("-copy_attn", "-copy_attn")])
def test_consistency_is_refused_where_it_cannot_work(toy, flags, remedy):
    assert remedy in refused(f"train -data {toy}/data -objective consistency -hidden_size 8 {flags}")


@pytest.mark.parametrize("decoder", [*DECODERS, {"copy_attn": True}], ids=describe)
def test_own_inputs_are_the_models_samples_in_the_asked_share(decoder):
    model, batch = tiny_model(**decoder), batch_of([([4], [5] * 20)] * 40)
    with torch.no_grad():
        model.generator.projection.bias[7] = 100
        if "copy_attn" in decoder:
            model.generator.gate.bias.fill_(-100)
    inputs = objective("scheduled_sampling", model).own_inputs(batch, model.encode(batch.src), 0.25)
    tokens = inputs.layout.pad(inputs.data)
    assert tokens[:, 0].unique().tolist() == [2]
    assert tokens[:, 1:].unique().tolist() == [5, 7]
    assert (tokens[:, 1:] == 7).float().mean() == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize(
    ("gates", "trains_discriminator", "reaches_model"),
    [((2, 2), True, False), ((-1, 2), True, True), ((-1, -1), False, True)],
)
def test_professor_forcing_is_gated_by_the_discriminators_accuracy(
    monkeypatch, gates, trains_discriminator, reaches_model
):
    monkeypatch.setattr(professor_forcing, "INFORMATIVE_ABOVE", gates[0])
    monkeypatch.setattr(professor_forcing, "GOOD_ENOUGH_ABOVE", gates[1])
    model, batch = tiny_model(), batch_of(random_pairs())
    professor = objective("professor_forcing", model)
    plain = gradient(objective("teacher_forcing", model), batch)
    assert torch.allclose(gradient(professor, batch), plain, atol=1e-7) != reaches_model

    before = professor.discriminator.classifier[0].weight.clone()
    professor.loss(batch, 1).total.backward()
    professor.update(1, None)
    assert torch.equal(professor.discriminator.classifier[0].weight, before) != trains_discriminator


def test_the_discriminator_learns_to_tell_free_runs_apart():
    professor, batch = (
        objective("professor_forcing", tiny_model(), discriminator_learning_rate=0.01),
        batch_of([([4], [5] * 6)] * 20),
    )
    for step in range(1, 40):
        loss = professor.loss(batch, step)
        loss.total.backward()
        professor.update(step, None)
    right, count = loss.extras["disc_acc"]
    assert right / count > 90


@pytest.mark.parametrize("decoder", DECODERS, ids=describe)
def test_the_coverage_loss_changes_the_gradient(decoder):
    model, batch = tiny_model(**decoder), batch_of(random_pairs())
    plain, once, twice = (
        gradient(objective("teacher_forcing", model, lambda_coverage=weight), batch) for weight in (0, 1, 2)
    )
    assert not torch.allclose(once, plain)
    assert_close(twice - once, once - plain, atol=1e-4, rtol=1e-3)


def test_the_alignment_loss_normalises_each_target_token():
    attention, links = (
        torch.tensor([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]),
        torch.tensor([[0, 0], [0, 1], [1, 2]]),
    )
    assert_close(alignment_loss(attention, links), -torch.tensor([0.5**0.5, 0.25**0.5, 0.8]).log().sum())


@pytest.mark.parametrize("model", [SMALL_TRANSFORMER, f"{SMALL['rnn']} -encoder_type brnn -dropout 0"])
def test_guided_alignment_shows_in_report_align(toy, model):
    """The links are not the ones that the task suggests, so only the loss can have taught them."""
    sources = read_lines(toy / "train.src")
    write_lines("align", (" ".join(f"0-{j}" for j in range(len(line.split()))) for line in sources))
    run(f"preprocess -train_src {toy}/train.src -train_tgt {toy}/train.tgt -train_align align -save_data d")
    run(f"train -data d -seed 1 {model} {QUICK_LEARNING} -train_steps 60 -lambda_align 5")
    write_lines("in", ["a b c d", ""])
    run("translate -model model_step_60.pt -src in -report_align -min_length 3 -max_length 3")
    assert [line.partition(" ||| ")[2] for line in read_lines("pred.txt")] == ["0-0 0-1 0-2", ""]


@pytest.mark.parametrize(
    ("line", "message"), [("0-0 2-0", "the link 2-0 lies outside"), ("0:0", "expected a link")]
)
def test_bad_alignments_are_named(line, message):
    write_lines("text", ["a", "a b"])
    write_lines("align", ["", line])
    assert f"align:2: {message}" in refused(
        "preprocess -train_src text -train_tgt text -train_align align -save_data d"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-lambda_align 1", "give preprocess -train_align"),
        ("-global_attention none -lambda_coverage 1", "-lambda_coverage needs attention"),
        ("-global_attention none -copy_attn -reuse_copy_attn", "-reuse_copy_attn needs attention"),
        ("-global_attention none -coverage_attn", "need attention"),
        ("-model_type img", "the data is text"),
    ],
)
def test_combinations_that_cannot_work_are_refused(toy, flags, message):
    assert message in refused(f"train -data {toy}/data -rnn_size 4 {flags}")


@pytest.mark.parametrize("name", ["teacher_forcing", "professor_forcing"])
def test_what_a_generator_logs_is_kept(name, monkeypatch):
    model, own = tiny_model(), {"own": (torch.ones(()), 1)}
    loss = model.generator.loss
    monkeypatch.setattr(model.generator, "loss", lambda *arguments: replace(loss(*arguments), extras=own))
    extras = objective(name, model, lambda_coverage=1).loss(batch_of(random_pairs()), 1).extras
    assert {"own", "coverage"} <= extras.keys()


def test_the_documented_plug_in_command_learns(monkeypatch):
    page = (ROOT / "docs/extending.md").read_text()
    for kind in (registry.encoders, registry.decoders, registry.generators):
        kind.names()  # loads the built-in ones
        monkeypatch.setattr(kind, "_classes", dict(kind._classes))
    for name, block in zip(
        ["summary", "recap", "sharp"], re.findall(r"```python\n(.*?)```", page, re.DOTALL), strict=False
    ):
        Path(f"{name}.py").write_text(block)
    flags = re.search(r"python train.py [^`]*?(-plugins.*?)\n```", page, re.DOTALL)[1].replace("\\\n", "")
    write_reversal("a", 300)
    files = "-train_src a.src -train_tgt a.tgt -valid_src a.src -valid_tgt a.tgt"
    run(f"train {files} {flags} -train_steps 100 -seed 1")
    assert Checkpoint.open("model_step_100.pt").training["scores"]["ppl"] < 7  # guessing a letter gives 9
