"""`onmtlite nlu`, and the scores that it reports."""

import errno
import io
import json
import random
from pathlib import Path

import pytest
from sklearn.metrics import classification_report

from onmtlite.nlu import Interpreter, load_data
from onmtlite.nlu.evaluation.outcomes import report
from onmtlite.nlu.message import MAX_MESSAGE_LENGTH
from onmtlite.nlu.splitting import folds
from tests.helpers import call, read_lines, refused, run
from tests.nlu.assistant import (
    DATA,
    FAQ,
    QUICK,
    SELECTOR,
    config,
    contents,
    edit,
    error_of,
    read_json,
    roughly,
    write,
    write_project,
)

TEST = """\
nlu:
- intent: greet
  examples: |
    - hello there
    - bye for now
- intent: book
  examples: |
    - a ticket to [Rome](city)
    - a ticket to [old Oslo](city)
"""


@pytest.mark.parametrize("name", ["train", "test", "shell", "parse", "split", "validate", "convert"])
def test_help(name, capsys):
    run("-h")
    assert "\n  nlu " in capsys.readouterr().out
    run("nlu")
    assert f"\n  {name} " in capsys.readouterr().out
    run(f"nlu {name} -h")
    assert capsys.readouterr().out.startswith(f"usage: onmtlite nlu {name}")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("trian", "Did you mean train?"),
        ("train --fixed-name m", "Did you mean fixed_model_name?"),
        ("train -u absent", "Cannot read absent"),
        ("train -c absent.yml", "Cannot read absent.yml"),
        ("train -c data/nlu.yml", "this is a data file"),
        ("train -d absent.yml", "Cannot read absent.yml"),
        ("train --finetune", "no NLU model at models"),
        ("test -f 1", "greater than or equal to 2"),
        ("test --cross-validation -f 9", "No intent has the 9 examples"),
        ("convert --out data/nlu.yml", "would overwrite the -nlu file"),
        ("convert --out data", "would overwrite the -nlu file"),
        ("parse --input config.yml --output ./config.yml", "would overwrite the -input file"),
    ],
)
def test_mistakes(command, cause):
    write_project()
    assert cause in refused(f"nlu {command}")
    assert Path("data/nlu.yml").read_text() == DATA


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("nlu.md", "## intents:a\n- x\n", "nlu.md:1: "),
        ("nlu.yml", DATA.replace("- intent: book", "- intnet: book"), "nlu.yml:9: "),
        ("nlu.yml", "stories: []\n", "no NLU data"),
        ("nlu.yml", DATA.partition("- intent: book")[0], "fewer than two intents"),
        ("nlu.md", "## synonym:a\n- b\n", "no examples"),
    ],
)
def test_training_nothing_is_a_failure(name, text, cause):
    write_project()
    assert cause in refused(f"nlu train -u {write(name, text)}")
    assert not list(Path().glob("models/*"))


def test_a_broken_annotation_stops_only_the_commands_that_check_or_rewrite_the_data():
    write_project()
    edit("data/nlu.yml", "[Oslo](city)", "[Oslo](city")
    assert "data/nlu.yml:11: the annotation of [Oslo]" in run("nlu train")
    assert list(Path("models").iterdir())
    for command in ("validate", "convert", "split"):
        assert "data/nlu.yml:11: the annotation of [Oslo]" in refused(f"nlu {command}")


