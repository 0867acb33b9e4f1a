"""Many clients at once, some of them at fault."""

import json
import re
import signal
import socket
import subprocess
import sys
import weakref
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from threading import Event

import httpx
import pytest

from onmtlite.api import decoding
from onmtlite.inference.translator import LineTranslator
from tests.helpers import ROOT, read_lines, refused, write_lines
from tests.inference.checkpoints import random_checkpoint, translate
from tests.servers import serving, wait_until
from tests.serving.requests import assert_fails, post, texts

STUCK_SERVER = """
import sys, threading
sys.path[0] = "{root}"
from onmtlite.cli import programs
from onmtlite.inference.translator import LineTranslator
from onmtlite.serving import listening

def translate_numbered(translator, lines, job, *others, real=LineTranslator.translate_numbered, **hooks):
    if lines and lines[0][1].source == "stuck":
        threading.Event().wait()
    return real(translator, lines, job, *others, **hooks)

LineTranslator.translate_numbered, listening.EXIT_SECONDS = translate_numbered, 1
sys.exit(programs.server())
"""


class Gate:
    """Holds batches back at their first step, so that what comes meanwhile has to queue."""

    def __init__(self, monkeypatch, holds):
        self.opened, self.batches, self.dropped, real = Event(), [], [], LineTranslator.translate_numbered

        def translate_numbered(translator, lines, job, progress, between_steps):
            self.batches.append(sources := [line.source for _, line in lines])
            steps = count()

            def held():
                if next(steps) == 1 and holds(sources):
                    assert self.opened.wait(60)
                between_steps()

            if "crash" in sources:
                raise RuntimeError("the planted fault")
            try:
                return list(real(translator, lines, job, progress, held))
            except CancelledError:
                self.dropped.append(sources)
                raise

        monkeypatch.setattr(LineTranslator, "translate_numbered", translate_numbered)


def depth(client):
    return float(re.search(r"^onmtlite_queue_depth (.*)", client.get("/metrics").text, re.MULTILINE)[1])


@contextmanager
def held_server(flags, monkeypatch, holds=lambda sources: True):
    """Gives a client, the gate, and a call that queues a request and returns its future."""
    gate = Gate(monkeypatch, holds)
    with (
        serving(flags if "-workers" in flags else f"{flags} -workers 1") as client,
        ThreadPoolExecutor(32) as clients,
    ):

        def queue(lines, **query):
            before, reply = depth(client), clients.submit(post, client, lines, **query)
            wait_until(lambda: depth(client) > before and gate.batches)
            return reply

        try:
            yield client, gate, queue
        finally:
            gate.opened.set()


def connect(client, head, body=b"", query=""):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=30)
    connection.sendall(
        f"POST /translator/translate?{query} HTTP/1.1\r\nHost: x\r\n{head}\r\n\r\n".encode() + body
    )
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
        large, other = queue(lines), queue(["h"] * 9, beam_size=1)
        gate.opened.set()
        assert (texts(large.result()), other.result().status_code) == (expected, 200)
    assert list(map(len, gate.batches)) == [64, 64, 9, 64, 22]
    assert gate.dropped == [["a"] * 64]


@pytest.mark.parametrize("engine", ["native", "ctranslate2"])
def test_a_short_request_passes_heavy_ones_which_end_with_their_clients(half_trained, monkeypatch, engine):
    heavy = [
        ([{"src": "a"}] * 200, ""),
        ([{"src": "a " * 500}], ""),
        ([{"src": "a", "prefix": "b " * 4000}], ""),
        ([{"src": "a"}], "beam_size=16"),
        ([{"src": "a"}], "n_best=16"),
        ([{"src": "a"}], "max_length=1024"),
        ([{"src": "a", "id": 1}], ""),
    ]
    flags = f"-model {half_trained} -engine {engine} -beam_size 1 -max_length 20"
    with held_server(flags, monkeypatch, lambda sources: sources != ["h"]) as (client, gate, _):
        client.post("/translator/clone_model/0", json={"opt": {"min_length": 100, "max_length": 100}})
        with ExitStack() as connections:
            for inputs, query in heavy:
                body = json.dumps(inputs).encode()
                connections.enter_context(connect(client, f"Content-Length: {len(body)}", body, query))
            wait_until(lambda: depth(client) == len(heavy) and len(gate.batches) == 2)
            assert post(client, ["h"]).status_code == 200
        wait_until(lambda: depth(client) == 0)
        gate.opened.set()
        wait_until(lambda: len(gate.dropped) == 2)
    assert gate.batches[2:] == [["h"]]


def test_one_request_cannot_hold_the_short_lane_however_long_it_decodes(half_trained, monkeypatch):
    flags = f"-model {half_trained} -workers 0"
    with held_server(flags, monkeypatch, lambda sources: sources != ["h"]) as (client, _, queue):
        held = queue(["a", "b", "c"])
        assert post(client, ["h"]).status_code == 200
        assert not held.done()


