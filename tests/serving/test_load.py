"""Many clients at once, some of them at fault."""

import json
import re
import signal
import socket
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import httpx
import pytest

from onmtlite.inference.translator import LineTranslator
from tests.helpers import ROOT, read_lines, refused, write_lines
from tests.inference.checkpoints import random_checkpoint, translate
from tests.servers import serving, wait_until
from tests.serving.requests import assert_fails, post, texts


class Gate:
    """Holds the only worker back, so that what comes meanwhile has to queue."""

    def __init__(self, monkeypatch):
        self.opened, self.batches, real = Event(), [], LineTranslator.translate_numbered

        def held(translator, lines, job):
            self.batches.append([line.source for _, line in lines])
            assert self.opened.wait(60)
            if "crash" in self.batches[-1]:
                raise RuntimeError("the planted fault")
            return real(translator, lines, job)

        monkeypatch.setattr(LineTranslator, "translate_numbered", held)


def depth(client):
    return float(re.search(r"^onmtlite_queue_depth (.*)", client.get("/metrics").text, re.MULTILINE)[1])


@contextmanager
def held_server(flags, monkeypatch):
    """Gives a client, the gate, and a call that queues a request and returns its future."""
    gate = Gate(monkeypatch)
    with serving(f"{flags} -workers 1") as client, ThreadPoolExecutor(32) as clients:

        def queue(lines, **query):
            before, reply = depth(client), clients.submit(post, client, lines, **query)
            wait_until(lambda: depth(client) > before and gate.batches)
            return reply

        try:
            yield client, gate, queue
        finally:
            gate.opened.set()


def connect(client, head, body=b""):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=30)
    connection.sendall(f"POST /translator/translate HTTP/1.1\r\nHost: x\r\n{head}\r\n\r\n".encode() + body)
    return connection


@pytest.mark.parametrize("search", ["", "-random_sampling_topk 5 -seed 3 -beam_size 1"])
def test_waiting_requests_share_a_batch_and_get_what_they_would_alone(toy, half_trained, monkeypatch, search):
    lines = read_lines(toy / "test.src")[:12]
    with held_server(f"-model {half_trained} {search}", monkeypatch) as (client, gate, queue):
        replies = [queue([line]) for line in lines]
        other = queue(["a b"], n_best=2)
        gate.opened.set()
        merged = [texts(reply.result()) for reply in replies]
        assert len(other.result().json()) == 2
        assert gate.batches == [lines[:1], lines[1:], ["a b"]]
        assert merged == [texts(post(client, [line])) for line in lines]


def test_a_bad_request_fails_alone(monkeypatch, caplog):
    flags = f"-model {random_checkpoint(features=1)} -max_length 5"
    write_lines("src", good := ["a￨x b￨y", "c￨y", "d￨x e￨x f￨y"])
    expected = translate(f"{flags} -src src")
    with held_server(flags, monkeypatch) as (_, gate, queue):
        first, second, bad, crash, third = map(
            queue, [good[:1], good[1:2], ["a￨x", "b"], ["crash"], good[2:]]
        )
        gate.opened.set()
        assert [texts(reply.result())[0] for reply in (first, second, third)] == expected
        assert_fails(bad.result(), 400, "input:2:")
        assert_fails(crash.result(), 500, "unexpectedly")
    assert len(gate.batches[1]) == 5
    assert "the planted fault" in caplog.text


def test_a_full_queue_is_refused_at_once_and_a_client_that_leaves_frees_its_place(half_trained, monkeypatch):
    with held_server(f"-model {half_trained} -max_queue 2", monkeypatch) as (client, gate, queue):
        first, body = queue(["a"]), b'[{"src": "b"}]'
        with connect(client, f"Content-Length: {len(body)}", body):
            wait_until(lambda: depth(client) == 2)
            assert_fails(reply := post(client, ["c"]), 429, "try again")
            assert reply.headers["Retry-After"]
            assert client.get("/health").status_code == 200
        wait_until(lambda: depth(client) == 1)
        last = queue(["d"])
        gate.opened.set()
        assert (first.result().status_code, last.result().status_code) == (200, 200)
    assert gate.batches == [["a"], ["d"]]


