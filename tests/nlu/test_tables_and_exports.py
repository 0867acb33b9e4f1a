"""CSV, Excel, and the exports of Dialogflow ES, LUIS and Wit."""

import csv
import json
import shutil
from datetime import date
from pathlib import Path

import pytest

from onmtlite.nlu import Interpreter, Message, TrainingData, load_data, write_data
from onmtlite.nlu.formats import text as text_files
from onmtlite.nlu.formats.annotations import write as annotated
from tests.helpers import call, refused, run
from tests.nlu.assistant import config, error_of, warnings_logged, write, write_project

CSV = 'text,intent\n"to [Zürich](city), please",book\n007,faq/code'
ROWS = [("to [Zürich](city), please", "book"), ("007", "faq/code")]


def rows_of(data):
    return [
        (annotated(example.text, example.get("entities", [])), example.full_intent)
        for example in data.training_examples
    ]


def workbook(path, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", CSV),
        ("a.CSV", '\ufeffText, Intent\r\n\r\n"to [Zürich](city), please", book\r\n,\r\n007,faq/code,,\r\n'),
        (
            "a.csv",
            "sep=;\nOur data;;\nid;Label;Utterances\n1;book;to [Zürich](city), please\n2;faq/code;007\n",
        ),
        ("a.tsv", "text\tcategory\nto [Zürich](city), please\tbook\ntext\tcategory\n007\tfaq/code\n"),
        ("joined.csv", f"\ufeff{CSV}\n\ufeff{CSV}"),
        ("a.txt", "text|intent\nto [Zürich](city), please|book\n007|faq/code\n"),
    ],
)
def test_a_table_as_people_save_it(name, text):
    with warnings_logged() as warnings:
        assert (rows_of(load_data(write(name, text))), warnings) == (ROWS, [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("hello, you,greet", "more cells"),
        ("hello,", "no intent"),
        ("hello,#N/A", "error #N/A"),
        ('"hi,greet\nb,c', "not valid CSV"),
    ],
)
def test_a_bad_row_is_named(row, cause):
    message = error_of(load_data, write("a.csv", f'text,intent\n"two\nlines",a\n{row}\n'), strict=True)
    assert message.startswith("a.csv:4: ") and cause in message


def test_a_table_beside_other_data_is_used_or_named_unless_it_is_a_lookup_file():
    write_project()
    write("data/more.csv", "text,intent\nthanks,thank\n")
    write("data/odd.csv", "thanks,thank\n")
    write("data/cities.csv", "Bergen\n")
    write("data/z.md", "## lookup:city\ncities.csv\n")
    with warnings_logged() as warnings:
        assert load_data("data").intents["thank"] == 1
    assert [warning.partition(", as")[0] for warning in warnings] == ["data/odd.csv:1: the file is skipped"]


def test_a_workbook():
    header = ("Text", "Intent")
    first, second = [("Examples",), (), header, ROWS[0]], [header, (7, "n"), (date(2020, 1, 2), "n")]
    workbook("a.xlsx", first=first, second=second, notes=[("todo",)], hidden=[header, ("old", "gone")])
    with warnings_logged() as warnings:
        assert rows_of(load_data("a.xlsx")) == [ROWS[0], ("7", "n")]
    assert [warning.partition(": ")[0] for warning in warnings] == ["a.xlsx[second]:3", "a.xlsx[notes]"]


def test_a_workbook_may_have_notes_beside_its_columns_and_carriage_returns():
    workbook("a.xlsx", first=[("text", "intent"), ("hi_x000D_\nyou", "greet", "ask Ann")])
    assert rows_of(load_data("a.xlsx", strict=True)) == [("hi\nyou", "greet")]


def test_another_kind_of_spreadsheet_is_named():
    Path("a.xls").write_bytes(b"\xd0\xcf\x11\xe0")
    assert "save it as .xlsx or .csv" in error_of(load_data, "a.xls")


def test_a_table_without_a_config_says_what_to_write():
    assert "`language: en`" in refused(f"nlu train -u {write('a.csv', CSV)}")