def test_a_heavy_batch_pauses_for_a_short_one_but_is_not_starved(half_trained, monkeypatch):
    with held_server(f"-model {half_trained}", monkeypatch, lambda sources: sources == ["h"]) as (
        client,
        gate,
        queue,
    ):
        short = queue(["h"])
        assert post(client, ["a"] * 9).status_code == 200
        monkeypatch.setattr("onmtlite.serving.batcher._PAUSE_RATIO", 1e7)
        heavy = queue(["b"] * 9)
        wait_until(lambda: len(gate.batches) == 3)
        assert not wait([heavy], 0.3).done
        gate.opened.set()
        assert (short.result().status_code, heavy.result().status_code) == (200, 200)


def test_what_costs_too_much_is_refused_before_any_work(half_trained, monkeypatch):
    with held_server(f"-model {half_trained} -max_cost 1000", monkeypatch) as (client, gate, _):
        inputs = [{"src": "a"}, *[{"src": "a", "prefix": "b " * 2500}] * 63]
        reply = client.post("/translator/translate?beam_size=32&max_length=1024", json=inputs)
        assert_fails(reply, 413, "input:2: costs as much as 1,337 short sentences, and the limit is 500")
        assert_fails(post(client, ["a"] * 200, n_best=30), 413, "The request costs as much as 1,200")
    assert not gate.batches


def test_connections_that_send_no_header_are_closed(half_trained, monkeypatch):
    for name in ("HEADER_SECONDS", "IDLE_SECONDS"):
        monkeypatch.setattr(f"onmtlite.serving.listening.{name}", 0.5)
    whole = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"
    with held_server(f"-model {half_trained}", monkeypatch) as (client, gate, _), ExitStack() as stack:
        slow = stack.enter_context(connect(client, "Content-Length: 14", b'[{"src": "b"}]'))
        address = client.base_url.host, client.base_url.port
        silent, begun, reused = (stack.enter_context(socket.create_connection(address, 30)) for _ in range(3))
        begun.sendall(whole[:-2])
        reused.sendall(whole)
        assert reused.recv(12) == b"HTTP/1.1 200"
        reused.sendall(whole[:-2])
        assert (silent.recv(1), begun.recv(1)) == (b"", b"")
        assert reused.makefile("rb").read().endswith(b'"ok"}')
        gate.opened.set()
        assert slow.recv(12) == b"HTTP/1.1 200"  # its header came in time, though its answer took longer


def test_shutting_down_answers_503_and_drops_the_work(half_trained, monkeypatch):
    gate = Gate(monkeypatch, lambda sources: True)
    with ThreadPoolExecutor() as clients, serving(f"-model {half_trained} -shutdown_timeout 0") as client:
        connection = connect(client, "Content-Length: 14", b'[{"src": "b"}]')
        reply = clients.submit(connection.makefile("rb").read)
        reply.add_done_callback(lambda _: gate.opened.set())
        wait_until(lambda: gate.batches)
    connection.close()
    assert re.match(rb"(?s)HTTP/1.1 503.*shutting down", reply.result())
    assert gate.dropped == [["b"]]


def test_a_clone_shares_the_weights_and_an_unloaded_model_is_freed(half_trained, monkeypatch):
    loaded, real = [], decoding.load_translator
    monkeypatch.setattr(
        decoding, "load_translator", lambda *arguments, **named: noted(real(*arguments, **named))
    )

    def noted(translator):
        loaded.append(weakref.ref(translator.models[0]))
        return translator

    with serving(f"-model {half_trained}") as client:
        post(client, ["a b"])
        client.post("/translator/clone_model/0", json={})
        client.get("/translator/unload_model/0")
        assert post(client, ["a b"], 1).status_code == 200
        assert [bool(model()) for model in loaded] == [True]
        client.get("/translator/unload_model/1")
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


def test_onmt_server_listens_on_loopback_and_drains_on_sigterm_and_outwaits_no_stuck_step(half_trained):
    Path("available_models").mkdir()
    Path("available_models/conf.json").write_text(json.dumps({"models": [{"model": str(half_trained)}]}))
    code = STUCK_SERVER.format(root=ROOT)
    with subprocess.Popen(
        [sys.executable, "-c", code, "--port", "0", "-d", "-shutdown_timeout", "3"],
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            found = next(
                filter(None, (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in server.stderr))
            )
            assert "Address already in use" in refused(f"serve -model {half_trained} -port {found[1]}")
            with httpx.Client(base_url=found[0], trust_env=False) as client:
                body = b'[{"src": "a b c"}]'
                assert post(client, ["a"]).status_code == 200  # it is loaded now
                stuck = connect(client, "Content-Length: 18", b'[{"src": "stuck"}]')
                with stuck, connect(client, f"Content-Length: {len(body)}", body[:5]) as connection:
                    wait_until(lambda: depth(client) == 2)
                    server.send_signal(signal.SIGTERM)
                    wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", int(found[1]))))
                    connection.sendall(body[5:])
                    assert re.match(rb'(?s)HTTP/1.1 200.*"tgt"', connection.makefile("rb").read())
                    assert stuck.recv(12) == b"HTTP/1.1 503"
            assert re.search("(?s)POST '/translator/translate': 200.*still running", server.stderr.read())
            assert server.wait(30) == 0
        finally:
            server.kill()
