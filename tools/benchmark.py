"""Time onmtlite and its peers in turn on the same machine. docs/performance.md describes the workloads.

Run it on an otherwise idle machine, after tools/prepare_multi30k.py. Results go to results.json in the
folder as they come; running a workload again replaces its results and keeps the others.
"""

import argparse
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from benchmarking import arithmetic, corpus, quality
from benchmarking.bench import Bench
from benchmarking.measure import RunFailed
from benchmarking.results import Measured, Results
from benchmarking.toolkits import VARIANTS
from benchmarking.workloads import FORCED_LENGTH, REPORTS, WORKLOADS, Workload


@cache
def device_name(is_gpu: bool) -> str:
    gpu = "torch.cuda.get_device_name(0) if torch.cuda.is_available() else ''"
    cpu = "torch.cpu.get_capabilities().get('cpu_name') or 'CPU'"
    code = f"import torch; print({gpu if is_gpu else cpu})"
    if not (name := subprocess.check_output([sys.executable, "-c", code], text=True).strip()):
        sys.exit("G1 and G2 need a GPU, and PyTorch sees none here.")
    return name


def describe(bench: Bench, workload: Workload, arguments: argparse.Namespace) -> Measured:
    device = device_name(workload.on_gpu)
    measured = Measured(
        f"{device}, {arguments.threads} threads, {arguments.peer_allocator} allocator for peers"
    )
    if workload.steps:
        measured.setting += f", {arguments.steps or workload.steps} steps"
        lengths, vocab = corpus.sizes(bench.folder / bench.prepared(workload.corpus))
        measured.flop_per_token = arithmetic.flop_per_target_token(workload.options, lengths, vocab)
    elif workload.options.get("compute_type") != "int8":
        sources = [len(line.split()) for line in corpus.read_lines(bench.folder / workload.options["src"])]
        model, beams = WORKLOADS[workload.model].options, workload.options["beam_size"]
        measured.flop_per_token = arithmetic.flop_per_output_token(
            model, sources, FORCED_LENGTH, corpus.PIECES, beams
        )
    if workload.on_gpu:
        peak = arguments.gpu_tflops * 1e12 if arguments.gpu_tflops else arithmetic.gpu_peak(device)
        measured.limits = [peak] if peak else []
    return measured


def measure(bench: Bench, workload: Workload, results: Results, arguments: argparse.Namespace) -> None:
    suited = (*workload.toolkits, *workload.also_suits, "earlier")
    if not (names := [name for name in arguments.toolkits or workload.toolkits if name in suited]):
        return
    measured = results.workloads[workload.name] = describe(bench, workload, arguments)
    for round_number in range(arguments.rounds):
        if measured.flop_per_token and not workload.on_gpu:
            measured.limits.append(bench.matmul_rate(workload.options.get("model_dtype", "fp32")))
        for name in names[::-1] if round_number % 2 else names:
            if name in measured.failed:
                continue
            try:
                run = bench.run(name, workload)
            except RunFailed as error:  # the other toolkits' runs are still worth having
                print(error, file=sys.stderr, flush=True)
                measured.failed.append(name)
            else:
                measured.runs.setdefault(name, []).append(run)
                speed, peak = run.tokens_per_second, run.peak_megabytes
                print(f"{workload.name} {name}: {speed:,.0f} tok/s, {peak:,.0f} MB", flush=True)
            results.save(bench.folder / "results.json")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, default=Path("data/multi30k"), help="Multi30k as raw text")
    add("--folder", type=Path, default=Path("runs/benchmark"), help="for data, models, logs and results")
    add("--peer-venv", type=Path, default=Path("runs/peer-venv"), help="OpenNMT-py's; made if it is missing")
    add("--eole-venv", type=Path, default=Path("runs/eole-venv"), help="Eole's; made if it is missing")
    add("--earlier", type=Path, help="a checkout of another commit, for the toolkit `earlier`")
    add(
        "--workloads",
        nargs="+",
        choices=[*WORKLOADS, "quality"],
        default=[*(name for name, workload in WORKLOADS.items() if not workload.on_gpu), "quality"],
        help="which to run; G1 and G2 need a GPU, and quality compares the engines' outputs",
    )
    add("--toolkits", nargs="+", choices=VARIANTS, help="run these where they suit, not a workload's own")
    add("--rounds", type=int, default=3, help="runs of each toolkit on each workload")
    add("--steps", type=int, help="of each training run, not the workload's own; the first quarter warms up")
    add("--threads", type=int, default=2, help="for every toolkit")
    add(
        "--peer-allocator",
        choices=["tuned", "default"],
        default="tuned",
        help="tuned makes OpenNMT-py and Eole faster, and default makes them smaller",
    )
    add("--gpu-tflops", type=float, help="the GPU's dense bf16 peak, if its name does not tell")
    add("--trained-model", type=Path, help="for quality: a checkpoint trained on raw Multi30k")
    add("--trained-data", type=Path, help="and the prefix of its prepared data, for the shortlist")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.threads < 1:
        parser.error("--rounds and --threads must be at least 1")
    if arguments.steps is not None and (arguments.steps < 1 or arguments.steps % REPORTS):
        parser.error(f"--steps must be a positive multiple of {REPORTS}")
    if (
        "earlier" in (arguments.toolkits or ())
        and not Path(arguments.earlier or os.devnull, "onmtlite").is_dir()
    ):
        parser.error("the toolkit `earlier` needs a checkout of onmtlite as --earlier")
    if bool(arguments.trained_model) != bool(arguments.trained_data):
        parser.error("--trained-model and --trained-data go together")
    if arguments.trained_model and not arguments.trained_model.is_file():
        parser.error(f"--trained-model {arguments.trained_model} is not a file")
    if not (arguments.data / "train.en").is_file():
        parser.error(f"{arguments.data} holds no train.en; run tools/prepare_multi30k.py first")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    corpus.write_encoded_data(arguments.data, folder)
    installs = {"OpenNMT-py": arguments.peer_venv, "Eole": arguments.eole_venv, "earlier": arguments.earlier}
    bench = Bench(folder, arguments.threads, installs, arguments.peer_allocator == "tuned", arguments.steps)
    results = Results.load(folder / "results.json")
    try:
        for workload in WORKLOADS.values():
            if workload.name in arguments.workloads:
                measure(bench, workload, results, arguments)
        if "quality" in arguments.workloads:
            results.quality = quality.of_benchmark_model(bench)
            if model := arguments.trained_model:
                results.quality |= quality.of_trained_model(
                    bench, model, arguments.trained_data, arguments.data
                )
    except RunFailed as error:
        sys.exit(str(error))
    finally:
        results.save(folder / "results.json")
        print(f"\n{results}")
    if any(measured.failed for name, measured in results.workloads.items() if name in arguments.workloads):
        sys.exit("Some runs failed, so the ratios may lack a peer.")


if __name__ == "__main__":
    main()
