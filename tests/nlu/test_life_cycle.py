"""Training, parsing, saving and loading."""

import json
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

from onmtlite import nlu
from onmtlite.io import container
from onmtlite.nlu import Component, Interpreter, Message, Trainer, load_data, train
from tests.helpers import ROOT
from tests.nlu.assistant import (
    DATA,
    FAQ,
    FEATURES,
    QUICK,
    SELECTOR,
    config,
    error_of,
    roughly,
    warnings_logged,
    write,
)

TEXTS = ["a ticket to nyc", "hello", "when are you open", "", "😀", "/bye", "x" * 500]
PIPELINE = [
    *FEATURES,
    "RegexEntityExtractor",
    {"name": "DIETClassifier", "epochs": 2},
    "EntitySynonymMapper",
    SELECTOR | {"retrieval_intent": "faq"},
    "FallbackClassifier",
]
OWN = f"{__name__}.Counter"


class Counter(Component):
    defaults: ClassVar = {"key": "count"}

    def provide_context(self):
        return {"provided": self.component_config["key"]}

    def train(self, training_data, config, **context):
        self.context, self.probe = dict(context), self.partially_process(Message({"text": "two words"}))
        self.count = len(training_data.training_examples)
        training_data.training_examples[0].set("intent", "spoilt")
        return {"learned": self.count}

    def process(self, message, **context):
        message.set(context["provided"], self.count, add_to_output=True)
        message.set("private", 1)

    def state(self):
        return {}, {"count": np.array(self.count)}

    def restore(self, state, arrays):
        self.count = int(arrays["count"])


class FileKeeper(Component):
    def persist(self, file_name, model_dir):
        Path(model_dir, file_name).write_text("kept")
        return {"file": file_name}

    @classmethod
    def load(cls, meta, model_dir, model_metadata, cached_component, **kwargs):
        component = cls(meta)
        component.text = Path(model_dir, meta["file"]).read_text()
        return component


class Needy(Component):
    @classmethod
    def required_packages(cls):
        return ["an_absent_package"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("nlu")):
        return train(config(*PIPELINE), [write("a.yml", DATA), write("b.yml", FAQ)], folder / "models")


def test_a_loaded_model_answers_as_the_trained_one_alone_in_batches_and_in_threads(trained):
    _, interpreter, path = trained
    loaded, expected = Interpreter.load(Path(path).parent), [interpreter.parse(text) for text in TEXTS]
    assert (loaded.model_id, loaded.path) == (interpreter.model_id, path)
    assert json.loads(json.dumps(expected)) == expected
    assert list(loaded.parse_many(TEXTS)) == roughly(expected)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(loaded.parse, TEXTS * 10)) == expected * 10


def test_the_result_has_rasas_keys(trained):
    result = trained[1].parse(" when are you open")
    assert list(result) == [
        "text",
        "intent",
        "entities",
        "text_tokens",
        "intent_ranking",
        "response_selector",
    ]
    assert result["text_tokens"] == [[1, 5], [6, 9], [10, 13], [14, 18]]
    assert (result["intent"]["name"], result["intent"]["full_retrieval_intent_name"]) == ("faq", "faq/hours")
    result["response_selector"]["faq"]["response"]["responses"][0]["text"] = "changed by a caller"
    again = trained[1].parse("when are you open")["response_selector"]["faq"]["response"]
    assert again["responses"] == [{"text": "Nine to five."}]


@pytest.mark.parametrize("text", ["", " \t\n", "\u3000"])
def test_blank_text_has_the_null_intent(trained, text):
    assert trained[1].parse(text) == {
        "text": text,
        "intent": {"name": None, "confidence": 0.0},
        "entities": [],
    }


def test_payloads_bypass_the_models(trained):
    result = trained[1].parse('/order@0.8{"size": ["S", "L"], "count": 2}')
    assert result["intent"] == {"name": "order", "confidence": 0.8}
    assert [(one["entity"], one["value"], one["extractor"]) for one in result["entities"]] == [
        (name, value, "RegexMessageHandler") for name, value in [("size", "S"), ("size", "L"), ("count", 2)]
    ]
    assert trained[1].parse(" /订票 ")["intent"] == {"name": "订票", "confidence": 1.0}
    for text in ("/book a seat", "/book{broken}", "/", "and /or"):
        assert "text_tokens" in trained[1].parse(text)


