"""Check on real processes that a run cannot be lost. docs/distributed.md has the results.

kills    SIGKILL the run at seeded moments, resume it, and compare it with an uninterrupted one, bit for bit.
prefix   Start a second run on one prefix, while the first lives and after it is killed.
output   Interrupt translate with each signal while it writes onto an existing file.
workers  Kill or freeze a worker, and time the end of the run.
nodes    Train on two torchrun nodes in network namespaces, one of which is killed and restarted. Needs root.
scaling  Tokens a second of one and of two one-thread workers on W1. Needs tools/benchmark.py's folder.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import yaml
from benchmarking.measure import ONMTLITE, run_logged, training_speed
from benchmarking.workloads import WORKLOADS
from safetensors.numpy import load_file

ONE_THREAD = {"OMP_NUM_THREADS": "1"}
STEPS_PER_KILL = 12
RUN = (
    "train -data data -seed 1 -layers 1 -rnn_size 32 -word_vec_size 32 -optim adam -learning_rate 0.003 "
    "-batch_size 16 -accum_count 2 -average_decay 0.01 -valid_steps 10 -early_stopping 1000 -report_every 1 "
    "-save_checkpoint_steps 3 -keep_checkpoint 2 -train_from auto"
)


def prepare_data() -> None:
    rng = random.Random(0)
    for split, count in (("train", 500), ("valid", 20)):
        lines = [rng.choices("abcdefgh", k=rng.randint(2, 9)) for _ in range(count)]
        Path(f"{split}.src").write_text("".join(f"{' '.join(line)}\n" for line in lines))
        Path(f"{split}.tgt").write_text("".join(f"{' '.join(line[::-1])}\n" for line in lines))
    files = "-train_src train.src -train_tgt train.tgt -valid_src valid.src -valid_tgt valid.tgt"
    subprocess.run(
        [*ONMTLITE, "preprocess", *files.split(), "-save_data", "data"], capture_output=True, check=True
    )


@contextmanager
def started(command: Sequence[str], log: str) -> Iterator[subprocess.Popen]:
    """In a process group of its own, which is gone afterwards."""
    with open(log, "wb") as stream:
        process = subprocess.Popen(
            command, env=os.environ | ONE_THREAD, stderr=stream, start_new_session=True
        )
    try:
        yield process
    finally:
        kill_tree(process.pid)
        process.wait()


def children(pid: int) -> list[int]:
    return [
        int(word) for word in subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()
    ]


def kill_tree(pid: int) -> None:
    """torchrun gives each worker a group of its own."""
    for group in (pid, *children(pid)):
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


def wait_until(condition: Callable[[], object], process: subprocess.Popen, log: str) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"The run ended or stalled too soon:\n{Path(log).read_text()[-3000:]}")
        time.sleep(0.0005)


def wait_for_steps(count: int, process: subprocess.Popen, log: str) -> None:
    wait_until(lambda: Path(log).read_text().count("] Step ") >= count, process, log)


def finish(command: Sequence[str]) -> None:
    with started(command, "log") as process:
        if process.wait(600):
            sys.exit(Path("log").read_text()[-3000:])


def require_identical(first: str, second: str) -> None:
    ours, theirs = load_file(first), load_file(second)
    if ours.keys() != theirs.keys() or not all(np.array_equal(ours[name], theirs[name]) for name in ours):
        sys.exit(f"{first} differs from {second}.")


def drill_kills(arguments: argparse.Namespace) -> None:
    rng, steps, in_save = random.Random(arguments.seed), STEPS_PER_KILL * arguments.kills, 0
    command = [*ONMTLITE, *RUN.split(), "-train_steps", str(steps), "-world_size", str(arguments.world_size)]
    finish([*command, "-save_model", "whole/m"])
    for _ in range(arguments.kills):
        with started([*command, "-save_model", "killed/m"], "log") as process:
            wait_for_steps(rng.randint(1, 7), process, "log")
            if rng.random() < 0.4:
                wait_until(lambda: list(Path("killed").glob(".*.tmp")), process, "log")
            else:
                time.sleep(rng.uniform(0, 0.01))
            os.killpg(process.pid, signal.SIGKILL)
        in_save += any(Path("killed").glob(".*.tmp"))
    finish([*command, "-save_model", "killed/m"])
    require_identical(f"whole/m_step_{steps}.pt", f"killed/m_step_{steps}.pt")
    print(f"Bit-identical after {arguments.kills} kills, {in_save} during a save.")


def drill_prefix(_: argparse.Namespace) -> None:
    command = [*ONMTLITE, *RUN.split(), "-save_model", "one/m"]
    with started(command, "log") as first:
        wait_for_steps(4, first, "log")
        second = subprocess.run(command, capture_output=True, text=True, timeout=300)
        if (
            second.returncode != 1
            or "Another run is writing" not in second.stderr
            or first.poll() is not None
        ):
            sys.exit(f"The second run must be refused, and the first go on:\n{second.stderr[-3000:]}")
    with started(command, "log") as third:
        wait_for_steps(1, third, "log")
    print("A second run on the prefix was refused. After SIGKILL ended the first, the next one started.")


def drill_output(_: argparse.Namespace) -> None:
    finish([*ONMTLITE, *RUN.split(), "-train_steps", "1", "-save_model", "m"])
    Path("long.src").write_text(Path("train.src").read_text() * 2000)
    translate = "translate -model m -src long.src -output pred.txt -beam_size 1 -min_length 3 -max_length 4"
    partial, old = Path("pred.partial.txt"), "an earlier result\n"
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass it on as ignored
    for fault in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        Path("pred.txt").write_text(old)
        with started([*ONMTLITE, *translate.split()], "log") as process:
            wait_until(lambda: partial.exists() and partial.stat().st_size, process, "log")
            process.send_signal(fault)
            process.wait(60)
        if Path("pred.txt").read_text() != old or partial.name not in Path("log").read_text():
            sys.exit(f"After {fault.name}, pred.txt has changed or the log does not name {partial}.")
        lines = len(partial.read_text().splitlines())
        print(f"{fault.name}: pred.txt is unchanged, and {partial} has {lines} lines.")
        partial.unlink()


def drill_workers(_: argparse.Namespace) -> None:
    for fault in (signal.SIGKILL, signal.SIGSTOP):
        with started(
            [*ONMTLITE, *RUN.split(), "-world_size", "2", "-save_model", fault.name], "log"
        ) as process:
            wait_for_steps(3, process, "log")
            os.kill(max(children(process.pid)), fault)
            struck = time.monotonic()
            status = process.wait(60)
            seconds = time.monotonic() - struck
        print(
            f"{fault.name}: status {status} after {seconds:.1f} s; {Path('log').read_text().splitlines()[-1]}"
        )
        if not status or seconds > 10:
            sys.exit("The run must fail within 10 seconds.")


@contextmanager
def two_hosts() -> Iterator[list[str]]:
    """Network namespaces that reach each other and nothing else."""
    names = [f"drill{os.getpid()}{letter}" for letter in "ab"]

    def ip(line: str) -> None:
        subprocess.run(["ip", *line.split()], check=True)

    try:
        for name in names:
            ip(f"netns add {name}")
        ip(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
        for number, name in enumerate(names, 1):
            for line in (f"addr add 10.77.0.{number}/24 dev wire", "link set wire up", "link set lo up"):
                ip(f"-n {name} {line}")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def drill_nodes(_: argparse.Namespace) -> None:
    train = [*RUN.split(), "-train_steps", "200"]
    finish([*ONMTLITE, *train, "-world_size", "2", "-save_model", "whole/m"])
    with two_hosts() as hosts:

        def node(number: int) -> list[str]:
            torchrun = (
                f"ip netns exec {hosts[number]} env -u GLOO_SOCKET_IFNAME "
                f"TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 {sys.executable} -m "
                "torch.distributed.run --nnodes 2 --nproc-per-node 1 --max-restarts 5 --rdzv-backend c10d "
                f"--rdzv-endpoint 10.77.0.1:29400 --rdzv-id drill --local-addr 10.77.0.{number + 1} "
                f"--rdzv-conf is_host={int(number == 0)},keep_alive_interval=1,last_call_timeout=2"
            )
            return [
                *torchrun.split(),
                *ONMTLITE[1:],
                *train,
                "-timeout",
                "60",
                "-save_model",
                "nodes/m",
                "-log_file",
                "both",
            ]

        Path("both").touch()
        with started(node(0), "first") as first:
            with started(node(1), "second"):
                wait_for_steps(50, first, "both")
            with started(node(1), "second") as second:
                if first.wait(300) or second.wait(60):
                    sys.exit(Path("first").read_text()[-3000:] + Path("second").read_text()[-3000:])
    if "Loading checkpoint" not in Path("both").read_text():
        sys.exit("The run ended before the kill.")
    require_identical("whole/m_step_200.pt", "nodes/m_step_200.pt")
    print("Two nodes finished after one was killed and restarted, bit-identical to two local workers.")


def drill_scaling(arguments: argparse.Namespace) -> None:
    options = WORKLOADS["W1"].options | {"train_steps": 20, "report_every": 5, "keep_checkpoint": 0}
    Path("w1.yaml").write_text(yaml.safe_dump(options | {"data": str(arguments.benchmark / "prepared")}))
    speeds: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(arguments.rounds):
        for size, measured in speeds.items():
            run_logged(
                [*ONMTLITE, "train", "-config", "w1.yaml", "-world_size", str(size)], Path("log"), ONE_THREAD
            )
            measured.append(round(training_speed(Path("log").read_text())))
    print(
        f"Tokens a second by workers: {speeds}; ratio of medians {median(speeds[2]) / median(speeds[1]):.2f}"
    )


def main() -> None:
    drills = {
        "kills": drill_kills,
        "prefix": drill_prefix,
        "output": drill_output,
        "workers": drill_workers,
        "nodes": drill_nodes,
        "scaling": drill_scaling,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("drill", choices=drills)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--world-size", type=int, default=1, help="for kills")
    parser.add_argument("--seed", type=int, default=1, help="for kills")
    parser.add_argument("--rounds", type=int, default=3, help="for scaling")
    parser.add_argument("--benchmark", type=lambda path: Path(path).resolve(), default="runs/benchmark")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder, chdir(folder):
        prepare_data()
        drills[arguments.drill](arguments)


if __name__ == "__main__":
    main()
