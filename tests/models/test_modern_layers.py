"""Rotary positions, gated feed-forward layers and the consistency loss against their formulas."""

import pytest
import torch
import torch.nn.functional as F

from onmtlite.models.generators.fused_loss import fused_loss
from onmtlite.models.transformer.positions import apply_rope, rope_rotations
from tests.helpers import MODERN, TRANSFORMER, assert_same_gradients, tiny_model


@pytest.mark.parametrize("is_compiling", [False, True])
def test_rope_rotates_queries_and_keys_and_leaves_values(is_compiling, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: is_compiling)
    projected, positions = torch.randn(5, 3, 2, 6, requires_grad=True), torch.tensor([0, 1, 2, 0, 70])
    expected = projected.clone()
    for pair in range(3):
        angle = (positions * 10000 ** (-pair / 3))[:, None, None]
        x, y = projected[:, :2, :, 2 * pair], projected[:, :2, :, 2 * pair + 1]
        expected[:, :2, :, 2 * pair] = x * angle.cos() - y * angle.sin()
        expected[:, :2, :, 2 * pair + 1] = x * angle.sin() + y * angle.cos()
    found = apply_rope(projected.flatten(1).clone(), rope_rotations(positions, 2, 6))
    assert_same_gradients(found * 2, expected.flatten(1) * 2, [projected], atol=1e-4, rtol=0)


def test_swiglu_after_rmsnorm():
    layer, x = tiny_model(**TRANSFORMER, **MODERN).encoder.layers[0].feed_forward, torch.randn(4, 12)
    normed, (gate, value) = x / x.square().mean(dim=1, keepdim=True).sqrt(), layer.widen.weight.chunk(2)
    torch.testing.assert_close(
        layer(x), x + (F.silu(normed @ gate.T) * (normed @ value.T)) @ layer.narrow.weight.T
    )


@pytest.mark.parametrize("chunk", [0, 3])
def test_the_consistency_loss(chunk):
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((10, 4), (7, 4), (7,))]
    target = torch.randint(7, (5,)).repeat_interleave(2)
    log_probs = F.linear(*inputs).log_softmax(dim=1)
    other = log_probs.view(5, 2, 7).flip(1).flatten(0, 1).detach()
    plain = F.cross_entropy(log_probs, target, reduction="sum", label_smoothing=0.1)
    plain = plain + 1.5 * F.kl_div(log_probs, other, reduction="sum", log_target=True)
    assert_same_gradients(fused_loss(*inputs, target, 0.1, chunk, consistency=1.5).total, plain, inputs)
