"""What is written reads back, and bad input raises nothing but UserError."""

import json
import re
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from onmtlite.errors import UserError
from onmtlite.nlu import load_config
from onmtlite.nlu.formats import annotations, json_tree
from onmtlite.nlu.formats.collector import Collector
from onmtlite.nlu.formats.reading import READERS
from onmtlite.nlu.formats.text import decode
from onmtlite.nlu.formats.writing import SUFFIXES, render
from onmtlite.nlu.interpreter import read_payload
from onmtlite.nlu.message import Message
from tests.nlu.assistant import FAQ, contents
from tests.nlu.test_formats import JSON, MARKDOWN, YAML
from tests.nlu.test_tables_and_exports import CSV, LUIS

ANY_TEXT = st.text("a1.e北😀[](){}<!->#:'\"\\ \t\r\n\0\x1c\x7f\x85\xa0\u2028\ufeff\uffff", max_size=8)
UNMARKED = st.text("ab 北😀-#:'\"\\|*{}()", max_size=6)
NAMES = st.sampled_from(["a", "yes", "null", "1e3", "0o7", "007", "a: b", "订票", "a (b)", "#1", "~"])
LABELS = st.fixed_dictionaries({"entity": NAMES}, optional={"role": NAMES, "group": NAMES, "value": NAMES})
KEYS = st.sampled_from(sorted(set(re.findall(r"[a-z_]{4,}(?=\"?:)", YAML + FAQ + JSON + "metadata:"))))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | ANY_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@st.composite
def annotated(draw, plain=UNMARKED):
    text, entities = "x", []
    for _ in range(draw(st.integers(0, 3))):
        text += draw(plain)
        span = f"s{draw(plain)}s"
        for label in draw(st.lists(LABELS, min_size=1, max_size=2)):
            entities.append({"start": len(text), "end": len(text) + len(span), "value": span} | label)
        text += span
    return text + draw(plain), entities


@st.composite
def training_data(draw, plain):
    collector = Collector(quiet=True)
    for text, entities in draw(st.lists(annotated(plain), min_size=1, max_size=3)):
        collector.add_example("", text, draw(NAMES), entities)
    collector.add_lookup("", draw(NAMES), draw(st.lists(plain, max_size=3)))
    collector.add_regex("", draw(NAMES), draw(st.sampled_from([r"\d+", "[a](b)", "^- #$"])))
    return collector.data()


def read(format, text):
    collector = Collector(strict=True, opens_files=False, quiet=True)
    READERS[format](decode([text.encode()], "file"), "file", collector)
    return collector.data()


def assert_reads_back(data, format, text):
    held = slice(2 if format == "csv" else None)  # the examples, and the values that they give
    assert contents(read(format, text))[held] == contents(data)[held]


@given(annotated())
def test_annotations_read_back(example):
    assert annotations.parse(annotations.write(*example)) == example


@pytest.mark.parametrize("format", SUFFIXES)
@given(data=training_data(UNMARKED))
def test_data_reads_back(format, data):
    assert_reads_back(data, format, render(data, format))


@pytest.mark.parametrize("format", SUFFIXES)
@given(data=training_data(ANY_TEXT))
def test_any_text_reads_back_or_is_refused(format, data):
    try:
        text = render(data, format)
    except UserError as error:
        assert format != "json" and "JSON can hold it" in str(error)
    else:
        assert_reads_back(data, format, text)


@given(VALUES)
def test_responses_keep_their_types(value):
    data = read("yaml", FAQ)
    data.responses = {"utter_a/b": [{"custom": {"key": value}}]}
    assert read("yaml", render(data, "yaml")).responses == data.responses


@given(VALUES)
def test_json_is_read_as_the_standard_library_reads_it(value):
    assert json_tree.parse(json.dumps(value, indent=1), "file") == value


@given(st.text('ab[](){}":, \\', max_size=25))
def test_any_line_parses_to_spans_inside_its_text_or_is_refused(line):
    with suppress(UserError):
        text, entities = annotations.parse(line)
        assert all(0 <= entity["start"] < entity["end"] <= len(text) for entity in entities)
    message = Message({"text": f"/{line}"})
    assert read_payload(message) == ("intent" in message.data)


@pytest.mark.parametrize(
    ("format", "text"), [("yaml", YAML), ("yaml", FAQ), ("md", MARKDOWN), ("json", JSON), ("csv", CSV)]
)
@given(
    st.lists(
        st.tuples(
            st.floats(0, 1),
            st.integers(0, 12),
            st.text('[]{}():"-#&*!|\n\t \\0'),
        ),
        max_size=3,
    )
)
def test_damaged_files_are_read_or_refused(format, text, edits):
    text = text.replace("cities.txt", "")
    for share, length, inserted in edits:
        position = int(share * len(text))
        text = text[:position] + inserted + text[position + length :]
    try:
        assert all(example.text for example in read(format, text).training_examples)
    except UserError as error:
        assert str(error).startswith("file:")


def with_one_part_replaced(value, path, new):
    if not path or not isinstance(value, list | dict) or not value:
        return new
    key = list(value if isinstance(value, dict) else range(len(value)))[path[0] % len(value)]
    value[key] = with_one_part_replaced(value[key], path[1:], new)
    return value


@pytest.mark.parametrize(
    ("format", "text"), [("yaml", YAML), ("yaml", FAQ), ("json", JSON), ("export", json.dumps(LUIS))]
)
@given(st.lists(st.integers(0, 5), min_size=2, max_size=6), VALUES)
def test_values_of_the_wrong_kind_are_read_or_refused(format, text, path, value):
    document = json.dumps(with_one_part_replaced(yaml.safe_load(text), path, value), ensure_ascii=False)
    try:
        assert all(example.text for example in read(format, document).training_examples)
    except UserError as error:
        assert str(error).startswith("file:")


@given(st.lists(st.integers(0, 5), min_size=1, max_size=3), VALUES)
def test_any_config_is_read_or_refused(path, value):
    document = {
        "language": "en",
        "pipeline": [{"name": "SpacyFeaturizer", "alias": "a"}, {"name": "ner_crf"}],
    }
    try:
        assert all(step.name for step in load_config(with_one_part_replaced(document, path, value)).pipeline)
    except UserError as error:
        assert str(error).startswith("config")