def test_a_message_past_the_limit_is_refused_with_its_line():
    write_project()
    run("nlu train")
    longest = "a " * (MAX_MESSAGE_LENGTH // 2)
    run(f"nlu parse --input {write('in.txt', (longest + chr(10)) * 3)} --output out")
    before = read_lines("out")
    write("in.txt", f"hello\n{longest}a\n")
    assert "in.txt:2: the message has 10001 characters" in refused("nlu parse --input in.txt --output out")
    assert (read_lines("out"), len(before)) == (before, 3)
    assert "the limit is 10000" in error_of(Interpreter.load("models").parse, f"{longest}a")
    edit("data/nlu.yml", "hi there", f"{longest}a")
    assert "data/nlu.yml:7: the message has" in refused("nlu train")


def test_parse_spares_a_model_named_without_its_suffix_and_an_output_that_it_cannot_finish(monkeypatch):
    def interrupted(self, texts):
        yield {"text": texts[0]}
        raise KeyboardInterrupt

    write_project()
    run("nlu train --fixed-model-name m")
    assert "would overwrite the -model file" in refused(
        "nlu parse -m models/m --text hi --output models/m.pt"
    )
    monkeypatch.setattr(Interpreter, "parse_many", interrupted)
    assert call(f"nlu parse --text hi there --output {write('out', 'earlier')}")[0] != 0
    assert Path("out").read_text() == "earlier"


def test_an_unknown_key_of_a_generated_config_can_be_made_a_warning(monkeypatch):
    write_project()
    edit("config.yml", '"language": "en"', '"language": "en", "recipes": "default.v1"')
    assert "ONMTLITE_UNKNOWN_KEYS=warn" in refused("nlu train")
    assert "config.yml:2: a config has no key recipes" in run("nlu train --unknown-keys warn")
    monkeypatch.setenv("ONMTLITE_UNKNOWN_KEYS", "warn")
    assert "up to date" in run("nlu train")


def test_a_failed_plot_leaves_the_earlier_one(monkeypatch):
    def fail(self, path, **_):
        Path(path).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    write_project()
    run("nlu train")
    write("results/intent_confusion_matrix.png", "earlier")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    assert "No space left" in refused("nlu test")
    assert Path("results/intent_confusion_matrix.png").read_text() == "earlier"


def test_parse_and_shell(capsys, monkeypatch):
    write_project()
    run("nlu train --num-threads 1")
    assert Path(capsys.readouterr().out.strip()).is_file()
    run(f"nlu parse --input {write('in.txt', 'hello' + chr(10) * 2 + 'a seat to nyc 😀')} --output out")
    results = [json.loads(line) for line in read_lines("out")]
    assert [result["intent"]["name"] for result in results] == ["greet", None, "book"]
    assert results[2]["entities"][0]["value"] == "New York"
    run("nlu parse -m models --text hello")
    assert (alone := json.loads(capsys.readouterr().out)) == roughly(results[0])
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"hello\n")))
    run("nlu shell")
    assert capsys.readouterr().out == json.dumps(alone, indent=2) + "\n"


def test_reports_agree_with_scikit_learn():
    rng = random.Random(0)
    right, predicted = rng.choices("abcd", k=200), rng.choices("abc", k=200)
    ours = report(zip(right, predicted, strict=True))
    for label, expected in classification_report(right, predicted, output_dict=True, zero_division=0).items():
        scores = ours[label] if label == "accuracy" else {key: ours[label][key] for key in expected}
        assert scores == pytest.approx(expected)


def test_testing_undoes_the_fallback_and_scores_tokens_and_spans():
    write_project(*QUICK, {"name": "FallbackClassifier", "threshold": 1})
    run("nlu train")
    log = run(f"nlu test -u {write('test.yml', TEST)} --successes -f 3")
    assert "4 of 4 examples got nlu_fallback" in log
    assert "no effect: -folds" in log
    intents = read_json("results/intent_report.json")
    assert (intents["accuracy"], intents["greet"]["confused_with"]) == (0.75, {"bye": 1})
    [error] = read_json("results/intent_errors.json")
    assert (error["text"], error["intent"], error["intent_prediction"]["name"]) == (
        "bye for now",
        "greet",
        "bye",
    )
    assert len(read_json("results/intent_successes.json")) == 3
    tokens = read_json("results/RegexEntityExtractor_report.json")["city"]
    assert (tokens["precision"], tokens["recall"], tokens["support"]) == (1, 2 / 3, 3)
    spans = read_json("results/entity_span_report.json")["micro avg"]
    assert (spans["precision"], spans["recall"], spans["support"]) == (0.5, 0.5, 2)
    for plot in ("intent_confusion_matrix", "intent_histogram", "RegexEntityExtractor_confusion_matrix"):
        assert Path(f"results/{plot}.png").read_bytes().startswith(b"\x89PNG")
    run("nlu test --no-plot")
    assert not Path("results/intent_errors.json").exists()


