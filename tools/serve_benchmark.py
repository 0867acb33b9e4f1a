"""`onmtlite serve` beside onmt_server 3.5.1, on one checkpoint and one conf.json, under load on loopback.

The checkpoint is one of OpenNMT-py's, such as tools/race.py leaves. Keep the machine otherwise idle.
It fails if one of onmtlite's answers is lost, or is not what `onmtlite translate` writes.
"""

import argparse
import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

from benchmarking.clients import LOOPBACK, Load
from benchmarking.corpus import read_lines
from benchmarking.measure import ONMTLITE, megabytes
from benchmarking.peers import python_with
from benchmarking.toolkits import TUNED_ALLOCATOR

SEARCH = {"beam_size": 5, "max_length": 100, "max_length_ratio": 0}
# With more threads for torch, the peer was less than half as fast on two cores.
PEER_ENVIRONMENT = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1", "OMP_NUM_THREADS": "1", **TUNED_ALLOCATOR}
NUISANCES = 4


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--model", type=Path, required=True, help="a checkpoint of OpenNMT-py 3.5.1")
    add("--pieces", type=Path, default=Path("runs/race/pieces.model"), help="its SentencePiece model")
    add("--src", type=Path, default=Path("data/multi30k/test2016.en"), help="raw text, a request a line")
    add("--clients", type=int, default=32, help="at once")
    add("--seconds", type=float, default=20, help="of each server's turn")
    add("--rounds", type=int, default=3, help="turns of each server")
    add("--soak", type=int, default=0, help="instead, load onmtlite for these minutes, with bad clients too")
    add("--peer-venv", type=Path, default=Path("runs/peer-venv"), help="made if it is missing")
    add("--folder", type=Path, default=Path("runs/serve"), help="for the config and the logs")
    return parser.parse_args()


@contextmanager
def server(command: Sequence[str], log: Path, environment: Mapping[str, str]) -> Iterator[tuple[int, int]]:
    """Its port and process id."""
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--model_config", str(log.with_name("conf.json")), "--ip", LOOPBACK, "--port", str(port)]
    with log.open("wb") as stream:
        process = subprocess.Popen(
            [*command, *flags], stdout=stream, stderr=stream, env=os.environ | environment
        )
    try:
        while not is_listening(port):
            if process.poll() is not None:
                sys.exit(f"The server ended; see {log}.")
            time.sleep(0.1)
        yield port, process.pid
    finally:
        process.terminate()
        process.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def command_line_answers(arguments: argparse.Namespace, engine: str) -> list[str]:
    output = arguments.folder / f"{engine}.out"
    options = {"model": arguments.model, "src": arguments.src, "output": output, "engine": engine, **SEARCH}
    options |= {"transforms": "sentencepiece", "src_subword_model": arguments.pieces}
    flags = [f"-{name}={value}" for name, value in options.items()]
    subprocess.run([*ONMTLITE, "translate", *flags], check=True, stderr=subprocess.DEVNULL)
    return read_lines(output)


def compare(arguments: argparse.Namespace, lines: list[str]) -> list[Load]:
    native, converted = (command_line_answers(arguments, engine) for engine in ("native", "ctranslate2"))
    peer = [python_with("onmt", arguments.peer_venv), "-m", "onmt.bin.server"]
    servers = {
        "onmt_server": (peer, PEER_ENVIRONMENT, native),
        "onmtlite": ([*ONMTLITE, "serve"], {}, native),
        "onmtlite -engine ctranslate2": ([*ONMTLITE, "serve", "-engine", "ctranslate2"], {}, converted),
    }
    turns: dict[str, list[Load]] = {name: [] for name in servers}
    for _ in range(arguments.rounds):
        for name, (command, environment, expected) in servers.items():
            with server(command, arguments.folder / f"{name}.log", environment) as (port, _):
                asyncio.run(Load(port, lines, expected).run(arguments.clients, 2))  # to warm up
                turns[name].append(load := Load(port, lines, expected))
                asyncio.run(load.run(arguments.clients, arguments.seconds))
    print(
        "| Server | Sentences a second | To onmt_server, by round | Median ms | 99% ms | Different | Lost |"
    )
    print("|---|---|---|---|---|---|---|")
    speeds = {name: [len(load.latencies) / load.seconds for load in loads] for name, loads in turns.items()}
    for name, loads in turns.items():
        ratios = ", ".join(f"{a / b:.1f}" for a, b in zip(speeds[name], speeds["onmt_server"], strict=True))
        times = [1000 * latency for load in loads for latency in load.latencies]
        print(
            f"| {name} | {median(speeds[name]):.0f} | {ratios} | {median(times):.0f} "
            f"| {quantiles(times, n=100)[-1]:.0f} | {sum(load.different for load in loads)} of {len(times)} "
            f"| {sum(load.lost for load in loads)} |"
        )
    return [load for name, loads in turns.items() if name != "onmt_server" for load in loads]


def soak(arguments: argparse.Namespace, lines: list[str]) -> list[Load]:
    expected = command_line_answers(arguments, "native")
    with server([*ONMTLITE, "serve"], arguments.folder / "soak.log", {}) as (port, pid):
        load = Load(port, lines, expected)
        print("| Minute | Answered | Different | Lost | Bad clients | MB |\n|---|---|---|---|---|---|")
        for minute in range(1, arguments.soak + 1):
            asyncio.run(load.run(arguments.clients, 60, NUISANCES))
            counts = minute, len(load.latencies), load.different, load.lost, load.nuisances.total()
            print(f"| {' | '.join(map(str, counts))} | {megabytes(pid):.0f} |", flush=True)
    print(dict(sorted(load.nuisances.items())))
    return [load]


def main() -> None:
    arguments = parse_arguments()
    for path in (arguments.model, arguments.pieces, arguments.src):
        if not path.is_file():
            sys.exit(f"There is no {path}; tools/prepare_multi30k.py and tools/race.py make the files.")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    tokenizer = {"type": "sentencepiece", "model": str(arguments.pieces.resolve())}
    model = {
        "id": 0,
        "model": str(arguments.model.resolve()),
        "load": True,
        "opt": SEARCH,
        "tokenizer": tokenizer,
    }
    (arguments.folder / "conf.json").write_text(json.dumps({"models_root": ".", "models": [model]}))
    lines = [line.strip() for line in read_lines(arguments.src)]
    if any(load.lost or load.different for load in (soak if arguments.soak else compare)(arguments, lines)):
        sys.exit("onmtlite lost a request, or gave another answer than its command line.")


if __name__ == "__main__":
    main()
