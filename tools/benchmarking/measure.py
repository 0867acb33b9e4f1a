"""Running one command, and reading its speed from its own log."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from resource import struct_rusage

ONMTLITE = [sys.executable, "-m", "onmtlite"]

_LINE = r"^\[(?P<time>[^\]]+) INFO\] "
_START = re.compile(_LINE + "Start training", re.MULTILINE)
_PROGRESS = re.compile(_LINE + r"Step .*/\s*(?P<speed>\d+) tok/s", re.MULTILINE)
_SAVING = re.compile(_LINE + r"Saving checkpoint (?P<path>\S+\.pt)", re.MULTILINE)
_DECODING = re.compile(r"Tokens per second: ([\d.]+)")


class RunFailed(Exception):
    """A command ended in an error, or did other work than was asked."""


def run_logged(command: Sequence[str], log: Path, environment: Mapping[str, str]) -> float:
    """Run in the log's folder, and return the peak resident memory in MB, workers included."""
    with log.open("wb") as stream:
        process = subprocess.Popen(
            command, cwd=log.parent, env={**os.environ, **environment}, stdout=stream, stderr=stream
        )
    ended, samples = threading.Event(), []

    def watch_workers() -> None:  # the kernel's peak is that of the largest process alone
        while not ended.wait(1):
            if len(family := _family(process.pid)) > 1:
                samples.append(sum(map(megabytes, family)))

    threading.Thread(target=watch_workers, daemon=True).start()
    _, status, usage = os.wait4(process.pid, 0)
    ended.set()
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        ending = "\n".join(log.read_text("utf-8", "replace").splitlines()[-8:])
        raise RunFailed(f"{' '.join(command)} failed; {log} ends:\n{ending}")
    return max([peak_megabytes(usage), *samples])


def peak_megabytes(usage: struct_rusage) -> float:
    return usage.ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024)


def _family(pid: int) -> list[int]:
    children = []
    with suppress(OSError):  # it may have just ended
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            children += listing.read_text().split()
    return [pid, *(member for child in children for member in _family(int(child)))]


def megabytes(pid: int) -> float:
    """Resident memory, with shared pages divided among the processes that share them."""
    with suppress(OSError):
        if found := re.search(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE):
            return int(found[1]) / 1024
    return 0


def training_speed(log: str) -> float:
    """All real target tokens over all seconds, without the first report's, which include warming up."""
    reports = [(datetime.fromisoformat(time), int(speed)) for time, speed in _PROGRESS.findall(log)]
    windows = [((end - start).total_seconds(), speed) for (start, _), (end, speed) in pairwise(reports)]
    return sum(seconds * speed for seconds, speed in windows) / sum(seconds for seconds, _ in windows)


def warm_up_seconds(log: str) -> float:
    """The time that `training_speed` leaves out, which holds any compiling."""
    return _seconds_trained(log, _PROGRESS.findall(log)[0][0])


def checkpoint_minutes(log: str) -> dict[str, float]:
    """How long training had gone on when each checkpoint was saved."""
    return {path: _seconds_trained(log, time) / 60 for time, path in _SAVING.findall(log)}


def _seconds_trained(log: str, time: str) -> float:
    return (datetime.fromisoformat(time) - datetime.fromisoformat(_START.findall(log)[0])).total_seconds()


def decoding_speed(log: str) -> float:
    return float(_DECODING.findall(log)[-1])
