"""Running one command, and reading its speed from its own log."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from pathlib import Path

_PROGRESS = re.compile(r"^\[(?P<time>[^\]]+) INFO\] Step .*/\s*(?P<speed>\d+) tok/s", re.MULTILINE)
_DECODING = re.compile(r"Tokens per second: ([\d.]+)")


def run_logged(command: Sequence[str], log: Path, environment: Mapping[str, str]) -> float:
    """Run in the log's folder, and return the peak resident memory in MB."""
    with log.open("wb") as stream:
        process = subprocess.Popen(
            command, cwd=log.parent, env={**os.environ, **environment}, stdout=stream, stderr=stream
        )
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed; see {log}")
    return usage.ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024)


def training_speed(log: str) -> float:
    """All real target tokens over all seconds, without the first report's, which include warming up."""
    reports = [(datetime.fromisoformat(time), int(speed)) for time, speed in _PROGRESS.findall(log)]
    windows = [((end - start).total_seconds(), speed) for (start, _), (end, speed) in pairwise(reports)]
    return sum(seconds * speed for seconds, speed in windows) / sum(seconds for seconds, _ in windows)


def decoding_speed(log: str) -> float:
    return float(_DECODING.findall(log)[-1])
