"""The benchmark's raw results, as they are kept in JSON, and their table."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median


@dataclass
class Run:
    tokens_per_second: float
    peak_megabytes: float
    warm_up_seconds: float | None = None


@dataclass
class Measured:
    """One workload's runs, all from one sitting."""

    setting: str
    runs: dict[str, list[Run]] = field(default_factory=dict)  # by toolkit, then by round
    failed: list[str] = field(default_factory=list)
    flop_per_token: float | None = None
    limits: list[float] = field(default_factory=list)  # FLOP a second that the device can do

    def speed(self, name: str) -> float:
        return median(run.tokens_per_second for run in self.runs[name])


@dataclass
class Results:
    workloads: dict[str, Measured] = field(default_factory=dict)
    quality: dict[str, float] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Results":
        if not path.exists():
            return cls()
        saved = json.loads(path.read_text())
        for measured in saved["workloads"].values():
            measured["runs"] = {name: [Run(**run) for run in runs] for name, runs in measured["runs"].items()}
        return cls({name: Measured(**each) for name, each in saved["workloads"].items()}, saved["quality"])

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1))

    def __str__(self) -> str:
        lines = [
            "| Workload | Toolkit | Target tok/s | To fastest peer | By round | GFLOP/s | Of limit | Peak MB "
            "| Warm-up s |",
            "|---" * 9 + "|",
        ]
        for workload, measured in self.workloads.items():
            lines += [f"| {workload} | {' | '.join(_cells(measured, name))} |" for name in measured.runs]
        lines += ["", "Speeds are medians over rounds; memory and warm-up are the highest."]
        for workload, measured in self.workloads.items():
            limit = f"; the limit is {median(measured.limits) / 1e9:,.0f} GFLOP/s" if measured.limits else ""
            failed = f"; FAILED: {', '.join(measured.failed)}" if measured.failed else ""
            lines.append(f"{workload}: {measured.setting}{limit}{failed}")
        return "\n".join(lines + [f"{name}: {value:.2f}" for name, value in self.quality.items()])


def _cells(measured: Measured, name: str) -> list[str]:
    runs, speed = measured.runs[name], measured.speed(name)
    ratio = spread = rate = share = ""
    peers = [other for other in measured.runs if not other.startswith("onmtlite")]
    if peers and name not in peers:
        fastest = max(peers, key=measured.speed)
        rounds = zip(runs, measured.runs[fastest], strict=False)  # a sitting may have been cut short
        ratios = [ours.tokens_per_second / theirs.tokens_per_second for ours, theirs in rounds]
        ratio, spread = f"{speed / measured.speed(fastest):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"
    if measured.flop_per_token:
        rate = f"{speed * measured.flop_per_token / 1e9:,.0f}"
        if measured.limits:
            share = f"{speed * measured.flop_per_token / median(measured.limits):.0%}"
    peak = max(run.peak_megabytes for run in runs)
    warm_ups = [run.warm_up_seconds for run in runs if run.warm_up_seconds is not None]
    warm_up = f"{max(warm_ups):.0f}" if warm_ups else ""
    return [name, f"{speed:,.0f}", ratio, spread, rate, share, f"{peak:,.0f}", warm_up]
