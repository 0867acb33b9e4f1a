"""The components that follow rules: patterns, synonyms, keywords and the fallback."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onmtlite.nlu import Interpreter, load_data, write_data
from onmtlite.nlu.components import patterns
from onmtlite.nlu.components.fallback import FallbackClassifier
from onmtlite.nlu.components.patterns import Lookup, PatternOptions
from onmtlite.nlu.kinds import set_intent
from onmtlite.nlu.message import Message
from tests.nlu.components.pipelines import data_of, found, trained, trainer_of

ANNOTATED = {"inform": ["it is [this](thing)"]}


def extractor(parameters=None, **blocks):
    return trained([{"name": "RegexEntityExtractor", **(parameters or {})}], ANNOTATED, **blocks)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("我想去北京大学和北京", ["北京大学", "北京"]),
        ("I like C++, and c", ["C++", "c"]),
        ("play song.cda", [".cda"]),
        ("学c++的", ["c++"]),
        ("new york or newer yorkshire", ["new york"]),
        ("İİ new", ["new"]),
    ],
)
def test_lookups_need_a_boundary_only_inside_spaced_words_and_prefer_the_longest(text, wanted):
    entries = ["北京", "北京大学", "c", "c++", ".cda", "new", "new york", "york"]
    assert found(extractor(lookup={"thing": entries}).parse(text)) == [(own, "thing") for own in wanted]


@given(
    st.lists(st.text("ab+ ", min_size=1, max_size=4), min_size=1), st.text("ab+ ", max_size=20), st.booleans()
)
def test_a_lookup_agrees_with_one_long_expression(entries, text, bounded):
    longest_first = sorted({entry.strip() for entry in entries} - {""}, key=len, reverse=True)
    edge = r"(?:(?<!\w)|(?!\w))" if bounded else ""
    plain = re.finditer(f"{edge}(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'}){edge}", text)
    lookup = Lookup("", entries, PatternOptions(use_word_boundaries=bounded))
    assert list(lookup.find(text)) == [match.span() for match in plain]


def test_a_large_lookup_in_a_long_text():
    lookup = Lookup("", map("item {}".format, range(100_000)), PatternOptions())
    assert len(list(lookup.find("item 99999 and item 100000, " * 1000))) == 1000


def test_only_patterns_named_like_an_annotated_entity_extract():
    parse = extractor(regex={"thing": [r"x\d*", r"y?"], "other": [r"\d+"]}).parse("X12 x3")
    assert parse["entities"] == [
        {"entity": "thing", "start": 0, "end": 3, "value": "X12", "extractor": "RegexEntityExtractor"},
        {"entity": "thing", "start": 4, "end": 6, "value": "x3", "extractor": "RegexEntityExtractor"},
    ]


@pytest.mark.parametrize(
    ("parameters", "wanted"),
    [
        ({}, ["Cat", "7"]),
        ({"case_sensitive": True}, ["7"]),
        ({"use_regexes": False}, ["Cat"]),
        ({"use_lookup_tables": False}, ["7"]),
        ({"use_word_boundaries": False}, ["Cat", "7", "cat"]),
    ],
)
def test_the_pattern_parameters(parameters, wanted):
    interpreter = extractor(parameters, regex={"thing": [r"\d"]}, lookup={"thing": ["cat"]})
    assert [text for text, _ in found(interpreter.parse("Cat 7 cats"))] == wanted


def test_an_expression_that_backtracks_for_ever_is_given_up(monkeypatch, caplog):
    monkeypatch.setattr(patterns, "MAX_SECONDS", 0.02)
    interpreter = extractor(regex={"thing": [r"(a|aa)+$"]}, lookup={"thing": ["!"]})
    assert found(interpreter.parse("a" * 80 + "!")) == [("!", "thing")]
    assert "takes too long" in caplog.text


def test_synonyms_change_the_value_and_leave_the_offsets():
    interpreter = trained(
        ["RegexEntityExtractor", "EntitySynonymMapper"],
        {"inform": ["to [the big apple](city:New York)"]},
        lookup={"city": ["nyc", "the big apple", "new york", "oslo"]},
        synonym={"New York": ["NYC"]},
    )
    assert found(interpreter.parse("nyc, The Big Apple, new york, Oslo"), "value", "processors") == [
        ("nyc", "city", "New York", ["EntitySynonymMapper"]),
        ("The Big Apple", "city", "New York", ["EntitySynonymMapper"]),
        ("new york", "city", "New York", ["EntitySynonymMapper"]),
        ("Oslo", "city", "Oslo", None),
    ]


@pytest.mark.parametrize("suffix", ["", ".yml", ".md", ".json"])
def test_an_inline_value_holds_for_its_own_type_and_a_synonym_block_for_all(suffix, caplog):
    examples = ["size [M](size:medium)", "size [L](size:large)", "5 [m](unit)", "6 [M](price:million)"]
    patterns = {"size": [r"(?<=size )\w+"], "unit": [r"(?<=5 )\w+"], "price": [r"(?<=6 )\w+"]}
    data = data_of({"order": examples}, regex=patterns, synonym={"dozen": ["dz"]})
    if suffix:
        write_data(data, f"converted{suffix}")
        data = load_data(f"converted{suffix}")
    trainer = trainer_of(["RegexEntityExtractor", "EntitySynonymMapper"])
    trainer.train(data)
    interpreter = Interpreter.load(trainer.persist("models"))
    wanted = {"size m": "medium", "5 m": "m", "5 l": "l", "6 m": "million", "5 dz": "dozen", "6 dz": "dozen"}
    assert {text: interpreter.parse(text)["entities"][0]["value"] for text in wanted} == wanted
    assert "no longer" not in caplog.text and "both" not in caplog.text


def test_keywords(caplog):
    intents = {"greet": ["hi", "good", "你好"], "leave": ["bye", "good night"]}
    interpreter = trained([{"name": "KeywordIntentClassifier", "case_sensitive": False}], intents)
    texts = ["bye, I said Hi", "so good night", "this is good", "嗯你好啊"]
    assert [interpreter.parse(text)["intent"]["name"] for text in texts] == ["greet", "leave", None, "greet"]
    assert "nlu.yml:5: The keyword 'good' is dropped, as it also occurs in leave" in caplog.text


@pytest.mark.parametrize(
    ("best", "second", "falls_back"), [(0.6, 0.4, False), (0.29, 0, True), (0.5, 0.45, True)]
)
def test_the_fallback_goes_in_front_of_the_ranking(best, second, falls_back):
    message = Message({"text": "hi"})
    set_intent(message, [("a", best), ("b", second)])
    before = list(message.get("intent_ranking"))
    FallbackClassifier().process(message)
    wanted = [{"name": "nlu_fallback", "confidence": 0.3}] * falls_back + before
    assert (message.get("intent"), message.get("intent_ranking")) == (wanted[0], wanted)


def test_many_slow_expressions_share_one_limit(monkeypatch, caplog):
    monkeypatch.setattr(patterns, "MAX_SECONDS", 0.02)
    monkeypatch.setattr(patterns, "MAX_SECONDS_FOR_ALL", 0.01)
    interpreter = extractor(regex={"thing": [rf"(a|aa)+{end}" for end in "$xyz"]}, lookup={"thing": ["!"]})
    assert found(interpreter.parse("a" * 80 + "!xyz"))[0] == ("!", "thing")
    assert "the last 3 are skipped" in caplog.text
