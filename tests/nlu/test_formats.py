"""Reading and writing the three data formats."""

import json
from pathlib import Path

import pytest

from onmtlite.nlu import load_data, write_data
from onmtlite.nlu.formats import annotations
from tests.nlu.assistant import DATA, FAQ, contents, error_of, warnings_logged, write

YAML = """\
nlu:
- intent: book
  examples: |
    - to [北京](city) from [the apple](city:New York)
    - leave [Rome]{"entity": "city", "role": "from", "group": 1}
- intent: faq/hours
  examples: |
    - open [now] or not?
- synonym: New York
  examples: |
    - the apple
- regex: zip
  examples: |
    - [0-9]{5}
- lookup: city
  examples: |
    - Oslo
    - St. Ives
"""
MARKDOWN = """\
# A title
## intent:book
- to [北京](city) from [the apple](city:New York) <!-- a comment
over two lines -->
* leave [Rome]{"entity": "city", "role": "from", "group": "1"}

## intent:faq/hours
 + open [now] or not?
## synonym:New York
- the apple
## regex:zip
- [0-9]{5}
## lookup:city
- Oslo
cities.txt
"""
ENTITIES = [
    [
        {"start": 3, "end": 5, "value": "北京", "entity": "city"},
        {"start": 11, "end": 20, "value": "New York", "entity": "city"},
    ],
    [{"start": 6, "end": 10, "value": "Rome", "entity": "city", "role": "from", "group": "1"}],
]
LISTS = {
    "common_examples": [
        {"text": "to 北京 from the apple", "intent": "book", "entities": ENTITIES[0]},
        {"text": "leave Rome", "intent": "book", "entities": ENTITIES[1]},
        {"text": "open [now] or not?", "intent": "faq/hours"},
    ],
    "entity_synonyms": [{"value": "New York", "synonyms": ["the apple"]}],
    "regex_features": [{"name": "zip", "pattern": "[0-9]{5}"}],
    "lookup_tables": [{"name": "city", "elements": ["Oslo", "St. Ives"]}],
}
JSON = json.dumps({"rasa_nlu_data": LISTS}, indent=1)
SAVED_AS = {
    "clean": lambda text: text,
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "offsets with a point": lambda text: text.replace('"start": 3,', '"start": 3.0,'),
    "blank rows": lambda text: text.replace("\n", " \n\n"),
    "capitals": lambda text: text.replace("intent:", "Intent:").replace("nlu:", "NLU:"),
}


def block(*lines, head="intent: a"):
    return f"nlu:\n- {head}\n  examples: |\n" + "".join(f"    {line}\n" for line in lines)


def one_example(**fields):
    return '{"rasa_nlu_data": {"common_examples": [\n{"text": "fine"},\n' + json.dumps(fields) + "]}}"


@pytest.mark.parametrize("saved", SAVED_AS)
@pytest.mark.parametrize("text", [YAML, MARKDOWN, JSON], ids=["yaml", "md", "json"])
def test_every_format_says_the_same_whatever_the_file_is_called(text, saved):
    write("data/cities.txt", SAVED_AS[saved]("St. Ives\nOslo\n"))
    with warnings_logged() as warnings:
        data = load_data(write("data/nlu.txt", SAVED_AS[saved](text)))
    assert [example.data for example in data.training_examples] == [
        *LISTS["common_examples"][:2],
        {"text": "open [now] or not?", "intent": "faq", "intent_response_key": "faq/hours"},
    ]
    assert data.entity_synonyms == {"the apple": "New York"}
    assert (data.regex_features, data.lookup_tables) == (LISTS["regex_features"], LISTS["lookup_tables"])
    assert not warnings


def test_examples_know_their_lines():
    write("cities.txt", "")
    for name, text, lines in [("a.yml", YAML, [4, 5, 8]), ("a.md", MARKDOWN, [3, 5, 8])]:
        places = [example.place for example in load_data(write(name, text)).training_examples]
        assert places == [f"{name}:{line}" for line in lines]
    assert load_data(write("a.json", one_example(text="b"))).training_examples[1].place == "a.json:3"


def test_a_folder_is_merged_without_repeats_and_other_files_are_passed_over():
    write("data/a.yml", DATA + "stories:\n- story: x\n")
    write("data/deep/er/b.YAML", block("- hello", "- howdy", head="intent: greet"))
    write("data/rules.yml", "version: '3.1'\nrules: []\n")
    write("data/stories.md", "## intent unclear: ask\n* greet\n  - utter_greet\n")
    write("data/empty.yml", "# nothing yet\n")
    write("data/.backup/old.yml", "{{{")
    with warnings_logged() as warnings:
        assert load_data("data").intents == {"greet": 5, "book": 4, "bye": 4}
    assert not warnings


