"""Data from an HTTP server, and models in an S3-compatible one, both on loopback."""

from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from typing import ClassVar

import pytest

from onmtlite.nlu import Interpreter, train
from tests.helpers import refused, run
from tests.nlu.assistant import DATA, config, error_of, write, write_project

BODIES = {"/nlu": DATA, "/lookup": "## lookup:a\ndata/nlu.yml\n", "/empty": "", "/bad": "nlu:\n- intnet: a\n"}


class Handler(BaseHTTPRequestHandler):
    requests: ClassVar = []

    def do_GET(self):
        self.requests.append((self.path, self.headers))
        body = BODIES.get(self.path.partition("?")[0])
        self.send_response(404 if body is None else 200)
        self.end_headers()
        self.wfile.write((body or "").encode())

    def log_message(self, *_):
        pass


class Persistor:
    def persist(self, model_directory, model_name):
        Path("sent.pt").write_bytes(Path(model_directory, model_name).read_bytes())


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    Handler.requests.clear()
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        Thread(target=running.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_the_endpoint_takes_the_place_of_the_files(server):
    endpoint = {
        "url": f"{server}/nlu?a=1",
        "params": {"b": "x y"},
        "token": "secret",
        "headers": {"X-ProcessGroup": "nlu"},
        "basic_auth": {"username": "me", "password": "pw"},
    }
    _, interpreter, _ = train(config(), "absent", training_data_endpoint=endpoint)
    assert interpreter.parse("hello")["intent"]["name"] == "greet"
    [(path, headers)] = Handler.requests
    assert path == "/nlu?a=1&b=x+y&token=secret"
    assert (headers["X-ProcessGroup"], headers["Authorization"]) == ("nlu", "Basic bWU6cHc=")


@pytest.mark.parametrize(
    ("path", "cause"),
    [("absent", "404"), ("empty", "no NLU data"), ("bad", "/bad:2: "), ("lookup", "may not name a file")],
)
def test_a_failing_endpoint_is_an_error_that_keeps_its_token(server, path, cause):
    write_project()
    message = refused(f"nlu train --training-data-endpoint {server}/{path}?token=secret")
    assert cause in message
    assert "secret" not in message
    assert not Path("models").exists()


def test_an_endpoint_is_http_and_nothing_else():
    url = Path(write("a.yml", DATA)).resolve().as_uri()
    assert "http(s)://HOST/PATH" in error_of(train, config(), training_data_endpoint=url)


def test_a_model_goes_to_s3_and_comes_back(s3, s3_store, monkeypatch):
    write_project()
    monkeypatch.setenv("BUCKET_NAME", s3.removeprefix("s3://"))
    run("nlu train --remote-storage aws --fixed-model-name m")
    assert s3_store.cat_file(f"{s3}/m.pt") == Path("models/m.pt").read_bytes()
    assert Interpreter.load("m", storage="aws").model_id == Interpreter.load("models").model_id
    run(f"nlu train --force --remote-storage {s3}/deep/")
    assert Interpreter.load(f"{s3}/deep").parse("bye")["intent"]["name"] == "bye"
    assert f"Loaded {s3}/deep/nlu-" in run(f"nlu parse --remote-storage {s3}/deep --text hello --output out")
    assert "no NLU model" in refused("nlu parse --remote-storage aws -m absent --text hello")
    run(f"nlu train --finetune {s3}/m.pt")


def test_a_missing_bucket_is_found_before_training(s3):
    write_project()
    assert f"Cannot write {s3}-absent" in refused(f"nlu train --remote-storage {s3}-absent")
    assert not list(Path("models").iterdir())


@pytest.mark.parametrize(
    ("storage", "cause"),
    [("aws", "BUCKET_NAME"), ("gcs", "BUCKET_NAME"), ("azure", "AZURE_CONTAINER"), ("disk", "must be aws")],
)
def test_a_storage_that_names_no_place(storage, cause, monkeypatch):
    monkeypatch.delenv("BUCKET_NAME", raising=False)
    monkeypatch.delenv("AZURE_CONTAINER", raising=False)
    assert cause in error_of(train, config(), write("a.yml", DATA), "models", storage=storage)


def test_a_users_own_persistor():
    _, interpreter, _ = train(config(), write("a.yml", DATA), "models", storage=f"{__name__}.Persistor")
    assert Interpreter.load("sent.pt").model_id == interpreter.model_id
