"""The race's results: BLEU against minutes of training."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path

Curve = list[tuple[float, float]]  # minutes and BLEU, both rising


@dataclass
class Point:
    toolkit: str
    run: str
    checkpoint: str
    minutes: float
    bleu: dict[str, float] = field(default_factory=dict)  # by split


def load(path: Path) -> list[Point]:
    return [Point(**point) for point in json.loads(path.read_text())] if path.exists() else []


def save(points: Sequence[Point], path: Path) -> None:
    path.write_text(json.dumps([asdict(point) for point in points], indent=1))


def best_so_far(points: Sequence[Point], split: str) -> dict[str, Curve]:
    """For each toolkit, the points that no earlier one beats, from whichever of its runs."""
    curves: dict[str, Curve] = {}
    for point in sorted(points, key=lambda point: point.minutes):
        curve = curves.setdefault(point.toolkit, [])
        if not curve or point.bleu[split] > curve[-1][1]:
            curve.append((point.minutes, point.bleu[split]))
    return curves


def time_to(goal: float, curve: Curve) -> str:
    if curve[0][1] >= goal:
        return f"at most {curve[0][0]:.1f} minutes, its first point"
    for (earlier, low), (later, high) in pairwise(curve):
        if high >= goal:
            between = earlier + (later - earlier) * (goal - low) / (high - low)
            return f"{between:.1f} minutes, on the line between its points at {earlier:.1f} and {later:.1f}"
    return f"not reached; its best is {curve[-1][1]:.1f}, after {curve[-1][0]:.1f} minutes"


def plot(curves: dict[str, Curve], goal: float, split: str, path: Path) -> None:
    from matplotlib.figure import Figure  # an extra

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.axhline(goal, color="grey", linestyle=":", linewidth=1)
    for toolkit in sorted(curves, key=str.lower):
        axes.plot(*zip(*curves[toolkit], strict=True), marker="o", label=toolkit)
    axes.set(xlabel="Minutes of training", ylabel=f"sacreBLEU on Multi30k {split}", xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=100)
