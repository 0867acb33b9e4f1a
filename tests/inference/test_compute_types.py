"""The native engine's int8 and 16-bit arithmetic against float32, and the choice of an engine."""

import pytest
import torch
import torch.nn.functional as F

from onmtlite import Translator, errors
from onmtlite.inference import quantization
from onmtlite.inference.quantization import Int8Matmul
from tests.helpers import TRANSFORMER, read_lines, refused, run, write_lines
from tests.inference.checkpoints import SOURCES, TARGETS, random_checkpoint, translate


@pytest.mark.parametrize("has_bias", [True, False])
def test_an_int8_matmul_is_close_in_each_row_whatever_the_others_hold(has_bias):
    x, weight = torch.randn(6, 64), torch.randn(40, 64) * torch.logspace(-2, 1, 40)[:, None]
    x[0], x[1], x[2], weight[-1] = 0, 1000 * x[1], 1, 1  # the last two would overflow sums of 16 bits
    bias, matmul = torch.randn(40) if has_bias else None, Int8Matmul(weight)
    found = matmul(x, weight, bias)
    bound = 0.01 * x.norm(dim=1, keepdim=True) * weight.norm(dim=1)
    assert ((found - F.linear(x, weight, bias)).abs() <= bound).all()
    torch.testing.assert_close(matmul(x[3:4], weight, bias), found[3:4])


@pytest.mark.parametrize("compute_type", ["int8", "bfloat16", "float16"])
def test_outputs_stay_close_to_float32s(compute_type, toy, half_trained, monkeypatch):
    monkeypatch.setattr(quantization, "_FEWEST_WEIGHTS", 0)
    for name, (dtype, _) in quantization._HALF_TYPES.items():
        monkeypatch.setitem(quantization._HALF_TYPES, name, (dtype, lambda device: True))
    options = {"beam_size": 2, "report_align": True, "coverage_penalty": "wu", "beta": 0.01}
    translators = [
        Translator.load(half_trained, compute_type=name, **options) for name in ("float32", compute_type)
    ]
    exact, rounded = (each.translate(read_lines(toy / "test.src")[:20]) for each in translators)
    gaps = [abs(a.score - b.score) for a, b in zip(exact, rounded, strict=True) if a.text == b.text]
    assert len(gaps) >= 15
    assert 0 < max(gaps) < 0.05
    exact, rounded = (each.score(SOURCES, TARGETS) for each in translators)
    assert rounded == pytest.approx(exact, rel=0.05)


def test_a_type_that_the_device_or_the_model_lacks_is_named(monkeypatch):
    monkeypatch.setitem(quantization._HALF_TYPES, "bfloat16", (torch.bfloat16, lambda device: False))
    write_lines("src", SOURCES)
    command = "translate -model m -src src -max_length 2 -compute_type bfloat16"
    random_checkpoint(**TRANSFORMER)
    assert "no bfloat16 arithmetic, so float32 is used" in run(command)
    random_checkpoint()
    assert "needs a Transformer" in refused(command)


@pytest.mark.parametrize(
    ("architecture", "flags", "engine", "said"),
    [
        (TRANSFORMER, "", "ctranslate2", "takes CTranslate2, in float32."),
        (TRANSFORMER, "-coverage_penalty wu -beta 1", "native", "does not support -coverage_penalty.\n"),
        ({}, "", "native", "-encoder_type rnn, -decoder_type rnn.\n"),
    ],
)
def test_auto_takes_ctranslate2_where_it_can_and_says_so(architecture, flags, engine, said):
    write_lines("src", SOURCES)
    flags += f" -model {random_checkpoint(**architecture)} -src src -max_length 4 -with_score"
    assert said in run(f"translate {flags} -engine auto")
    assert read_lines("pred.txt") == translate(f"{flags} -engine {engine}")


def test_auto_works_without_the_extra(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    write_lines("src", SOURCES)
    log = run(f"translate -model {random_checkpoint(**TRANSFORMER)} -src src -max_length 2 -engine auto")
    assert "takes the native engine" in log
    assert "[ctranslate2]" in log