def test_yaml_1_2_keeps_names_and_texts_as_typed():
    names = ["yes", "no", "on", "007", "1.10", "true", "12:30"]
    blocks = "".join(f"- intent: {name}\n  examples:\n  - text: {name}\n" for name in names)
    responses = "responses:\n  utter_a/b:\n  - {text: 1.50, custom: {open: no, size: 1e3, free: true}}\n"
    data = load_data(write("a.yml", f"nlu:\n{blocks}{responses}"))
    assert [(one.text, one.get("intent")) for one in data.training_examples] == [(n, n) for n in names]
    assert data.responses["utter_a/b"] == [
        {"text": "1.50", "custom": {"open": "no", "size": 1e3, "free": True}}
    ]


def test_metadata_and_responses_survive_writing():
    text = FAQ.replace(
        "nlu:\n",
        "nlu:\n- intent: a\n  metadata: &m {n: '1e3'}\n  examples:\n  - {text: x, metadata: {<<: *m}}\n",
    )
    data = load_data(write("a.yml", text))
    assert data.training_examples[0].get("metadata") == {"intent": {"n": "1e3"}, "example": {"n": "1e3"}}
    write_data(data, "b.yml")
    assert (contents(load_data("b.yml")), load_data("b.yml").responses) == (contents(data), data.responses)
    with warnings_logged() as warnings:
        write_data(data, "b.json")
    assert contents(load_data("b.json")) == contents(data)
    assert warnings == ["b.json lacks the responses, which only YAML holds."]


def test_one_span_with_several_labels():
    text, entities = annotations.parse('😀 [Paris][{"entity": "city"}, {"entity": "person", "value": "P}"}]!')
    assert text == "😀 Paris!"
    assert entities == [
        {"start": 2, "end": 7, "value": "Paris", "entity": "city"},
        {"start": 2, "end": 7, "value": "P}", "entity": "person"},
    ]


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{name}: &{name} [{f'*{inner}, ' * 9}]\n" for inner, name in zip("abcdefgh", "bcdefghi", strict=True)
)
SLIPS = [
    ("a.yml", block("- fine", '- to [Oslo]{"entity": "city")'), 5, "not valid JSON"),
    ("a.yml", block("- to [Oslo](city"), 4, "does not close"),
    ("a.yml", block("- to [Oslo](city from [Rome](city)"), 4, "does not close"),
    ("a.yml", block("- to [Oslo]()"), 4, "must be a name"),
    ("a.yml", block('- [Oslo]{"role": "to"}'), 4, 'needs "entity"'),
    ("a.yml", block('- [Oslo]{"entity": "city", "roles": "to"}'), 4, "Did you mean role?"),
    ("a.json", one_example(text="ab", entities=[{"start": 1, "end": 3, "entity": "e"}]), 3, "from 1 to 3"),
    ("a.yml", block("- x", "- y").replace("|", ">"), 3, "joins the examples"),
    ("a.md", "## intent:a\n- [x](y\n", 2, "does not close"),
]
BAD = [
    ("a.yml", block("- x", head="intent: a/b/c"), 4, "may hold one /"),
    ("a.yml", block("- x", head="intnet: a"), 2, "Did you mean intent?"),
    ("a.yml", block("- (", head="regex: a"), 4, "does not compile"),
    ("a.yml", block("- note: x").replace("|", ""), 4, "Is `|` missing"),
    ("a.yml", block("- x") + "nlu: []\n", 5, "already set to another value at a.yml:1"),
    ("a.yml", block("- x") + "---\n" + block("- y"), 6, "second YAML document"),
    ("a.yml", block("- x", "- \x01"), 5, "U+0001"),
    ("a.yml", "nlu:\n\t- intent: a\n", 2, "not tabs"),
    ("a.yml", "nlu: !!python/object/apply:os.getcwd []\n", 1, "tag"),
    ("a.yml", "nlu: " + "[" * 100_000, 1, "nest"),
    ("a.yml", "nlu: " + "[" * 60 + "]" * 60, 1, "nested more than"),
    ("a.yml", "nlu: &a [*a]\n", 1, "names no earlier"),
    ("a.yml", BOMB, 6, "aliases stand for"),
    ("a.md", "## intent:a\n- x\n## entity:b\n- y\n", 3, "not one of the headings"),
    ("a.md", "\n## intents:a\n- x\n", 2, "not one of the headings"),
    ("a.md", "# intent:a\n- x\n", 1, "not one of the headings"),
    ("a.md", "## intent a\n- x\n", 1, "not one of the headings"),
    ("a.md", "## intent:a\n- x <!-- y\n- z\n", 2, "never closed"),
    ("a.md", "## lookup:a\nOslo\n", 2, "no lookup file Oslo"),
    ("a.json", '{"rasa_nlu_data": {\n"common_examples": [}}', 2, "not valid JSON"),
    ("a.json", '{"rasa_nlu_data":\n{"common_example": []}}', 2, "Did you mean common_examples?"),
    ("a.json", '{"rasa_nlu_data": ' + "[" * 100_000, 1, "nested more than"),
    ("a.json", one_example(intent="a"), 3, '"text" is missing'),
    ("a.json", one_example(text="\ud83d"), 3, "half of a character"),
    ("a.json", one_example(text="ab", entities=[{"start": "0", "end": 1}]), 3, "whole number"),
]


