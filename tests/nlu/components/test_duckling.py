"""The Duckling client, against a mock on loopback."""

import json
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import parse_qsl

import pytest

from onmtlite.errors import UserError
from onmtlite.nlu.components.duckling import URL_VARIABLE
from tests.nlu.components.pipelines import found, trained

TEXT = "two seats from 3 to 5"
INTERVAL = {"type": "interval", "from": {"value": "03:00"}, "to": {"value": "05:00"}}
MATCHES = [
    {"body": "two", "start": 0, "end": 3, "dim": "number", "value": {"type": "value", "value": 2}},
    {"body": "from 3 to 5", "start": 10, "end": 21, "dim": "time", "value": INTERVAL},
]


class Duckling(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.requests.append((self.path, dict(parse_qsl(form))))
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.answer.encode())

    def log_message(self, *arguments):
        """Silent."""


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv(URL_VARIABLE, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Duckling) as own:
        own.requests, own.status, own.answer = [], 200, json.dumps(MATCHES)
        own.url = f"http://127.0.0.1:{own.server_port}"
        Thread(target=own.serve_forever, args=[0.01], daemon=True).start()
        yield own
        own.shutdown()


def client(language="en", **parameters):
    return trained([{"name": "DucklingEntityExtractor", **parameters}], language=language)


def test_the_request_and_the_entities(server):
    interpreter = client(url=server.url, dimensions=["time"], locale="en_GB", timezone="Europe/Oslo")
    parse = interpreter.parse(TEXT, time=datetime(1970, 1, 2, tzinfo=UTC))
    form = {"text": TEXT, "locale": "en_GB", "tz": "Europe/Oslo", "dims": '["time"]', "reftime": "86400000"}
    assert server.requests == [("/parse", form)]
    wanted = ("from 3 to 5", "time", {"from": "03:00", "to": "05:00"}, INTERVAL, "DucklingEntityExtractor")
    assert found(parse, "value", "additional_info", "extractor") == [wanted]


@pytest.mark.parametrize(
    ("language", "locale", "sent"),
    [
        ("en", "en-gb", {"locale": "en_GB"}),
        ("en", "de", {"lang": "DE"}),
        ("en", "de_DE.UTF-8", {"locale": "de_DE"}),
        ("zh-Hant-TW", None, {"locale": "zh_TW"}),
        ("no", None, {"lang": "NB"}),
    ],
)
def test_locales_are_sent_in_the_forms_that_duckling_knows(server, language, locale, sent):
    client(language, url=server.url, locale=locale).parse(TEXT)
    [(_, form)] = server.requests
    assert {key: form[key] for key in form.keys() & {"lang", "locale"}} == sent


@pytest.mark.parametrize(
    ("parameters", "wanted"),
    [
        ({}, ["gives times in America/Los_Angeles"]),
        ({"dimensions": ["number"]}, []),
        ({"timezone": "Europe/Olso"}, ["Europe/Olso is not a known time zone"]),
        ({"dimensions": ["number"], "locale": "German"}, ["reads English"]),
    ],
)
def test_what_duckling_would_silently_assume_is_said(server, caplog, parameters, wanted):
    client(url=server.url, **parameters)
    said = [line for line in caplog.messages if line.startswith("DucklingEntityExtractor")]
    assert all(part in line for part, line in zip(wanted, said, strict=True))


def test_the_url_may_come_from_the_environment(server, monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, server.url)
    assert found(client().parse(TEXT), "value")[0] == ("two", "number", 2)
    assert server.requests[0][1]["lang"] == "EN"


@pytest.mark.parametrize(("status", "answer"), [(500, "oops"), (200, "<html>"), (200, '[{"dim": "time"}]')])
def test_a_failing_server_costs_only_its_entities(server, caplog, status, answer):
    server.status, server.answer = status, answer
    assert client(url=server.url).parse(TEXT)["entities"] == []
    assert f"Duckling at {server.url}" in caplog.text


@pytest.mark.parametrize("parameters", [{}, {"url": "duckling"}])
def test_there_is_no_default_url(server, parameters):
    with pytest.raises(UserError, match="http://"):
        client(**parameters)
