"""The CPU's compiled kernels against plain torch, as each compiler and set of instructions builds them."""

import logging
import random
import shutil
import sys
from contextlib import contextmanager
from importlib.util import find_spec

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from onmtlite.models.initialization import InitOptions, initialize
from onmtlite.models.layers.dropout import seeded_masks
from onmtlite.models.layers.matmul import freeze
from onmtlite.models.layers.packed_matmul import PackedMatmul
from onmtlite.models.transformer.fused_step import FusedStep
from onmtlite.runtime import kernels
from onmtlite.search.choosing import top_k
from tests.helpers import (
    BART_LIKE,
    MODERN,
    T5_LIKE,
    TRANSFORMER,
    batch_of,
    describe,
    random_pairs,
    source_of,
    tiny_model,
)

pytestmark = pytest.mark.skipif(not kernels.library(), reason="needs Linux on x86, and a C compiler")

LENGTHS = ((3, 5), (33, 17), (1, 40), (16, 0), (18, 15), (4, 6))
MODELS = [
    {**TRANSFORMER, "label_smoothing": 0.1},
    {**TRANSFORMER, **MODERN, "head_dim": 22},
    {**TRANSFORMER, **BART_LIKE, "head_dim": 64},
    {"hidden_size": 38},
    {"encoder_type": "brnn", "global_attention": "dot", "layers": 3},
    {"input_feed": False},
]
INPUT_LENGTHS = (1, 2, 7, 64, 65, 300, 601)


@pytest.fixture(autouse=True, params=["usual", "cc AVX2"])
def build(request, monkeypatch):
    if request.param != "usual":
        if not shutil.which("cc"):
            pytest.skip("needs the system's C compiler")
        library = kernels.build(["cc"], "AVX2")
        monkeypatch.setattr(kernels, "library", lambda: library)


@contextmanager
def without_kernels():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "library", lambda: None)
        yield


def loss_and_gradient(model, is_bf16=False):
    with seeded_masks(1), torch.autocast("cpu", torch.bfloat16, enabled=is_bf16):
        total = model(batch_of(random_pairs(LENGTHS))).total
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return total, torch.autograd.grad(total, weights)


def flat(tensors):
    return torch.cat([x.flatten() for x in tensors])


def mild_model(**options):
    model = tiny_model(**options)
    initialize(model, InitOptions(param_init=0.15))
    return model


@pytest.mark.parametrize("options", MODELS, ids=describe)
def test_training_gives_the_plain_loss_and_gradient(options):
    model = mild_model(**options)
    with without_kernels():
        expected = loss_and_gradient(model)
    assert_close(loss_and_gradient(model), expected, atol=1e-4, rtol=1e-4)
    total, gradient = loss_and_gradient(model, is_bf16=True)
    assert_close(total, expected[0], atol=0, rtol=0.01)
    assert (flat(gradient) - flat(expected[1])).norm() < 0.03 * flat(gradient).norm()


@pytest.mark.parametrize("options", MODELS, ids=describe)
def test_with_dropout_the_gradient_is_the_slope_of_the_loss(options):
    model = mild_model(**options, dropout=0.3, attention_dropout=0.3)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    total, gradient = loss_and_gradient(model)
    assert total != loss_and_gradient(model.eval())[0]
    model.train()
    length, step, totals = flat(gradient).norm(), 2e-3, []
    for distance in (step, -2 * step):
        for weight, grad in zip(weights, gradient, strict=True):
            weight.data.add_(grad, alpha=distance / length)
        totals.append(loss_and_gradient(model)[0])
    assert_close((totals[0] - totals[1]) / (2 * step), length, atol=0, rtol=0.01)


