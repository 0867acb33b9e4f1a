"""Everything that needs a GPU, in one command that ends within ten minutes. `--device cpu` rehearses it.

tests    The tests of the GPU's own paths, CUDA graphs and DDP over NCCL among them.
resume   A run with CUDA graphs and dropout, resumed half way, ends on the same weights.
nccl     torchrun with one rank gives the weights of a plain run.
gloo     Two ranks that share the card give the weights of -accum_count 2.
server   Under load, the server answers as the command line does.
speed    G1 and G2 of tools/benchmark.py, after tools/prepare_multi30k.py; on a CPU, a little of W1 and W3.

A check that fails does not stop the others. On a GPU all but the last run at once.
"""

import argparse
import asyncio
import json
import os
import socket
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import psutil
from benchmarking.clients import LOOPBACK, Load
from benchmarking.corpus import read_lines
from benchmarking.measure import ONMTLITE, RunFailed
from fault_drill import prepare_data
from safetensors.numpy import load_file
from serve_benchmark import server

ROOT = Path(__file__).resolve().parent.parent
TESTS = ("tests/models/test_gpu.py", "tests/training/test_graphs.py")
MORE_TESTS = ("tests/training/test_objectives.py", "tests/training/test_finetuning.py")
TRAIN = (
    "train -data data -seed 1 -encoder_type transformer -decoder_type transformer -layers 1 -hidden_size 32 "
    "-word_vec_size 32 -heads 2 -transformer_ff 64 -position_encoding -param_init 0 -batch_size 32 "
    "-cuda_graphs"
)
WITH_DROPOUT = "-model_dtype auto -optim muon -learning_rate 0.01 -train_steps 60 -save_checkpoint_steps 30"
WITHOUT_DROPOUT = "-dropout 0 -attention_dropout 0 -learning_rate 0.02 -train_steps 8"


