import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from onmtlite import registry
from onmtlite.models.layers.linear import Linear
from onmtlite.options import Config
from onmtlite.training.average import AverageOptions, MovingAverage
from onmtlite.training.optimizers.muon import orthogonalize
from onmtlite.training.updater import Updater, UpdaterSpec
from onmtlite.training.validation import History, StoppingOptions


def updater(model, **options):
    return Updater(UpdaterSpec.read(Config(options)), model, width=256, last_step=199)


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({}, {1: 1, 49999: 1, 50000: 0.5, 59999: 0.5, 60000: 0.25}),
        (
            {"decay_method": "noam", "learning_rate": 2},
            {50: 2 / 16 * 0.05, 100: 2 / 16 * 0.1, 400: 2 / 16 * 0.05},
        ),
        ({"decay_method": "noamwd", "start_decay_steps": 400}, {100: 0.1 / 16, 400: 0.05 / 16 / 2}),
        ({"decay_method": "rsqrt"}, {1: 0.1, 100: 0.1, 400: 0.05}),
        ({"decay_method": "linear"}, {1: 0.01, 100: 1, 150: 0.5, 199: 0.01}),
    ],
)
def test_schedules(options, rates):
    rate = updater(nn.Linear(1, 1), warmup_steps=100, **options).learning_rate
    assert {step: rate(step) for step in rates} == pytest.approx(rates)


def test_relative_adam_is_adam_at_a_rate_times_each_projections_scale():
    layer = Linear(4, 3, parts=2)
    layer.weight.data[3:] *= 100
    layer.bias.data.zero_()
    parts = [nn.Parameter(part.detach().clone()) for part in (*layer.weight.chunk(2), *layer.bias[None])]
    ours = updater(layer, optim="relative_adam", learning_rate=0.01, max_grad_norm=0)
    plain = torch.optim.Adam([{"params": [part]} for part in parts], eps=1e-9)
    for step in range(1, 4):
        layer.weight.grad, layer.bias.grad = torch.randn(6, 4), torch.randn(6)
        grads = (*layer.weight.grad.chunk(2), layer.bias.grad)
        for group, part, grad in zip(plain.param_groups, parts, grads, strict=True):
            part.grad, group["lr"] = grad.clone(), 0.01 * max(part.square().mean().sqrt().item(), 1e-3)
        ours.update(step)
        plain.step()
    assert_close(layer.weight, torch.cat(parts[:2]))
    assert_close(layer.bias, parts[2], atol=1e-9, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "plain"),
    [
        ({"optim": "sgd"}, torch.optim.SGD),
        (
            {"optim": "adam", "adam_beta1": 0.8, "adam_beta2": 0.9},
            lambda weights, lr: torch.optim.Adam(weights, lr, (0.8, 0.9), 1e-9),
        ),
        (
            {"optim": "adagrad", "adagrad_accumulator_init": 0.1},
            lambda weights, lr: torch.optim.Adagrad(weights, lr, initial_accumulator_value=0.1),
        ),
    ],
)
def test_fused_clipped_steps_equal_plain_ones(options, plain):
    ours, theirs = nn.Linear(4, 3), nn.Linear(4, 3)
    theirs.load_state_dict(ours.state_dict())
    fused, reference = (
        updater(ours, learning_rate=0.1, max_grad_norm=2, **options),
        plain(theirs.parameters(), 0.1),
    )
    for step, scale in enumerate([0.01, 10, 1], 1):
        x = torch.randn(5, 4)
        for model in (ours, theirs):
            (scale * model(x).square().mean()).backward()
        fused.update(step)
        nn.utils.clip_grad_norm_(theirs.parameters(), 2)
        reference.step()
        reference.zero_grad()
    assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("name", registry.optimizers.names())
def test_an_optimiser_trains_only_its_share_of_the_weights(name):
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    optimizer = registry.optimizers.choose(name, Config({})).build(model, [{"params": model[1].parameters()}])
    before = [layer.weight.clone() for layer in model]
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    assert [torch.equal(layer.weight, old) for layer, old in zip(model, before, strict=True)] == [True, False]


def test_a_gradient_that_is_not_finite_changes_nothing():
    model = nn.Linear(2, 2)
    before = model.weight.detach().clone()
    model(torch.tensor([1, torch.nan])).sum().backward()
    (skipping := updater(model)).update(1)
    assert skipping.skips.tolist() == [1, 1]
    assert torch.equal(model.weight, before)
    assert model.weight.grad is None


@pytest.mark.parametrize("shape", [(2, 8, 40), (2, 40, 8)])
def test_orthogonalize_is_close_to_the_polar_factor(shape):
    matrices = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalize(matrices) - left @ right, ord=2).max() < 0.35


def test_the_moving_average_follows_its_formula_and_leaves_the_weights_alone():
    model = nn.Linear(1, 1, bias=False)
    expected = 2  # it starts as the weights of its first update
    average = MovingAverage(AverageOptions(average_decay=0.3, average_every=2), model)
    for step in range(1, 41):
        model.weight.data.fill_(step)
        average.update(step)
        if step % 2 == 0:
            expected += max(0.3, 1 - (step + 1) / (step + 10)) * (step - expected)
    with average.applied():
        assert model.weight.item() == pytest.approx(expected)
    assert model.weight.item() == 40


def test_a_validation_is_better_only_if_every_criterion_improves():
    history, patience = History(StoppingOptions(early_stopping=2), []), []
    for step, (ppl, accuracy) in enumerate([(9, 10), (8, 10), (7, 20), (8, 30), (7, 20)]):
        history.add({"step": step, "ppl": ppl, "accuracy": accuracy})
        patience.append(history.patience)
    assert patience == [2, 1, 2, 1, 0]
    assert history.best["step"] == 2


def test_muon_skips_an_update_that_is_not_finite_without_reading_the_device():
    class NoReading(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            assert operator is not torch.ops.aten._local_scalar_dense.default
            return operator(*args, **(kwargs or {}))

    model = nn.Linear(4, 3)
    muon = updater(model, optim="muon", learning_rate=0.1, weight_decay=0.1, max_grad_norm=0)
    states = []
    for step, value in enumerate([1, torch.nan, 2], 1):
        model(torch.full((4,), float(value))).sum().backward()
        with NoReading():
            muon.update(step)
        states.append({name: x.clone() for name, x in (model.state_dict() | muon.optimizer_state()).items()})
    assert_close(states[1], states[0], rtol=0, atol=0)
    assert not torch.equal(states[2]["weight"], states[1]["weight"])
