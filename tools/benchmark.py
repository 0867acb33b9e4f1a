"""Time onmtlite and OpenNMT-py 3.5.1 in turn on the same CPU. docs/performance.md describes the workloads.

Run it on an otherwise idle machine, after tools/prepare_multi30k.py.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

import yaml
from benchmarking import toolkits
from benchmarking.measure import decoding_speed, run_logged, training_speed
from benchmarking.toolkits import Toolkit
from benchmarking.workloads import FORCED_LENGTH, WORKLOADS, Workload, write_encoded_data


class Run(NamedTuple):
    tokens_per_second: float
    peak_megabytes: float


def run_once(toolkit: Toolkit, workload: Workload, folder: Path, threads: int) -> Run:
    name = f"{toolkit.name}-{workload.name}"
    if workload.model_from:
        step = WORKLOADS[workload.model_from].options["train_steps"]
        files = {"model": f"{toolkit.name}-{workload.model_from}_step_{step}.pt", "output": f"{name}.out"}
    else:
        files = {**toolkit.data_options, "save_model": name}
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(workload.options | files))
    log = folder / f"{name}.log"
    command = [*toolkit.commands[workload.command], "-config", f"{name}.yaml"]
    peak = run_logged(command, log, toolkit.environment | {"OMP_NUM_THREADS": str(threads)})
    if not workload.model_from:
        return Run(training_speed(log.read_text("utf-8")), peak)
    outputs = (folder / files["output"]).read_text("utf-8").splitlines()
    if {len(line.split()) for line in outputs} != {FORCED_LENGTH}:
        sys.exit(f"{name} did other work than was asked: not every output has {FORCED_LENGTH} tokens.")
    return Run(decoding_speed(log.read_text("utf-8")), peak)


def summary_row(workload: str, ours: list[Run], theirs: list[Run]) -> str:
    our_speed, their_speed = (median(run.tokens_per_second for run in runs) for runs in (ours, theirs))
    ratios = [a.tokens_per_second / b.tokens_per_second for a, b in zip(ours, theirs, strict=True)]
    our_peak, their_peak = (max(run.peak_megabytes for run in runs) for runs in (ours, theirs))
    return (
        f"| {workload} | {our_speed:,.0f} | {their_speed:,.0f} | {our_speed / their_speed:.2f} | "
        f"{min(ratios):.2f} to {max(ratios):.2f} | {our_peak:,.0f} | {their_peak:,.0f} |"
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--data", type=Path, default=Path("data/multi30k"), help="Multi30k as raw text")
    parser.add_argument("--folder", type=Path, default=Path("runs/benchmark"), help="for models and logs")
    parser.add_argument(
        "--peer-venv", type=Path, default=Path("runs/peer-venv"), help="made if it is missing"
    )
    parser.add_argument(
        "--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="which to run"
    )
    parser.add_argument("--rounds", type=int, default=3, help="runs of each toolkit on each workload")
    parser.add_argument("--threads", type=int, default=2, help="for both toolkits")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.threads < 1:
        parser.error("--rounds and --threads must be at least 1")
    if not (arguments.data / "train.en").is_file():
        parser.error(f"{arguments.data} holds no train.en; run tools/prepare_multi30k.py first")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    write_encoded_data(arguments.data, folder)
    ours, peer = toolkits.onmtlite(folder), toolkits.opennmt(arguments.peer_venv)

    runs: dict[tuple[str, str], list[Run]] = defaultdict(list)
    chosen = [workload for name, workload in WORKLOADS.items() if name in arguments.workloads]
    for needed in {workload.model_from for workload in chosen} - {None, *arguments.workloads}:
        for toolkit in (ours, peer):
            run_once(toolkit, WORKLOADS[str(needed)], folder, arguments.threads)
    for workload in chosen:
        for round_number in range(arguments.rounds):
            for toolkit in (peer, ours) if round_number % 2 else (ours, peer):
                run = run_once(toolkit, workload, folder, arguments.threads)
                runs[workload.name, toolkit.name].append(run)
                print(f"{workload.name} {toolkit.name}: {run[0]:,.0f} tok/s, {run[1]:,.0f} MB", flush=True)

    print(f"\nMedian target tokens a second of {arguments.rounds} runs, and the highest peak memory\n")
    print(f"| Workload | {ours.name} | {peer.name} | Ratio | By round | {ours.name} MB | {peer.name} MB |")
    print("|---|---|---|---|---|---|---|")
    for workload in chosen:
        print(summary_row(workload.name, runs[workload.name, ours.name], runs[workload.name, peer.name]))


if __name__ == "__main__":
    main()