class Checks:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments, self._on_gpu = arguments, arguments.device == "cuda"
        self._deadline = time.monotonic() + 60 * arguments.minutes
        self._one_rank = "-gpu_ranks 0" * self._on_gpu

    def tests(self) -> str:
        files = [str(ROOT / name) for name in TESTS + MORE_TESTS * self._on_gpu]
        log = self._run(
            "tests", [sys.executable, "-m", "pytest", "-q", "--device", self._arguments.device, *files]
        )
        return log.splitlines()[-1]

    def resume(self) -> str:
        self._train("whole", f"{WITH_DROPOUT} {self._one_rank}")
        self._train("resumed", f"{WITH_DROPOUT} {self._one_rank} -train_from whole_step_30.pt")
        return _same_weights("resumed_step_60.pt", "whole_step_60.pt", 0)

    def nccl(self) -> str:
        launcher = (
            f"-m torch.distributed.run --master-addr {LOOPBACK} --master-port {_free_port()} -m onmtlite"
        )
        flags = f"{TRAIN} {WITHOUT_DROPOUT} -save_model torchrun"
        self._run("torchrun", [sys.executable, *launcher.split(), *flags.split()])
        self._train("plain", f"{WITHOUT_DROPOUT} {self._one_rank}")
        return _same_weights("torchrun_step_8.pt", "plain_step_8.pt", 1e-4)

    def gloo(self) -> str:
        """As two machines would, since each command's first rank takes the first GPU."""
        flags = (
            f"{WITHOUT_DROPOUT} -world_size 2 -master_ip {LOOPBACK} -master_port {_free_port()} -timeout 120"
        )
        flags += " -gpu_backend gloo -gpu_ranks" if self._on_gpu else " -cpu_ranks"
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda rank: self._train(f"rank{rank}", f"{flags} {rank}"), range(2)))
        self._train("accumulated", f"{WITHOUT_DROPOUT} {self._one_rank} -accum_count 2")
        return _same_weights("rank0_step_8.pt", "accumulated_step_8.pt", 1e-4)

    def server(self) -> str:
        self._train("served", f"{WITH_DROPOUT} {self._one_rank}")
        gpu = 0 if self._on_gpu else -1
        flags = (
            f"translate -model served_step_60.pt -src valid.src -output valid.out -max_length 20 -gpu {gpu}"
        )
        self._run("translate", [*ONMTLITE, *flags.split()])
        options = {"gpu": gpu, "cuda_graphs": True, "max_length": 20}
        model = {"id": 0, "model": "served_step_60.pt", "load": True, "opt": options}
        Path("conf.json").write_text(json.dumps({"models_root": ".", "models": [model]}))
        with server([*ONMTLITE, "serve"], Path("server.log").resolve(), {}) as (port, _):
            load = Load(port, read_lines(Path("valid.src")), read_lines(Path("valid.out")))
            asyncio.run(load.run(clients=16, seconds=5))
        outcome = f"{len(load.latencies)} answers, {load.different} different, {load.lost} lost"
        if load.different or load.lost or not load.latencies:
            raise RunFailed(outcome)
        return outcome

    def speed(self) -> str:
        arguments, toolkits = self._arguments, ["onmtlite", "onmtlite-graphs", "CTranslate2"]
        command = [sys.executable, str(ROOT / "tools/benchmark.py"), "--rounds", "1"]
        command += ["--data", str(arguments.data), "--folder", str(arguments.folder / "benchmark")]
        if not self._on_gpu:
            command += ["--workloads", "W1", "W3-greedy", "--steps", "4", "--threads", "1"]
        else:
            toolkits += ["Eole"] * arguments.eole_venv.exists() + ["onmtlite-compile-graphs"]
            command += ["--workloads", "G1", "G2", "--threads", "4", "--eole-venv", str(arguments.eole_venv)]
        try:
            self._run("speed", [*command, "--toolkits", *toolkits])
        finally:  # the runs that did end
            with suppress(FileNotFoundError):
                print(Path("speed.log").read_text("utf-8"), flush=True)
        return "see above"

    def _train(self, name: str, flags: str) -> None:
        self._run(name, [*ONMTLITE, *f"{TRAIN} {flags} -save_model {name}".split()])

    def _run(self, name: str, command: Sequence[str]) -> str:
        with open(f"{name}.log", "wb") as log:
            process = psutil.Popen(command, stdout=log, stderr=log)
        try:
            status = process.wait(max(self._deadline - time.monotonic(), 0))
        except psutil.TimeoutExpired:
            for member in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            raise RunFailed(f"time ran out in {name}") from None
        text = Path(f"{name}.log").read_text("utf-8", "replace").rstrip()
        if status:
            raise RunFailed(f"{name}.log ends:\n{text[-1500:]}")
        return text


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def _same_weights(first: str, second: str, tolerance: float) -> str:
    ours, theirs = load_file(first), load_file(second)
    gap = np.max([np.abs(ours[name] - theirs[name]).max() for name in theirs if name.startswith("model.")])
    if not gap <= tolerance:
        raise RunFailed(f"{first} differs from {second} by up to {gap:.1e}")
    return f"weights differ by at most {gap:.1e}"


def passes(check: Callable[[], str]) -> bool:
    started, has_passed = time.monotonic(), True
    try:
        outcome = check()
    except (RunFailed, OSError, SystemExit) as error:  # the last is how `server` fails
        outcome, has_passed = f"FAILED: {error}", False
    print(f"{check.__name__}, {time.monotonic() - started:.0f} s: {outcome}", flush=True)
    return has_passed


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).absolute()

    names = ["tests", "resume", "nccl", "gloo", "server", "speed"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--checks", nargs="+", choices=names, default=names)
    add("--minutes", type=float, default=9.5, help="after which whatever still runs has failed")
    add("--data", type=path, default="data/multi30k", help="Multi30k as raw text")
    add("--folder", type=path, default="runs/gpu-check", help="for data, models and logs")
    add("--eole-venv", type=path, default="runs/eole-venv", help="if it is there, G1 runs Eole too")
    arguments = parser.parse_args()
    checks = Checks(arguments)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(logs := mkdtemp(prefix="logs-", dir=arguments.folder))
    prepare_data()
    untimed = [getattr(checks, name) for name in arguments.checks if name != "speed"]
    with ThreadPoolExecutor(len(names) if arguments.device == "cuda" else 1) as threads:
        outcomes = list(threads.map(passes, untimed))
    if "speed" in arguments.checks:
        outcomes.append(passes(checks.speed))
    if not all(outcomes):
        sys.exit(f"Some checks failed; their logs are in {logs}.")


if __name__ == "__main__":
    main()