@pytest.mark.parametrize(("name", "text", "line", "cause"), BAD, ids=[case[3] for case in BAD])
def test_bad_data_is_refused_with_file_line_and_cause(name, text, line, cause):
    message = error_of(load_data, write(name, text))
    assert message.startswith(f"{name}:{line}: ")
    assert cause in message


@pytest.mark.parametrize(("name", "text", "line", "cause"), SLIPS, ids=[case[3] for case in SLIPS])
def test_what_rasa_trains_past_is_a_warning_unless_reading_is_strict(name, text, line, cause):
    with warnings_logged() as warnings:
        data = load_data([write("good.yml", DATA), write(name, text)])
    error = error_of(load_data, name, strict=True)
    assert error.startswith(f"{name}:{line}: ") and cause in error
    assert [warning.startswith(error) for warning in warnings] == [True]
    assert not any("[" in example.text for example in data.training_examples)


def test_folded_examples_are_read_as_yaml_folds_them():
    text = block(
        "- when do you open", "", "- are you open on Sundays, or", "only on working days", "", "- bye"
    )
    with warnings_logged() as warnings:
        data = load_data(write("a.yml", text.replace("|", ">")), strict=True)
    wanted = ["when do you open", "are you open on Sundays, or only on working days", "bye"]
    assert ([example.text for example in data.training_examples], warnings) == (wanted, [])


def test_files_in_the_data_folder_that_nothing_reads_are_named():
    write("data/nlu.md", "## intent:a\n- x\n## lookup:city\ncities.txt\n")
    for name in ("cities.txt", "more.txt", "deep/old.xls", ".DS_Store", "~$open.xlsx"):
        write(f"data/{name}", "Oslo\n")
    Path("data/linked").symlink_to(Path(write("elsewhere/nlu.yml", DATA)).resolve().parent)
    with warnings_logged() as warnings:
        load_data("data")
    unread = "data/deep/old.xls, data/linked, data/more.txt"
    assert warnings == [f"data: these are of no format that is read: {unread}."]


def test_another_encoding_is_refused_at_its_line():
    Path("a.yml").write_bytes(block("- x", "- 北京").encode("gbk"))
    assert error_of(load_data, "a.yml").startswith("a.yml:5: the line is not UTF-8")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (block("- x", "forgot the dash"), 5, "does not start with"),
        (block('- [ice] {"entity": "extra"}'), 4, "read as plain text"),
        (block("- to Oslo](city)"), 4, "read as plain text"),
        (block("- to [Oslo)(city)"), 4, "read as plain text"),
        (block("- 去[北京]（city）"), 4, "read as plain text"),
        (block('- [a]{"entity": "e", "role": " to"}'), 4, 'read as "to"'),
        (block("- [x](e:one)", "- [x](e:two) too"), 5, "no longer for one"),
        ('\nversion: "4.0"\n' + block("- x"), 2, "newer than 3.1"),
        (block("- x").replace("nlu:", "nul:"), 1, "has nul but no `nlu`"),
        (block("- x").replace("nlu:\n", ""), 1, "needs the line `nlu:`"),
    ],
)
def test_slips_are_reported_with_file_and_line(text, line, cause):
    with warnings_logged() as warnings:
        load_data([write("good.yml", DATA), write("a.yml", text)])
    [warning] = warnings
    assert warning.startswith(f"a.yml:{line}: ")
    assert cause in warning


@pytest.mark.parametrize(
    "fields",
    [
        {"text": "plain [a](b)", "intent": "a"},
        {"text": "no intent"},
        {
            "text": "abc",
            "intent": "a",
            "entities": [{"start": n, "end": n + 2, "entity": "e"} for n in (0, 1)],
        },
    ],
)
def test_what_a_format_cannot_hold_is_refused_and_nothing_is_written(fields):
    data = load_data(write("a.json", json.dumps({"rasa_nlu_data": {"common_examples": [fields]}})))
    assert error_of(write_data, data, "b.yml").startswith("a.json:1: the example")
    assert not Path("b.yml").exists()


def test_a_line_of_many_brackets_is_plain_text():
    line = "[a] [" * 20_000 + "] " * 20_000 + "end"
    assert annotations.parse(line) == (line, [])
    assert annotations.near_miss(line) is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("README.md", "# Data\n## Intents\n- greet\n## Content\nWords.\n"),
        ("stories.md", "## internet down\n* complain\n  - restart_router\n"),
        ("log.json", '{"a": 1}\n{"a": 2}\n'),
        ("faces.json", '["\\ud83d\\ude42"]'),
    ],
)
def test_other_files_in_the_data_folder_are_skipped(name, text):
    write("data/nlu.yml", DATA)
    write(f"data/{name}", text)
    assert contents(load_data("data")) == contents(load_data("data/nlu.yml"))


@pytest.mark.parametrize(
    ("text", "hint"), [("```yaml\nnlu:\n```", "backticks"), ('version:\xa0"3.1"\nnlu:\n', "no-break space")]
)
def test_what_came_along_in_copying_is_named(text, hint):
    assert hint in error_of(load_data, write("a.yml", text))
