"""Check on a real server that no request holds the others up. docs/server.md says how.

delays   Time one-sentence requests alone, and beside each of several heavy requests.
sigterm  Send SIGTERM during a heavy request, and time the end of the server.

The models are untrained, and of the size of a small real one, so they write until -max_length.
"""

import argparse
import io
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from http.client import HTTPConnection
from json import dumps
from pathlib import Path
from select import select
from statistics import median
from tempfile import TemporaryDirectory

from benchmarking.clients import LOOPBACK
from benchmarking.measure import ONMTLITE
from PIL import Image

from onmtlite.serving.listening import EXIT_SECONDS
from onmtlite.serving.options import HttpOptions

MOST_DELAY = 2
WORDS = [f"w{number}" for number in range(8000)]
MODEL = (
    "-encoder_type transformer -decoder_type transformer -layers 3 -hidden_size 256 -word_vec_size 256 "
    "-seed 1 -heads 4 -transformer_ff 1024 -position_encoding -train_steps 1 -batch_size 2"
    " -learning_rate 1e-9"
)
SENTENCE_TOKENS = 20  # in the timed request and its answer

Request = tuple[str, bytes, dict[str, str]]  # a route with its query, a body and headers


def words(characters: int) -> str:
    return " ".join(random.Random(0).choices(WORDS, k=characters))[:characters]


def text_request(inputs: list[dict[str, str]], query: str = "") -> Request:
    return f"translate?{query}", dumps(inputs).encode(), {}


def image_request(width: int, height: int) -> Request:
    Image.new("L", (width, height)).save(png := io.BytesIO(), "PNG")
    head = b'--part\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n\r\n'
    kind = {"Content-Type": "multipart/form-data; boundary=part"}
    return "translate_file?id=1", head + png.getvalue() + b"\r\n--part--\r\n", kind


def heavy_requests() -> dict[str, Request]:
    widest, short = "beam_size=32&max_length=1024", words(60)
    return {
        "64 prefixes of 5,000 characters, widest search": text_request(
            [{"src": short, "prefix": words(5000)}] * 64, widest
        ),
        "64 prefixes of 1,500 characters, widest search": text_request(
            [{"src": short, "prefix": words(1500)}] * 64, widest
        ),
        "1,000 sentences, widest search": text_request([{"src": short}] * 1000, widest),
        "1,000 sentences": text_request([{"src": short}] * 1000),
        "800 inputs of 10,000 characters": text_request([{"src": words(10000)}] * 800),
        "8 sentences": text_request([{"src": short}] * 8),
        "The attention of 32 outputs": text_request([{"src": words(5000)}], "n_best=32&attention=true"),
        "Four million numbers as inputs": ("translate", b"[" + b"1," * 4_000_000 + b"1]", {}),
        "An image of 20 megapixels": image_request(5000, 4000),
        "An image of 9 megapixels": image_request(3000, 3000),
    }


def make_models(engine: str) -> None:
    lines = [" ".join(WORDS[start : start + 10]) for start in range(0, len(WORDS), 10)]
    Path("text.txt").write_text("\n".join(lines))
    Path("img.txt").write_text("a.png\n" * len(lines))
    Image.new("L", (64, 32)).save("a.png")
    for kind in ("text", "img"):
        for command in (
            f"preprocess -data_type {kind} -train_src {kind}.txt -train_tgt text.txt -save_data {kind}-data",
            f"train -data {kind}-data {MODEL} -save_model {kind}",
        ):
            subprocess.run([*ONMTLITE, *command.split()], capture_output=True, check=True)
    models = [{"model": "text", "load": True, "opt": {"engine": engine}}, {"model": "img", "load": True}]
    Path("conf.json").write_text(dumps({"models_root": ".", "models": models}))


@contextmanager
def server() -> Iterator[tuple[subprocess.Popen, int]]:
    """The process and its port."""
    with open("log", "wb") as log:
        process = subprocess.Popen([*ONMTLITE, "serve", "-config", "conf.json", "-port", "0"], stderr=log)
    try:
        while not (found := re.search(r"Serving on \S+:(\d+)/", Path("log").read_text())):
            if process.poll() is not None:
                sys.exit(Path("log").read_text())
            time.sleep(0.1)
        yield process, int(found[1])
    finally:
        process.kill()
        process.wait()


def send(port: int, request: Request) -> HTTPConnection:
    route, body, headers = request
    connection = HTTPConnection(LOOPBACK, port, timeout=600)
    connection.request("POST", f"/translator/{route}", body, headers)
    return connection


def sentence_times(port: int, seconds: float) -> list[float]:
    """Of one-sentence requests, each a moment after the last one's answer."""
    request = text_request([{"src": " ".join(WORDS[:SENTENCE_TOKENS])}], f"max_length={SENTENCE_TOKENS}")
    times, end = [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < end:
        if (reply := send(port, request).getresponse()).status != 200:
            sys.exit(f"A sentence got {reply.status}: {reply.read().decode()}")
        reply.read()
        times.append(time.perf_counter() - started)
        time.sleep(0.2)
    return times


def cores_in_use(port: int) -> float:
    """Over one second."""

    def used() -> float:
        connection = HTTPConnection(LOOPBACK, port)
        connection.request("GET", "/metrics")
        return float(re.findall(rb"\nprocess_cpu_seconds_total (.*)", connection.getresponse().read())[0])

    before = used()
    time.sleep(1)
    return used() - before


def drill_delays(arguments: argparse.Namespace) -> None:
    delays = []
    with server() as (_, port):
        alone = median(sentence_times(port, arguments.seconds))
        print(f"A sentence alone takes {alone:.2f} s.\n")
        print("| Beside | Its status | Longest delay, s | Cores busy 2 s after its client left |")
        print("|---|---|---|---|")
        for name, request in heavy_requests().items():
            heavy = send(port, request)
            delays.append(max(max(sentence_times(port, arguments.seconds)) - alone, 0))
            status = heavy.getresponse().status if select([heavy.sock], [], [], 0)[0] else "running"
            heavy.close()
            time.sleep(2)
            print(f"| {name} | {status} | {delays[-1]:.2f} | {cores_in_use(port):.1f} |", flush=True)
    if max(delays) > MOST_DELAY:
        sys.exit(f"A sentence was delayed by more than {MOST_DELAY} seconds.")


def drill_sigterm(_: argparse.Namespace) -> None:
    limit = HttpOptions().shutdown_timeout + EXIT_SECONDS + 2
    with server() as (process, port):
        requests = heavy_requests()
        heavy = [
            send(port, requests[name])
            for name in ("1,000 sentences, widest search", "An image of 9 megapixels")
        ]
        time.sleep(2)
        started = time.perf_counter()
        process.terminate()
        statuses = [connection.getresponse().status for connection in heavy]
        code, seconds = process.wait(), time.perf_counter() - started
    print(f"The requests got {statuses}, and the server exited with {code} after {seconds:.1f} s.")
    if code or seconds > limit:
        sys.exit(f"It should exit with 0 within {limit} seconds.")


def main() -> None:
    drills = {"delays": drill_delays, "sigterm": drill_sigterm}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("drill", choices=drills, nargs="+")
    parser.add_argument("--engine", choices=["native", "ctranslate2"], default="native", help="for text")
    parser.add_argument("--seconds", type=float, default=4, help="for delays: beside each heavy request")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder, chdir(folder):
        make_models(arguments.engine)
        for name in arguments.drill:
            drills[name](arguments)


if __name__ == "__main__":
    main()