@pytest.mark.parametrize("order", [1, -1])
def test_two_extractors_give_one_entity_which_is_the_earlier_ones(order):
    extractors = ["RegexEntityExtractor", "CRFEntityExtractor"][::order]
    with warnings_logged() as warnings:
        _, interpreter, _ = train(config("WhitespaceTokenizer", *extractors), write("a.yml", DATA))
    assert any("both find city" in warning for warning in warnings)
    [message] = interpreter.process(["book a ticket to Rome"])
    assert [entity["extractor"] for entity in message.get("entities")] == extractors
    [entity] = interpreter.parse("book a ticket to Rome")["entities"]
    assert (entity["value"], entity["extractor"]) == ("Rome", extractors[0])


def test_a_tokenizer_alone_is_a_pipeline():
    _, interpreter, path = train(config("JiebaTokenizer", language="zh"), write("a.yml", DATA))
    assert (interpreter.parse("你好")["intent"]["name"], path) == (None, None)


def test_two_trainings_write_the_same_bytes():
    first, second = (train(config(), write("a.yml", DATA), "models")[2] for _ in range(2))
    assert first != second
    assert Path(first).read_bytes() == Path(second).read_bytes()


def test_components_share_a_context_and_leave_the_callers_data_alone():
    data = load_data(write("a.yml", DATA))
    trainer = Trainer(config("WhitespaceTokenizer", OWN, {"name": OWN, "key": "total"}))
    interpreter = trainer.train(data, extra=1)
    _, first, second = trainer.pipeline
    assert first.context == {"extra": 1, "provided": "total", "responses": {}}
    assert second.context == first.context | {"learned": 12}
    assert [token.text for token in first.probe.tokens] == ["two", "words"]
    assert data.training_examples[0].data == {"text": "hello", "intent": "greet"}
    assert "private" not in interpreter.parse("hi")
    assert interpreter.parse("hi", only_output_properties=False)["private"] == 1


def test_defaults_are_options_whatever_their_keys():
    class Child(Counter):
        class Options(Counter.Options):
            size: int = 1

        defaults: ClassVar = {"key": "other", "model_config": [], "_hidden": None, "schema": 2}

    child = Child({"size": "3", "schema": "any", "undeclared": 4})
    wanted = Child.defaults | {"size": 3, "schema": "any", "undeclared": 4}
    assert (child.component_config, child.options.size) == (wanted, 3)
    assert Counter().component_config == {"key": "count"}


def test_a_model_of_format_1_drops_signs_as_it_did_and_is_trained_again():
    stored = ROOT / "tests/fixtures/format_1/nlu.pt"
    assert Interpreter.load(stored).parse("to -18")["text_tokens"] == [[0, 2], [4, 6]]
    model, _ = nlu.train_project(config(), write("a.yml", DATA))
    assert Interpreter.load(model).parse("to -18")["text_tokens"] == [[0, 2], [3, 6]]
    container.write(model, container.read_header(model) | {"version": 1}, container.read_arrays(model, ""))
    assert nlu.train_project(config(), "a.yml", dry_run=True).code == 2


def test_a_users_component_loads_only_when_its_module_is_allowed():
    write("my_parts/__init__.py", "from pathlib import Path\nPath('imported').touch()\n")
    write("my_parts/counting.py", f"from {__name__} import Counter\n")
    _, _, path = train(config("my_parts.counting.Counter"), write("a.yml", DATA), "models")
    Path("imported").unlink()
    del sys.modules["my_parts"], sys.modules["my_parts.counting"]
    for allow in ([], ["my"], ["my_parts.count"], [""]):
        assert "--allow my_parts.counting" in error_of(Interpreter.load, path, allow)
    assert not Path("imported").exists()
    assert Interpreter.load(path, allow=["my_parts"]).parse("hi")["count"] == 12