def test_archives_that_cannot_be_read(monkeypatch):
    workbook("a.xlsx", first=[("text", "intent"), *ROWS])
    write("parts/a.yml", "nlu: []")
    shutil.copy(shutil.make_archive("other", "zip", "parts"), "other.xlsx")
    assert "not an Excel workbook" in error_of(load_data, "other.xlsx")
    assert "no export of Dialogflow ES or Wit" in call("nlu validate -u other.zip")[1]
    assert "of another kind" in error_of(load_data, write("b.xlsx", "text,intent"))
    assert "Cannot read absent.zip" in error_of(load_data, "absent.zip")
    monkeypatch.setattr(text_files, "MAX_BYTES", 5000)
    assert "unpacks to more than 5000 bytes" in error_of(load_data, "a.xlsx")


def test_written_csv_stays_text_in_a_spreadsheet():
    risky = ["=1+1", "+49 30", "-18 degrees", "@you", "007", "1/2", "1e5", "May 5", "5 pm", "TRUE", "'=a"]
    plain = ["2 tickets", "'tis I", "may I", 'say "hi", twice', "北京"]
    data = TrainingData([Message({"text": text, "intent": "=a"}) for text in risky + plain])
    write_data(data, "a.csv")
    assert Path("a.csv").read_bytes().startswith(b'\xef\xbb\xbf"text","intent"\r\n')
    texts, intents = zip(
        *list(csv.reader(Path("a.csv").read_text("utf-8-sig").splitlines()))[1:], strict=True
    )
    assert (list(texts), set(intents)) == ([*(f"'{text}" for text in risky), *plain], {"'=a"})
    assert rows_of(load_data("a.csv")) == rows_of(data)


def test_convert_says_what_csv_lacks():
    write_project()
    assert "lacks the synonyms, regexes and lookup tables" in run("nlu convert -f csv")
    assert rows_of(load_data("converted_data/nlu.csv")) == rows_of(load_data("data"))
    assert "the formats are" in refused("nlu convert --out a.xlsx")


def write_all(folder, files):
    for name, content in files.items():
        write(f"{folder}/{name}.json", json.dumps(content, indent=1))
    return [
        folder,
        shutil.make_archive(folder, "zip", folder),
        shutil.make_archive("outer", "zip", ".", folder),
    ]


def phrase(*parts, **more):
    return {"data": [{"text": part} if isinstance(part, str) else part for part in parts], **more}


AGENT = {
    "agent": {"language": "en", "supportedLanguages": ["pt-br"]},
    "package": {"version": "1.0.0"},
    "intents/order_ food": {"name": "order/ food"},
    "intents/order_ food_usersays_en": [
        phrase("a pizza in ", {"text": "M", "meta": "@size", "alias": "pizza_size"}),
        phrase({"text": "two", "meta": "@sys.number"}, " ", {"text": "now", "meta": "@sys.ignore"}),
        phrase("in @size:size", isTemplate=True),
    ],
    "intents/order_ food_usersays_pt-br": [phrase("uma pizza")],
    "intents/old": {"name": "old", "userSays": [phrase("hello")]},
    "entities/size": {"name": "size"},
    "entities/size_entries_en": [{"value": "medium", "synonyms": ["M", "regular"]}, {"value": "@unit:unit"}],
    "entities/unit": {"name": "unit"},
    "entities/unit_entries_en": [{"value": "m", "synonyms": ["m"]}],
    "entities/code": {"name": "code", "isRegexp": True},
    "entities/code_entries_en": [{"value": r"\d{4}"}, {"value": r"\pL+"}],
}


def test_dialogflow():
    for path in write_all("agent", AGENT):
        with warnings_logged() as warnings:
            data = load_data(path)
        assert rows_of(data) == [
            ("hello", "old"),
            ('a pizza in [M]{"entity": "pizza_size", "value": "medium"}', "order_ food"),
            ("[two](sys.number) now", "order_ food"),
        ]
        assert data.declared_synonyms == {"regular": "medium"}
        assert data.lookup_tables[0] == {"name": "size", "elements": ["medium", "M", "regular"]}
        assert data.regex_features == [{"name": "code", "pattern": r"\d{4}"}]
        assert all(cause in own for cause, own in zip(["Python's", "template"], warnings, strict=True))


