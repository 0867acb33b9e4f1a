"""Names of pretrained models, and downloads from a stand-in for the Hub on loopback."""

import errno
import hashlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, file_download

from onmtlite.errors import UserError
from onmtlite.io.hub import Repository, is_pretrained

COMMIT = "a" * 40
FILES = {"config.json": b'{"model_type": "t5"}', "model.safetensors": b"weights", "tf_model.h5": b"others"}


class StandIn(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        if self.server.is_down:
            return b""
        self.server.asked.append(path := self.path.partition("?")[0])
        status, code, body = 200, "", FILES.get(path.rpartition("/")[2], b"")
        if "/org/model" not in path and "/org/gated" not in path:
            status, code = 401, "RepoNotFound"
        elif path.endswith("/revision/v9"):
            status, code = 404, "RevisionNotFound"
        elif path.startswith("/api/"):
            listing = {"id": "org/model", "siblings": [{"rfilename": name} for name in FILES]}
            body = json.dumps(listing).encode()
        elif "gated" in path:
            status, code = 401, "GatedRepo"
        self.send_response(status)
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body).hexdigest(), "X-Error-Code": code}
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.asked, server.is_down = [], False
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("hf://google-t5/t5-small", True),
        ("hf://org/name@v1.0", True),
        ("hf://org/name@refs/pr/3", True),
        ("https://huggingface.co/org/name/", True),
        ("hf://org/name/model_step_9.pt", False),
        ("hf://org/name@main/model.pt", False),
        ("hf://org/name/prefix", False),
        ("hf://name/model.pt", False),
        ("s3://org/name", False),
        ("org/name", False),
        ("", False),
    ],
)
def test_which_names_are_pretrained_models(name, expected):
    Path("config.json").touch()
    assert is_pretrained(name) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [("config.json", True), ("adapter_config.json", True), ("config.json model.bin", False), ("", False)],
)
def test_which_folders_are_pretrained_models(files, expected):
    Path("folder").mkdir()
    for name in files.split():
        Path("folder", name).touch()
    assert is_pretrained("folder") == is_pretrained(Path("folder").absolute().as_uri()) == expected


def test_only_the_files_that_are_asked_for_are_downloaded_and_only_once(hub):
    repository = Repository.open("hf://org/model")
    assert repository.json("config.json") == {"model_type": "t5"}
    assert repository.file("model.safetensors").read_bytes() == b"weights"
    assert repository.file("vocab.json") is None
    assert sorted(os.listdir(repository.folder)) == ["config.json", "model.safetensors"]
    hub.asked.clear()
    assert Repository.open("hf://org/model").file("model.safetensors").read_bytes() == b"weights"
    assert not any("safetensors" in path for path in hub.asked)


@pytest.mark.parametrize("is_forbidden", [False, True])
def test_a_cached_model_works_offline_and_another_is_refused(hub, monkeypatch, is_forbidden):
    Repository.open("hf://org/model").file("model.safetensors")
    hub.is_down = True
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_forbidden)
    cause = "HF_HUB_OFFLINE" if is_forbidden else "cannot be reached"
    repository = Repository.open("hf://org/model")
    assert repository.file("model.safetensors").read_bytes() == b"weights"
    assert repository.file("tf_model.h5") is None
    assert cause in str(repository.lacks("weights"))
    with pytest.raises(UserError, match=cause):
        Repository.open("hf://org/other")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("hf://org/mdoel", "no model of that name"),
        ("hf://org/two words", "no model of that name"),
        ("hf://org/gated", "is gated"),
        ("hf://org/model@v9", "no such branch"),
    ],
)
def test_a_refusal_names_its_cause(hub, name, cause):
    with pytest.raises(UserError, match=cause):
        Repository.open(name)


@pytest.mark.parametrize("is_foreseen", [False, True])
def test_a_full_disk_is_named(hub, monkeypatch, is_foreseen):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    repository = Repository.open("hf://org/model")
    if is_foreseen:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1))
    else:
        monkeypatch.setattr(file_download, "http_get", fail)
    with pytest.raises(UserError, match=r"the disk is full.*HF_HOME"):
        repository.file("model.safetensors")


def test_a_missing_extra_is_named(hub, monkeypatch):
    monkeypatch.setattr("onmtlite.errors.find_spec", lambda _: None)
    with pytest.raises(UserError, match="`pretrained` extra"):
        Repository.open("hf://org/model")