def test_a_component_may_save_files_as_in_rasa_but_only_inside_its_folder():
    _, _, path = train(config(f"{__name__}.FileKeeper"), write("a.yml", DATA), "models")
    assert Interpreter.load(path, [__name__]).pipeline[0].text == "kept"
    outside = {f"0.arrays.{Path.cwd() / 'escaped'}": np.zeros(1, np.uint8)}
    container.write("bad.pt", container.read_header(path), container.read_arrays(path, "") | outside)
    assert "damaged" in error_of(Interpreter.load, "bad.pt", [__name__])
    assert not Path("escaped").exists()


def test_what_a_users_component_lacks_is_named():
    assert "Needy needs an_absent_package" in error_of(Trainer, config(f"{__name__}.Needy"))
    write("my_broken.py", "import an_absent_package\n")
    assert "cannot be imported: No module named 'an_absent_package'" in error_of(
        Trainer, config("my_broken.X")
    )


def test_files_that_are_no_usable_model(trained):
    header, arrays = container.read_header(trained[2]), container.read_arrays(trained[2], "")
    container.write("new.pt", header | {"version": 99}, arrays)
    container.write("other.pt", header | {"kind": "checkpoint"}, {})
    container.write(
        "bare.pt", header, {name: array for name, array in arrays.items() if name.endswith("json")}
    )
    container.write("odd.pt", header | {"pipeline": [1]}, arrays)
    Path("cut.pt").write_bytes(Path(trained[2]).read_bytes()[:-9])
    causes = {
        "new.pt": "upgrade onmtlite",
        "other.pt": "is a checkpoint file",
        "bare.pt": "damaged",
        "odd.pt": "damaged",
        "cut.pt": "cut short",
        write("rasa.tar.gz", "x"): "a model of Rasa's",
        "absent": "no NLU model at absent",
    }
    for path, cause in causes.items():
        assert cause in error_of(Interpreter.load, path)


def test_a_flipped_bit_is_noticed_and_the_model_is_trained_again():
    model, _ = nlu.train_project(config(), write("a.yml", DATA))
    content = bytearray(Path(model).read_bytes())
    content[8 + int.from_bytes(content[:8], "little")] ^= 1  # the first weight's lowest bit
    Path(model).write_bytes(content)
    assert "damaged" in error_of(Interpreter.load, model)
    assert nlu.train_project(config(), "a.yml", dry_run=True).code == 2


def test_a_model_keeps_no_secret_of_a_url(monkeypatch):
    monkeypatch.setenv("SERVICE", "https://me:hunter2@example.org/x?sig=s3cret")
    pattern = r"ftp://\w+(?:\.\w+)*"
    source = config(
        {"name": "WhitespaceTokenizer", "token_pattern": pattern}, {"name": OWN, "at": ["${SERVICE}"]}
    )
    with warnings_logged() as warnings:
        _, _, path = train(source, write("a.yml", DATA), "models")
    assert not any(secret in Path(path).read_bytes() for secret in (b"hunter2", b"s3cret"))
    assert any("no password or query of the URL in at" in warning for warning in warnings)
    tokenizer, counter = Interpreter.load(path, [__name__]).pipeline
    assert (tokenizer.options.token_pattern, counter.component_config["at"]) == (
        pattern,
        ["https://example.org/x"],
    )
    Trainer(source, model_to_finetune=path)


def test_nothing_keeps_the_package_from_a_current_python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirement in [project["requires-python"], *project["dependencies"]]:
        assert not any(pin in requirement.partition(";")[0] for pin in ("<", "==", "~=", "tensorflow"))


def test_the_public_names_are_documented():
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("nlu*.md"))
    assert [name for name in nlu.__all__ if f"`{name}" not in manual] == []


def test_saving_needs_a_path_and_a_plain_name():
    write("a.yml", DATA)
    assert "need a path" in error_of(train, config(*QUICK), "a.yml", fixed_model_name="m")
    assert "without a folder" in error_of(train, config(*QUICK), "a.yml", "models", "../m")
    assert "Cannot write in a.yml" in error_of(train, config(*QUICK), "a.yml", "a.yml")
