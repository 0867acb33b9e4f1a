"""Rasa's routes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from onmtlite import __version__
from onmtlite.nlu import Interpreter, train
from tests.helpers import ROOT, run
from tests.nlu.assistant import DATA, config, write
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
        assert [reply.json() for reply in replies] == list(map(interpreter.parse, texts))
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