def test_cross_validation_predicts_each_example_once():
    write_project(*QUICK, SELECTOR)
    write("data/faq.yml", FAQ)
    write("data/rare.md", "## intent:rare\n- just one\n")
    log = run("nlu test --cross-validation -f 2 --no-plot")
    assert "fewer than 2 examples: rare" in log
    assert "Train folds. Intents: accuracy 100.0 ± 0.0" in log
    assert read_json("results/intent_report.json")["micro avg"]["support"] == 16
    assert read_json("results/response_selection_report.json")["micro avg"]["support"] == 4
    for training, test in folds(load_data("data/nlu.yml"), 4):
        assert test.intents == {"greet": 1, "book": 1, "bye": 1}
        assert not set(training.training_examples) & set(test.training_examples)
        assert training.lookup_tables


def test_configs_are_compared():
    write_project()
    write("keywords.yml", json.dumps(config("KeywordIntentClassifier")))
    assert "keywords, 6 examples" in run("nlu test -c config.yml keywords.yml -r 2 -p 0 40")
    scores = read_json("results/results.json")
    assert {name: [len(one) for one in runs] for name, runs in scores.items()} == {
        "config": [2, 2],
        "keywords": [2, 2],
    }
    assert Path("results/nlu_model_comparison_graph.pdf").exists()


def test_split_puts_every_label_on_both_sides():
    write_project()
    write("data/faq.yml", FAQ)
    run("nlu split --training-fraction 0.9 --random-seed 3")
    training, test = (load_data(f"train_test_split/{name}_data.yml") for name in ("training", "test"))
    assert (training.intents, test.intents["book"]) == ({"greet": 3, "book": 3, "bye": 3, "faq": 2}, 1)
    assert training.response_keys == test.response_keys
    assert contents(load_data("train_test_split")) == contents(load_data("data"))


def test_convert_goes_round_the_formats():
    write_project()
    run("nlu convert --data data --out a.json")
    run("nlu convert --data a.json --out b -f md")
    run("nlu convert --data b")
    assert contents(load_data("converted_data/nlu.yml")) == contents(load_data("data"))
    assert Path("b/nlu.md").read_text().startswith("## intent:greet\n- hello\n")
    run("nlu split -u a.json --out halves")
    assert "rasa_nlu_data" in read_json("halves/test_data.json")


def test_validate():
    write_project()
    write("domain.yml", "intents:\n- greet\n- book: {use_entities: []}\n- bye\n")
    run("nlu validate --fail-on-warnings")
    edit("domain.yml", "- bye", "- bye\n- unused")
    assert "domain.yml:5: the intent unused has no examples" in run("nlu validate")
    assert "Warnings: 1" in refused("nlu validate --fail-on-warnings")
    edit("domain.yml", "- greet\n", "")
    edit("data/nlu.yml", "see you later", "hello")
    status, log = call("nlu validate --data data -d domain.yml")
    assert status == 1
    assert "data/nlu.yml:20: `hello` is under bye, but also under greet at data/nlu.yml:5." in log
    assert "data/nlu.yml:5: the intent greet is not in the domain." in log


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_data_in_another_encoding(encoding):
    Path("cities.txt").write_bytes("北京\r\n".encode(encoding))
    Path("nlu.md").write_bytes(
        "## intent:go\n- 去[北京](city)\n## lookup:city\ncities.txt\n".encode(encoding)
    )
    assert "is not UTF-8; save the file as UTF-8, or name its -encoding" in refused(
        "nlu validate --data nlu.md"
    )
    run(f"nlu convert --data nlu.md --out nlu.yml -f yaml --encoding {encoding}")
    assert Path("nlu.yml").read_text("utf-8").count("北京") == 2


def test_rasas_log_flags():
    write_project()
    assert "Trained" not in run("nlu train --quiet")
    assert "-vv has no effect" in run("nlu train --force -vv")
