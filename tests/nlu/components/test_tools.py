"""The scores of tools/nlu_accuracy.py, on which the documented figures rest."""

from importlib import import_module
from pathlib import Path

import pytest

from onmtlite.nlu.message import Message
from tests.helpers import ROOT
from tests.nlu.components.pipelines import CHARACTERS, TRAVEL, WORDS, data_of, small

PIPELINE = [*WORDS, CHARACTERS, small(), "FallbackClassifier"]


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return import_module("nlu_accuracy")


def test_a_partly_found_entity_counts_for_tokens_but_not_for_spans(tool):
    def cities(*spans):
        return [{"start": start, "end": end, "entity": "city"} for start, end in spans]

    test = Message({"text": "New York to Oslo", "entities": cities((0, 8), (12, 16))})
    parse = {"text_tokens": [[0, 3], [4, 8], [9, 11], [12, 16]], "entities": cities((4, 8), (12, 16))}
    assert (tool.span_f1([test], [parse]), tool.token_f1([test], [parse])) == (0.5, 0.8)


def test_a_set_is_trained_and_scored(tool, monkeypatch):
    monkeypatch.setattr(tool, "PROBES", 40)
    monkeypatch.setattr(tool, "default_pipeline", lambda _: PIPELINE)
    Path("toy").mkdir()
    for name, intents in {
        "train": TRAVEL,
        "test": {"greet": ["hello", "will it rain in [Lima](city)"]},
    }.items():
        data_of(intents)
        Path("nlu.yml").rename(f"toy/{name}.yml")
    row = dict(zip(tool.COLUMNS, tool.measure(Path(), "toy/train", None), strict=True))
    assert (row["Accuracy"], row["Span F1"], row["False fallbacks"]) == ("50.0", "100.0", "0.0")
    assert float(row["Gibberish falls back"]) > 90
    assert tool.swaps_found(Path(), "toy/train") == 1


def test_unrelated_text_is_counted_below_the_threshold_that_costs_two_percent(tool):
    def parses(confidences):
        return [{"intent": {"name": "a"}, "intent_ranking": [{"confidence": own}]} for own in confidences]

    tests, others = parses([0.1, 0.2, 0.5, *[0.9] * 97]), parses([0.1, 0.3, 0.4, 0.6])
    assert tool.caught_at_suggested_threshold(tests, [True] * 100, others) == 0.75