def test_a_large_request_takes_turns_and_ends_when_its_client_leaves(toy, half_trained, monkeypatch):
    lines = read_lines(toy / "train.src")[:150]
    write_lines("src", lines)
    expected, body = translate(f"-model {half_trained} -src src"), json.dumps([{"src": "a"}] * 500).encode()
    with held_server(f"-model {half_trained}", monkeypatch) as (client, gate, queue):
        with connect(client, f"Content-Length: {len(body)}", body):
            wait_until(lambda: gate.batches)
        wait_until(lambda: depth(client) == 0)
        large, small = queue(lines), queue(["h"], beam_size=1)
        gate.opened.set()
        assert (texts(large.result()), small.result().status_code) == (expected, 200)
    assert list(map(len, gate.batches)) == [64, 64, 1, 64, 22]


def test_an_unloaded_model_is_freed(half_trained, monkeypatch):
    loaded, real = [], LineTranslator.load
    monkeypatch.setattr(LineTranslator, "load", lambda *arguments: noted(real(*arguments)))

    def noted(translator):
        loaded.append(weakref.ref(translator.models[0]))
        return translator

    with serving(f"-model {half_trained}") as client:
        post(client, ["a b"])
        assert loaded[0]()
        client.get("/translator/unload_model/0")
        wait_until(lambda: loaded[0]() is None)


def test_a_large_or_stalled_body_is_refused_before_it_ends(half_trained, monkeypatch):
    monkeypatch.setattr("onmtlite.serving.guard.BODY_SECONDS", 0.2)
    with serving(f"-model {half_trained} -max_body 100") as client:
        for head, body, status in (
            ("Content-Length: 101", b"", b"413"),
            ("Transfer-Encoding: chunked", b"65\r\n" + b" " * 101 + b"\r\n", b"413"),
            ("Content-Length: 100", b"[", b"408"),
        ):
            with connect(client, head, body) as connection:
                assert connection.recv(100).split()[1] == status
        assert depth(client) == 0


def test_unloading_spares_the_requests_in_flight(half_trained, monkeypatch):
    with held_server(f"-model {half_trained}", monkeypatch) as (client, gate, queue):
        replies = queue(["a b"]), queue(["a b"])
        client.get("/translator/unload_model/0")
        gate.opened.set()
        assert texts(replies[0].result()) == texts(replies[1].result()) == texts(post(client, ["a b"]))


def test_onmt_server_listens_on_loopback_and_drains_on_sigterm(half_trained):
    Path("available_models").mkdir()
    Path("available_models/conf.json").write_text(json.dumps({"models": [{"model": str(half_trained)}]}))
    code = f"import sys; sys.path[0] = '{ROOT}'; import onmtlite.cli.programs as p; sys.exit(p.server())"
    with subprocess.Popen(
        [sys.executable, "-c", code, "--port", "0", "-d"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            found = next(
                filter(None, (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in server.stderr))
            )
            assert "Address already in use" in refused(f"serve -model {half_trained} -port {found[1]}")
            with httpx.Client(base_url=found[0], trust_env=False) as client:
                body = b'[{"src": "a b c"}]'
                with connect(client, f"Content-Length: {len(body)}", body[:5]) as connection:
                    wait_until(lambda: depth(client) == 1)
                    server.send_signal(signal.SIGTERM)
                    wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", int(found[1]))))
                    connection.sendall(body[5:])
                    assert re.match(rb'(?s)HTTP/1.1 200.*"tgt"', connection.makefile("rb").read())
            assert "POST '/translator/translate': 200" in server.stderr.read()
            assert server.wait(30) == 0
        finally:
            server.kill()
