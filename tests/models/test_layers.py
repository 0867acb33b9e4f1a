"""Each fast layer against its plain version."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from onmtlite.batch import Layout
from onmtlite.models.layers import matmul, norm, private_ops
from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.loop_matmul import LoopMatmul
from onmtlite.models.layers.matmul import freeze, linear
from onmtlite.models.layers.positions import sinusoids
from onmtlite.models.layers.recurrent import Recurrent, TimeMajor
from onmtlite.runtime import kernels
from tests.helpers import CPU, assert_same_gradients

LOOSE = {"atol": 2e-4, "rtol": 1e-4}


def leaves(*shapes):
    return [(torch.randn(shape) / math.sqrt(shape[-1])).requires_grad_() for shape in shapes]


class WithoutOperators:
    ops = _foreach_sub_ = None

    def __getattr__(self, name):
        return getattr(torch, name)


@pytest.fixture(params=["kernels", "onednn", "numpy", "torch"])
def library(request, monkeypatch):
    """As on a processor, and with a number of threads, that would choose it."""
    if request.param != "kernels":
        monkeypatch.setattr(kernels, "library", lambda: None)
    monkeypatch.setattr(matmul, "_IS_INTEL", request.param == "torch")
    monkeypatch.setattr(matmul, "_HAS_AVX512", request.param == "onednn")
    monkeypatch.setattr(matmul, "numpy_has_one_thread", lambda: request.param == "numpy")


@pytest.mark.parametrize("rows", [1, 3, 130])
@pytest.mark.parametrize("has_bias", [True, False])
def test_linear(library, rows, has_bias):
    inputs = leaves((rows, 300), (901, 300), (901,))[: 2 + has_bias]
    assert_same_gradients(linear(*inputs), F.linear(*inputs), inputs, **LOOSE)


@torch.no_grad()
def test_frozen_weights_give_the_same_matmul_for_any_number_of_rows(library):
    layer = Linear(300, 901)
    freeze(layer)
    for rows in (160, 1, 37):
        x = torch.randn(rows, 600)[:, ::2]
        assert_close(layer(x), F.linear(x, layer.weight, layer.bias), **LOOSE)
    assert not vars(layer.weight)


@torch.no_grad()
@pytest.mark.parametrize("threads", [2, 8])
def test_threads_divide_one_rows_matmul(monkeypatch, threads):
    monkeypatch.setattr(matmul, "_HAS_AVX512", False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    freeze(layer := Linear(300, 901))
    for rows in (1, 37, 1):
        x = torch.randn(rows, 600)[:, ::2]
        assert_close(layer(x), F.linear(x, layer.weight, layer.bias), **LOOSE)


def test_a_torch_without_the_private_operators_gives_the_same(monkeypatch):
    monkeypatch.setattr(matmul, "has_onednn", private_ops.has_onednn.__wrapped__)
    monkeypatch.setattr(kernels, "library", lambda: None)
    monkeypatch.setattr(matmul, "_HAS_AVX512", True)
    monkeypatch.setattr(matmul, "_IS_INTEL", False)
    monkeypatch.setattr(private_ops, "torch", WithoutOperators())
    x, weight = inputs = leaves((130, 300), (901, 300))
    assert not matmul.has_onednn()
    assert_same_gradients(linear(x, weight), F.linear(x, weight), inputs, **LOOSE)
    assert_close(matmul.RepeatedMatmul(weight.detach())(x.detach()), F.linear(x, weight), **LOOSE)
    private_ops.for_each("sub_", ones := [torch.ones(()), torch.ones(())], [1.0, 2.0], alpha=2)
    assert ones == [-1, -3]


def test_a_weight_gradient_adds_to_a_total_in_place(library):
    grad, x, total = torch.randn(130, 901), torch.randn(130, 300), torch.ones(901, 300)
    assert matmul.weight_gradient(grad, x, total) is total
    assert_close(total, grad.T @ x + 1, **LOOSE)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_rms_norm(is_frozen):
    layer, x = norm.RmsNorm(30, eps=0.01), (torch.randn(9, 30) + 2).requires_grad_()
    layer.weight.data.normal_()
    inputs = [x] if is_frozen else [x, layer.weight]
    layer.requires_grad_(not is_frozen)
    assert_same_gradients(layer(x), F.rms_norm(x, [30], layer.weight, 0.01), inputs)


@pytest.mark.parametrize("width", [6, 600])
def test_loop_matmul(library, width):
    def loop(matmul, x, weight, bias):
        for rows in (20, 20, 7, 1):
            x = matmul(x[:rows], weight, bias).tanh()
        return x

    inputs = leaves((20, width), (width, width), (width,))
    assert_same_gradients(loop(LoopMatmul(), *inputs), loop(F.linear, *inputs), inputs, **LOOSE)


def test_a_loop_in_bf16_gives_the_float32_gradient():
    def gradient(is_bf16):
        matmul, state = LoopMatmul(), x
        with torch.autocast("cpu", torch.bfloat16, enabled=is_bf16):
            for _ in range(4):
                state = matmul(state, weight, bias).tanh()
        assert state.dtype == (torch.bfloat16 if is_bf16 else torch.float32)
        return torch.autograd.grad(state.sum(), inputs)

    x, weight, bias = inputs = leaves((5, 6), (6, 6), (6,))
    assert_close(gradient(True), gradient(False), atol=0.03, rtol=0.03)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_the_recurrent_loop_equals_torchs_layer(kind):
    layer, order = Recurrent(kind, 5, 7), TimeMajor(Layout([3, 6, 1, 3], CPU))
    x, *state = leaves((13, 5), *[(4, 7)] * (2 if kind == "LSTM" else 1))
    results = [run(x, order.running, tuple(state)) for run in (layer.run_loop, layer.run_torch)]
    ours, torchs = (torch.cat([outputs, *last]) for outputs, last in results)
    assert_same_gradients(ours, torchs, [x, *state, *layer.parameters()])


def test_torchs_layer_keeps_tiny_gradients_when_training_asks_for_bf16():
    """Under autocast cuDNN would run in fp16, in which these gradients are zero."""
    layer, order, seen = Recurrent("LSTM", 5, 7), TimeMajor(Layout([3, 2], CPU)), []
    layer.cell.register_forward_pre_hook(lambda *_: seen.append(torch.is_autocast_enabled("cpu")))
    x, *state = leaves((5, 5), (2, 7), (2, 7))
    with torch.autocast("cpu", torch.bfloat16):
        mixed = layer.run_torch(x, order.running, tuple(state))[0]
    assert seen == [False]
    plain = layer.run_torch(x, order.running, tuple(state))[0]
    assert_same_gradients(mixed * 1e-9, plain * 1e-9, [x, *layer.parameters()], atol=0, rtol=0)


@pytest.mark.parametrize("rate", [0.05, 0.3])
def test_dropout_drops_its_share_anew_at_each_call_and_keeps_the_mean(rate):
    dropout, ones = Dropout(rate), torch.ones(500, 400)
    first, second = dropout(ones), dropout(ones)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert (first == 0).float().mean() == pytest.approx(rate, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(rate**2, abs=0.003)
    assert dropout.eval()(ones) is ones


def test_each_element_is_dropped_at_the_rate():
    dropped = torch.stack([Dropout(0.3)(torch.ones(20)) == 0 for _ in range(3000)]).float().mean(dim=0)
    assert_close(dropped, torch.full((20,), 0.3), atol=0.04, rtol=0)


def test_relu_fused_with_dropout():
    (x,), dropout = leaves((40, 30)), Dropout(0.3)
    torch.manual_seed(1)
    fused = dropout.after_relu(x * 1)
    torch.manual_seed(1)
    assert_same_gradients(fused, dropout(x.relu()), [x])


@pytest.mark.parametrize("size", [8, 7])
def test_sinusoids(size):
    def entry(position, column):
        return (math.cos if column % 2 else math.sin)(position / 10000 ** (column // 2 * 2 / size))

    expected = torch.tensor([[entry(position, column) for column in range(size)] for position in (0, 1, 50)])
    assert_close(sinusoids(torch.tensor([0, 1, 50]), size), expected)