@pytest.mark.parametrize(
    "options",
    [{}, MODERN, T5_LIKE, {**BART_LIKE, "head_dim": 64}, {"pos_ffn_activation_fn": "gelu-tanh"}],
    ids=describe,
)
@torch.no_grad()
def test_decoding_steps_give_the_plain_probabilities(options):
    model, src = mild_model(**TRANSFORMER | options).eval(), source_of([s for s, _ in random_pairs(LENGTHS)])

    def search():
        torch.manual_seed(0)
        state, width = model.start(model.encode(src), src), 1
        for position in range(20):
            yield model.step(torch.randint(4, 12, (6 * width,)), position, state)[0]
            state.select((torch.arange(6)[:, None] * width + torch.randint(width, (6, 3))).flatten(), None)
            width = 3

    with without_kernels():
        expected = list(search())
    assert_close(list(search()), expected, atol=1e-4, rtol=1e-4)
    freeze(model)
    assert FusedStep.of(list(model.decoder.layers))
    assert_close(list(search()), expected, atol=1e-4, rtol=1e-4)


def layouts_of(x):
    return x, x.T.contiguous().T, x.repeat_interleave(2, dim=1)[:, ::2], x.repeat(1, 2)[:, : x.shape[1]]


@pytest.mark.parametrize("dtype", kernels.FLOATS)
def test_packed_matmuls_of_any_shape_and_strides(dtype):
    rng = random.Random(0)
    for _ in range(60):
        rows, inputs, outputs = (rng.choice(INPUT_LENGTHS) for _ in range(3))
        x, weight = (
            torch.randn(rows, inputs).to(dtype),
            (torch.randn(outputs, inputs) / inputs**0.5).to(dtype),
        )
        start = rng.choice([None, torch.randn(outputs).to(dtype), torch.randn(rows, outputs)])
        expected = x.float() @ weight.float().T + (0 if start is None else start)
        matmul = PackedMatmul(rng.choice(layouts_of(weight)))
        assert_close(matmul(rng.choice(layouts_of(x.float())), start), expected, atol=1e-4, rtol=1e-4)
        assert_close(
            matmul(layouts_of(x)[1], start, torch.empty(rows, outputs)), expected, atol=1e-4, rtol=1e-4
        )
        assert_close(matmul(rng.choice(layouts_of(x)), start), expected.to(dtype), atol=1e-4, rtol=0.01)


@pytest.mark.parametrize("inputs", INPUT_LENGTHS)
def test_an_int8_matmul_is_exact_on_whole_levels(inputs):
    x, weight = torch.randint(-127, 128, (13, inputs)), torch.randint(-64, 65, (70, inputs), dtype=torch.int8)
    x[:, 0] = 127
    x, scales, bias = x * torch.rand(13, 1), torch.rand(70) / 1000, torch.randn(70)
    expected = F.linear(x, weight * scales[:, None], bias)
    assert_close(PackedMatmul(weight, scales)(x, bias), expected, atol=1e-3, rtol=1e-4)


def test_threads_change_no_bit():
    x, weights, results = torch.randn(300, 200), [torch.randn(50, 200), torch.randn(700, 200)], []
    try:
        for threads in (2, 1):
            torch.set_num_threads(threads)
            results.append([PackedMatmul(weight)(x) for weight in weights])
    finally:
        torch.set_num_threads(1)
    assert_close(*results, atol=0, rtol=0)


@pytest.mark.parametrize(("words", "k"), [(3, 1), (3, 9), (100, 5), (4005, 1), (4005, 10)])
def test_top_k(words, k):
    scores, totals = torch.randn(6, 3, words), torch.randn(6, 3)
    scores[0, -1, -2:] += 10
    scores[1, 0, 0] = -torch.inf
    assert_close(top_k(scores, k, totals), tuple((scores + totals[..., None]).flatten(1).topk(k)))


@pytest.mark.parametrize("build", ["usual"], indirect=True)
@pytest.mark.skipif(not find_spec("ziglang"), reason="needs onmtlite[kernels]")
def test_kernels_that_cannot_be_built_cost_one_warning(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "executable", "false")
    with caplog.at_level(logging.WARNING):
        assert kernels.library.__wrapped__() is None
    assert "kernels are not used" in caplog.text
    assert not list(tmp_path.glob("onmtlite/*"))