def test_the_configs_language_chooses_among_an_agents():
    write_all("agent", AGENT)
    write("config.yml", json.dumps(config("KeywordIntentClassifier", language="pt")))
    run("nlu train -u agent.zip")
    assert Interpreter.load("models").parse("uma pizza")["intent"]["name"] == "order_ food"
    assert "accuracy 100.0" in run("nlu test -u agent.zip --no-plot")
    run("nlu convert -u agent -l pt-BR")
    assert ("uma pizza", "order_ food") in rows_of(load_data("converted_data"))
    assert "has no language de, so en is read" in run(
        "nlu train -u agent -c "
        + write("de.yml", json.dumps(config("KeywordIntentClassifier", language="de")))
    )


SPAN = {"entity": "city", "role": "to", "startPos": 3, "endPos": 5, "children": [{}]}
LUIS = {
    "luis_schema_version": "7.0.0",
    "closedLists": [{"name": "city", "subLists": [{"canonicalForm": "New York", "list": ["nyc"]}]}],
    "phraselists": [{"name": "go", "words": "fly, drive"}, {"name": "off", "words": "x", "activated": False}],
    "regex_entities": [{"name": "code", "regexPattern": "[0-9]+"}],
    "patterns": [{"pattern": "to {city}", "intent": "book"}],
    "utterances": [{"text": "to nyc now", "intent": "book", "entities": [SPAN]}],
}


def test_luis():
    with warnings_logged() as warnings:
        data = load_data(write("app.json", json.dumps(LUIS)))
    assert rows_of(data) == [('to [nyc]{"entity": "city", "role": "to"} now', "book")]
    assert (data.entity_synonyms, len(data.regex_features)) == ({"nyc": "New York"}, 1)
    assert [table["elements"] for table in data.lookup_tables] == [["New York", "nyc"], ["fly", "drive"]]
    assert ["not read" in warning for warning in warnings] == [True, True]


@pytest.mark.parametrize("rest", ["", " now"])
@pytest.mark.parametrize("start", [5, 6], ids=["code points", "UTF-16"])
def test_luis_offsets_after_an_emoji(start, rest):
    span = {"entity": "city", "startPos": start, "endPos": start + 3}
    app = LUIS | {"utterances": [{"text": f"😀 to Rome{rest}", "intent": "book", "entities": [span]}]}
    assert rows_of(load_data(write("app.json", json.dumps(app)))) == [(f"😀 to [Rome](city){rest}", "book")]


def test_wit():
    spans = [
        {"entity": "city:to", "start": 6, "end": 9, "body": "nyc"},
        {"entity": "wit$datetime:datetime", "start": 10, "end": 13, "body": "now"},
    ]
    utterances = [{"text": "😀 to nyc now", "intent": "book", "entities": spans}, {"text": "a poem"}]
    files = {
        "app": {"name": "trips"},
        "entities/city": {"name": "city", "keywords": [{"keyword": "New York", "synonyms": ["nyc"]}]},
        "utterances/utterances-1": {"utterances": utterances},
    }
    wanted = [
        ('😀 to [nyc]{"entity": "city", "role": "to"} [now](wit$datetime)', "book"),
        ("a poem", "out_of_scope"),
    ]
    for path in write_all("trips", files):
        with warnings_logged() as warnings:
            data = load_data(path)
        assert (rows_of(data), data.entity_synonyms, warnings) == (wanted, {"nyc": "New York"}, [])
    assert rows_of(load_data("trips/utterances/utterances-1.json")) == wanted
    write("trips/utterances/utterances-2.json", '{"utterances": [\n{"text": 1}]}')
    assert error_of(load_data, "trips") == 'trips/utterances/utterances-2.json:2: "text" must be text.'
