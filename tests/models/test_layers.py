"""Each fast layer against its plain version."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from onmtlite.batch import Layout
from onmtlite.models.layers import matmul
from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.layers.loop_matmul import LoopMatmul
from onmtlite.models.layers.matmul import freeze, linear
from onmtlite.models.layers.positions import sinusoids
from onmtlite.models.layers.recurrent import Recurrent, TimeMajor
from tests.helpers import CPU, assert_same_gradients

LOOSE = {"atol": 2e-4, "rtol": 1e-4}


def leaves(*shapes):
    return [(torch.randn(shape) / math.sqrt(shape[-1])).requires_grad_() for shape in shapes]


@pytest.fixture(params=["onednn", "numpy", "torch"])
def library(request, monkeypatch):
    """As on a processor, and with a number of threads, that would choose it."""
    monkeypatch.setattr(matmul, "_HAS_AVX512", request.param == "onednn")
    monkeypatch.setattr(matmul, "numpy_has_one_thread", lambda: request.param == "numpy")


@pytest.mark.parametrize("rows", [1, 3, 130])
@pytest.mark.parametrize("has_bias", [True, False])
def test_linear(library, rows, has_bias):
    inputs = leaves((rows, 300), (901, 300), (901,))[: 2 + has_bias]
    assert_same_gradients(linear(*inputs), F.linear(*inputs), inputs, **LOOSE)


@torch.no_grad()
def test_frozen_weights_give_the_same_product_for_any_number_of_rows(library):
    layer = nn.Linear(300, 901)
    freeze(layer)
    for rows in (160, 1, 37):
        x = torch.randn(rows, 600)[:, ::2]
        assert_close(linear(x, layer.weight, layer.bias), layer(x), **LOOSE)


@pytest.mark.parametrize("width", [6, 600])
def test_loop_product(library, width):
    def loop(product, x, weight, bias):
        for rows in (20, 20, 7, 1):
            x = product(x[:rows], weight, bias).tanh()
        return x

    inputs = leaves((20, width), (width, width), (width,))
    assert_same_gradients(loop(LoopMatmul(), *inputs), loop(F.linear, *inputs), inputs, **LOOSE)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_the_recurrent_loop_equals_torchs_layer(kind):
    layer, order = Recurrent(kind, 5, 7), TimeMajor(Layout([3, 6, 1, 3], CPU))
    x, *state = leaves((13, 5), *[(4, 7)] * (2 if kind == "LSTM" else 1))
    results = [run(x, order.running, tuple(state)) for run in (layer.run_loop, layer.run_torch)]
    ours, torchs = (torch.cat([outputs, *last]) for outputs, last in results)
    assert_same_gradients(ours, torchs, [x, *state, *layer.parameters()])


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
