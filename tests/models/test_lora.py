"""LoRA against the weights that it stands for."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from onmtlite.errors import UserError
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.matmul import freeze
from onmtlite.models.lora import merge_adapters
from tests.helpers import BART_LIKE, T5_LIKE, TRANSFORMER, batch_of, random_pairs, tiny_model

EVERY_PROJECTION = ["query", "key", "value", "output", "gate", "widen", "narrow"]


def adapted(**options):
    """With adapters as after some training."""
    model = tiny_model(**TRANSFORMER, lora_rank=2, lora_alpha=3, **options)
    for name, weight in model.named_parameters():
        if name.endswith(".up"):
            weight.data.normal_(std=0.2)
    return model


def test_each_fused_part_has_its_own_adapter():
    layer, x = Linear.named(("query", "key", "value"), 5, 4, bias=True), torch.randn(3, 5)
    expected = layer(x).detach()
    layer.add_adapters(["query", "value"], rank=2, scale=1.5, dropout=0)
    assert_close(layer(x), expected)  # until it is trained
    for name, columns in (("query", slice(4)), ("value", slice(8, 12))):
        adapter = layer.adapters[name]
        expected[:, columns] += 1.5 * x @ adapter.down.T @ adapter.up.data.normal_().T
    assert_close(layer(x), expected)


@pytest.mark.parametrize("merge", [merge_adapters, freeze])
@pytest.mark.parametrize("options", [BART_LIKE, {**T5_LIKE, "lora_layers": EVERY_PROJECTION}])
def test_merging_leaves_a_plain_model_with_the_same_output(options, merge):
    model, batch = adapted(**options), batch_of(random_pairs())
    expected = model.score(batch)[0]
    merge(model)
    plain = tiny_model(**TRANSFORMER, **options | {"lora_layers": []})
    plain.load_state_dict(model.state_dict())
    assert_close(plain.score(batch)[0], expected, atol=1e-4, rtol=1e-4)


def test_frozen_weights_cost_no_gradient_and_no_matmul():
    model, batch = adapted(), batch_of(random_pairs())
    with FlopCounterMode(display=False) as forward, torch.no_grad():
        model(batch)
    with FlopCounterMode(display=False) as both:
        model(batch).total.backward()
    for name, weight in model.named_parameters():
        assert (weight.grad is not None) == (".adapters." in name), name
    assert both.get_total_flops() < 2.4 * forward.get_total_flops()  # training every weight costs 3 times


def test_lora_dropout_touches_only_the_adapters():
    batch = batch_of(random_pairs())
    new, trained = tiny_model(**TRANSFORMER, lora_rank=2, lora_dropout=0.5), adapted(lora_dropout=0.5)
    assert new.train()(batch).total == new.eval()(batch).total
    assert trained.train()(batch).total != trained.eval()(batch).total


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "this model has none"), ({**TRANSFORMER, "lora_layers": ["gate"]}, "has no gate")],
)
def test_a_projection_that_the_model_lacks_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        tiny_model(lora_rank=2, **options)
