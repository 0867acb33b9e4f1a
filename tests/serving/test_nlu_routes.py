"""Rasa's routes."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest
import yaml

from onmtlite import __version__
from onmtlite.nlu import Component, Interpreter, train
from onmtlite.serving.guard import ServerMetrics
from onmtlite.serving.nlu_model import ServedNluModel
from tests.helpers import ROOT, run
from tests.nlu.assistant import DATA, config, roughly, write
from tests.servers import serving

SLOW = "- regex: city\n  examples: |\n    - ^(a|aa)+$\n"


@pytest.fixture
def model():
    return train(config(), write("nlu.yml", DATA + SLOW), "models")[2]


def test_parse_status_and_version(model, capsys):
    texts, interpreter = (
        ["a seat to nyc please", "", "你好 😀", '/book{"city": "Oslo"}'] * 4,
        Interpreter.load(model),
    )
    with serving("-m models") as client, ThreadPoolExecutor(8) as clients:
        replies = clients.map(
            lambda text: client.post("/model/parse", json={"text": text, "message_id": 1}), texts
        )
        assert [reply.json() for reply in replies] == roughly(list(map(interpreter.parse, texts)))
        status = {"model_file": model[len("models/") :], "model_id": interpreter.model_id}
        assert client.get("/status").json() == status | {"num_active_training_jobs": 0}
        assert client.get("/version").json()["version"] == __version__
        assert "/model/parse" in client.get("/openapi.json").json()["paths"]
    run(f"inspect {model}")
    assert yaml.safe_load(capsys.readouterr().out)["intents"] == {"book": 4, "bye": 4, "greet": 4}


def test_failures_are_in_rasas_json(model):
    with serving(f"-model {model} --auth-token abc -max_line_length 5") as client:
        for query, body, code, reason in (
            ("", '{"text": "hi"}', 401, "NotAuthenticated"),
            ("token=abc", "", 400, "BadRequest"),
            ("token=abc", '{"message": "hi"}', 400, "BadRequest"),
            ("token=abc", '{"text": "hello there"}', 413, "PayloadTooLarge"),
        ):
            reply = client.post(f"/model/parse?{query}", content=body)
            failure = reply.json()
            assert failure.keys() == {"version", "status", "message", "reason", "details", "help", "code"}
            assert (reply.status_code, failure["code"], failure["reason"]) == (code, code, reason)


def test_a_regular_expression_cannot_hang_the_server(model, caplog):
    with serving(f"-model {model}") as client:
        assert client.post("/model/parse", json={"text": "a" * 200 + "!"}).json()["entities"] == []
        assert client.post("/model/parse", json={"text": "aaa"}).json()["entities"][0]["value"] == "aaa"
    assert "takes too long" in caplog.text


def test_a_model_is_found_without_its_suffix_and_served_without_torch(model):
    program = (
        "import sys; from onmtlite.cli.serve import application; from onmtlite.options import Config; "
        "app, http = application(Config({'model': sys.argv[1:]})); print(http.port, 'torch' in sys.modules)"
    )
    name = Path(model).resolve().with_suffix("")
    assert subprocess.check_output([sys.executable, "-c", program, name], cwd=ROOT) == b"5005 False\n"


def test_a_model_is_replaced_only_from_its_folder_and_the_old_one_answers_meanwhile(model, monkeypatch):
    def slow_load(*arguments):
        is_loading.set()
        assert may_finish.wait(60)
        return load(*arguments)

    def intent():
        return client.post("/model/parse", json={"text": "hello"}).json()["intent"]["name"]

    def put(name, **more):
        return client.put("/model", json={"model_file": name, **more}).status_code

    is_loading, may_finish, load = Event(), Event(), Interpreter.load
    outside = shutil.copy(model, "outside.pt")
    Path("models/link.pt").symlink_to(Path(outside).resolve())
    write("models/cut.pt", "cut")
    train(config(), write("other.yml", DATA.replace("greet", "hail")), "models", "other")
    with serving(f"-model {model}") as client, ThreadPoolExecutor(1) as pool:
        for name in (outside, "../outside.pt", "link.pt", "cut.pt", "absent.pt", "..", "a\0", "x" * 300):
            assert put(name) == 400
        assert put("other.pt", remote_storage="aws") == 400
        monkeypatch.setattr(Interpreter, "load", slow_load)
        replacing = pool.submit(put, "models/other.pt")
        assert is_loading.wait(60) and intent() == "greet"
        may_finish.set()
        assert (replacing.result(), intent()) == (204, "hail")
        assert client.get("/status").json()["model_file"] == "other.pt"
        assert (put(Path(model).name), intent(), put("models"), intent()) == (204, "greet", 204, "hail")
        assert client.get("/").text.startswith("onmtlite ")


def test_messages_that_wait_share_a_batch_in_which_a_bad_one_fails_alone():
    class Gate(Component):
        def process_batch(self, messages, **context):
            batches.append([message.text for message in messages])
            is_busy.set()
            assert is_open.wait(60) and "bad" not in batches[-1]

    batches, is_busy, is_open = [], Event(), Event()
    served = ServedNluModel(Interpreter([Gate()], {}, ""), (), 1, ServerMetrics())
    served.parse("first")
    assert is_busy.wait(60)
    good, left, bad, long = map(served.parse, ["good", "left", "bad", "x" * 2000])
    left.cancel()
    is_open.set()
    assert (good.result()["text"], type(bad.exception()), len(long.result()["text"])) == (
        "good",
        AssertionError,
        2000,
    )
    assert batches == [["first"], ["good", "bad"], ["good"], ["bad"], ["x" * 2000]]
