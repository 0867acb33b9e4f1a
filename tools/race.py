"""BLEU against minutes of training on raw Multi30k, for onmtlite's tiny preset and for OpenNMT-py 3.5.1.

Each call adds its runs to race.json in the folder, scores the checkpoints that lack a score, and reports
on all. Minutes go from the start of training to the saving of a checkpoint. Keep the machine otherwise idle.
"""

import argparse
import sys
from pathlib import Path

import yaml
from benchmarking import curves
from benchmarking.curves import Point
from benchmarking.measure import RunFailed
from benchmarking.racers import PEER_RECIPE, Race, stretched


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--minutes", type=float, nargs="+", default=[], help="an onmtlite run of each length")
    add("--peer-steps", type=int, nargs="+", default=[], help="an OpenNMT-py run of each length")
    add("--peer-checkpoints", type=int, default=5, help="points in each of those runs")
    add("--peer-recipe", type=Path, default=PEER_RECIPE, help="its options")
    add("--peer-venv", type=Path, default=Path("runs/peer-venv"), help="made if it is missing")
    add("--data", type=Path, default=Path("data/multi30k"), help="Multi30k as raw text")
    add("--folder", type=Path, default=Path("runs/race"), help="for data, models, logs and results")
    add("--split", choices=["val", "test2016"], default="val", help="the text to score on")
    add("--goal", type=float, default=30, help="report the minutes to this BLEU")
    add("--plot", type=Path, help="draw the curves in this PNG file")
    add("--threads", type=int, default=2, help="for both toolkits")
    add("--seed", type=int, default=1, help="for both toolkits")
    arguments = parser.parse_args()
    if min(*arguments.minutes, *arguments.peer_steps, arguments.peer_checkpoints, arguments.threads) <= 0:
        parser.error("--minutes, --peer-steps, --peer-checkpoints and --threads must be positive")
    if not (arguments.data / "train.en").is_file():
        parser.error(f"{arguments.data} holds no train.en; run tools/prepare_multi30k.py first")
    if not (arguments.minutes or arguments.peer_steps or (arguments.folder / "race.json").exists()):
        parser.error(f"{arguments.folder} holds no runs yet; give --minutes or --peer-steps")
    return arguments


def add_run(run: list[Point], saved: Path) -> None:
    """A run replaces an earlier one of the same length, whose checkpoints it has overwritten."""
    curves.save([point for point in curves.load(saved) if point.run != run[0].run] + run, saved)


def main() -> None:
    arguments = parse_arguments()
    folder, split = arguments.folder.resolve(), arguments.split
    folder.mkdir(parents=True, exist_ok=True)
    race, saved = Race(arguments.data, folder, arguments.threads, arguments.peer_venv), folder / "race.json"
    for minutes in arguments.minutes:
        add_run(race.train_onmtlite(minutes, arguments.seed), saved)
    for steps in arguments.peer_steps:
        recipe = stretched(yaml.safe_load(arguments.peer_recipe.read_text()), steps)
        add_run(race.train_peer(recipe, arguments.peer_checkpoints, arguments.seed), saved)

    points = curves.load(saved)
    print(f"| Checkpoint | Minutes | BLEU on {split} |\n|---|---|---|")
    for point in sorted(points, key=lambda point: (point.toolkit, point.minutes)):
        if split not in point.bleu:
            point.bleu[split] = race.score(point, split)
            curves.save(points, saved)
        print(f"| {point.checkpoint} | {point.minutes:.1f} | {point.bleu[split]:.2f} |", flush=True)
    best = curves.best_so_far(points, split)
    for toolkit, curve in best.items():
        print(f"{toolkit} to BLEU {arguments.goal:g}: {curves.time_to(arguments.goal, curve)}")
    if arguments.plot:
        curves.plot(best, arguments.goal, split, arguments.plot)


if __name__ == "__main__":
    try:
        main()
    except RunFailed as error:
        sys.exit(str(error))
